//! The collector's state, laid out in the caller's storage: `| Attached | Ring x rings | marks |`.

use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use argtape_abi::shared::{Header, Settings, control};
use argtape_aicpu::{Collector, Device, MarkEntry, OnceEntry, Platform};

use crate::platform::{Options, Runtime};
use crate::status::*;
use crate::task::Descriptors;

/// Storage that does not depend on the rings or the marks.
pub const ARGTAPE_DEVICE_FIXED_BYTES: usize = 8192;
/// Storage for each ring.
pub const ARGTAPE_DEVICE_RING_BYTES: usize = 4608;
/// Storage for each entry of the table of marks.
pub const ARGTAPE_DEVICE_MARK_BYTES: usize = 32;
/// Storage for each entry of the table of buffers that are taken once.
pub const ARGTAPE_DEVICE_ONCE_BYTES: usize = 48;

// The header's sizes leave room, so that a later library fits a program's static storage.
const _: () = {
    assert!(align_of::<Attached>() + size_of::<Attached>() <= ARGTAPE_DEVICE_FIXED_BYTES);
    assert!(size_of::<Ring>() <= ARGTAPE_DEVICE_RING_BYTES && align_of::<Ring>() == align_of::<Attached>());
    assert!(size_of::<MarkEntry>() <= ARGTAPE_DEVICE_MARK_BYTES);
    assert!(align_of::<OnceEntry>() + size_of::<OnceEntry>() <= ARGTAPE_DEVICE_ONCE_BYTES);
};

const LIVE: u64 = u64::from_le_bytes(*b"attached");

/// One chip's side of a recording. It lives in the storage given to `argtape_device_attach`.
#[repr(align(64))]
pub struct Attached {
    live: AtomicU64,
    rings: &'static [Ring],
    level: u8,
    profiling: bool,
    device: Device<Runtime>,
}

/// Aligned so that no two threads share a cache line.
#[repr(align(64))]
struct Ring {
    /// Whoever sets it may use the cells.
    busy: AtomicBool,
    collector: UnsafeCell<Collector<'static, Runtime>>,
    scratch: UnsafeCell<MaybeUninit<Descriptors>>,
}

impl Attached {
    /// # Safety
    ///
    /// `handle` is null or came from `argtape_device_attach`, and its storage still exists.
    #[inline]
    pub(crate) unsafe fn get<'a>(handle: *const Self) -> Outcome<&'a Self> {
        if !handle.is_aligned() {
            return Err(ARGTAPE_DEVICE_OFF);
        }
        // SAFETY: passed on from the caller.
        let attached = unsafe { handle.as_ref() };
        attached.filter(|attached| attached.live.load(Relaxed) == LIVE).ok_or(ARGTAPE_DEVICE_OFF)
    }

    /// Lends out a ring's collector, unless another thread, or an interrupted call, has it.
    #[inline]
    pub(crate) fn with_ring(
        &self,
        ring: u32,
        call: impl FnOnce(&mut Collector<'static, Runtime>, &mut MaybeUninit<Descriptors>) -> Outcome,
    ) -> Outcome {
        let ring = self.rings.get(ring as usize).ok_or(ARGTAPE_DEVICE_NO_SUCH_RING)?;
        if ring.busy.swap(true, Acquire) {
            return Err(ARGTAPE_DEVICE_BUSY);
        }
        // SAFETY: this call set `busy`.
        let outcome = unsafe { call(&mut *ring.collector.get(), &mut *ring.scratch.get()) };
        ring.busy.store(false, Release);
        outcome
    }
}

/// What the host asked for, if no device has recorded yet. The number of rings decides how the storage
/// is divided.
///
/// # Safety
///
/// As for `argtape_device_attach`.
unsafe fn settings(options: Options) -> Outcome<Settings> {
    let header = options.shared.cast::<Header>();
    if options.shared_bytes < size_of::<Header>() as u64 || !header.is_aligned() {
        return Err(ARGTAPE_DEVICE_BAD_SHARED_MEMORY);
    }
    let runtime = Runtime { options, marks: &[], once: &[] };
    runtime.invalidate(header.cast(), size_of::<Header>());
    // SAFETY: the header is in range and aligned, as checked, and any bytes are a `Header`.
    let settings = unsafe { header.read() }.settings().map_err(of_layout)?;
    if options.shared_bytes < settings.layout.bytes() {
        return Err(ARGTAPE_DEVICE_BAD_SHARED_MEMORY);
    }
    // A second device would start each ring again, over what the host has yet to read.
    for ring in 0..settings.layout.rings() {
        let offset = settings.layout.control(ring) + control::HEAD;
        let head = options.shared.wrapping_byte_add(offset as usize).cast::<u64>();
        runtime.invalidate(head.cast(), size_of::<u64>());
        // SAFETY: the layout is in range, as checked, and its words are aligned and only used atomically.
        if unsafe { AtomicU64::from_ptr(head) }.load(Relaxed) != 0 {
            return Err(ARGTAPE_DEVICE_ALREADY_USED);
        }
    }
    Ok(settings)
}

/// # Safety
///
/// As for `argtape_device_attach`.
unsafe fn once_table(options: &Options) -> &'static [OnceEntry] {
    let skipped = options.once_storage.addr().wrapping_neg() % align_of::<OnceEntry>();
    let count = options.once_storage_bytes.saturating_sub(skipped) / size_of::<OnceEntry>();
    if options.once_storage.is_null() || count == 0 {
        return &[];
    }
    // SAFETY: the entries are aligned and inside the storage, which the caller keeps. All zeros is a free entry.
    unsafe {
        let table = options.once_storage.byte_add(skipped).cast::<OnceEntry>();
        table.write_bytes(0, count);
        core::slice::from_raw_parts(table, count)
    }
}

/// # Safety
///
/// As for `argtape_device_attach`.
unsafe fn attach(mut options: Options) -> Outcome<*mut Attached> {
    if options.api_version != ARGTAPE_DEVICE_API_VERSION {
        return Err(ARGTAPE_DEVICE_API_MISMATCH);
    }
    if options.shared_bytes == 0 {
        options.shared_bytes = u64::MAX;
    }
    if options.storage.is_null() || options.now_ns.is_none() {
        return Err(ARGTAPE_DEVICE_NULL_POINTER);
    }
    let shared = NonNull::new(options.shared.cast::<u8>()).ok_or(ARGTAPE_DEVICE_NULL_POINTER)?;
    // SAFETY: passed on from the caller.
    let Settings { layout, config, profiling, .. } = unsafe { settings(options) }?;

    let skipped = options.storage.addr().wrapping_neg() % align_of::<Attached>();
    let before_marks = skipped + size_of::<Attached>() + layout.rings() as usize * size_of::<Ring>();
    let mark_count = options.storage_bytes.saturating_sub(before_marks) / size_of::<MarkEntry>();
    if mark_count == 0 {
        return Err(ARGTAPE_DEVICE_SMALL_STORAGE);
    }
    // SAFETY: the three parts are aligned and inside the storage, as just worked out, and each is
    // written before a reference to it is made. All zeros is a free mark. The caller keeps the storage
    // in place and the shared memory mapped for as long as the handle is used.
    unsafe {
        let attached = options.storage.byte_add(skipped).cast::<Attached>();
        let rings = attached.add(1).cast::<Ring>();
        let marks = options.storage.byte_add(before_marks).cast::<MarkEntry>();
        (&raw mut (*attached).live).write(AtomicU64::new(0));
        marks.write_bytes(0, mark_count);

        let marks = core::slice::from_raw_parts(marks, mark_count);
        let runtime = Runtime { options, marks, once: once_table(&options) };
        let len = usize::try_from(options.shared_bytes).unwrap_or(usize::MAX);
        (&raw mut (*attached).device).write(Device::attach(shared, len, runtime).map_err(of_layout)?);
        for index in 0..layout.rings() {
            let collector = (*attached).device.collector(index).ok_or(ARGTAPE_DEVICE_NOT_PREPARED)?;
            let ring = rings.add(index as usize);
            (&raw mut (*ring).busy).write(AtomicBool::new(false));
            (&raw mut (*ring).collector).write(UnsafeCell::new(collector));
        }
        (&raw mut (*attached).rings).write(core::slice::from_raw_parts(rings, layout.rings() as usize));
        (&raw mut (*attached).level).write(config.level.number());
        (&raw mut (*attached).profiling).write(profiling);
        (*attached).live.store(LIVE, Release);
        Ok(attached)
    }
}

/// Joins the recording that the host started, and sets `*device`; on failure, to null.
///
/// Call it once a recording, on one thread, before any thread calls a hook. Once a hook has recorded,
/// another call is refused, and the first call's device goes on working.
///
/// # Safety
///
/// Until the last call with `*device`, the shared memory stays mapped, and the storage stays where it
/// is and is used for nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_attach(
    options: *const Options,
    device: *mut *mut Attached,
) -> Status {
    if device.is_null() {
        return ARGTAPE_DEVICE_NULL_POINTER;
    }
    // SAFETY: passed on from the caller; `device` is not null.
    unsafe {
        let attached = Options::load(options).and_then(|options| attach(options));
        device.write_unaligned(attached.unwrap_or(ptr::null_mut()));
        status(|| attached.map(drop))
    }
}

/// Makes later calls return `ARGTAPE_DEVICE_OFF`. Nothing needs flushing or freeing.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`, here and in every call below.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_detach(device: *mut Attached) -> Status {
    // SAFETY: passed on from the caller.
    status(|| unsafe { Attached::get(device) }.map(|attached| attached.live.store(0, Relaxed)))
}

/// Turns a full dump into one of marked arguments only, for the tasks submitted from now on.
///
/// # Safety
///
/// As for `argtape_device_detach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_enable_selective(device: *mut Attached) -> Status {
    // SAFETY: passed on from the caller.
    status(|| unsafe { Attached::get(device) }.map(|attached| attached.device.enable_selective()))
}

/// What the host asked for, and how the recording goes. Start from `argtape_new_device_state()`.
#[repr(C)]
pub struct State {
    /// The struct's size.
    pub size: u32,
    /// The number of rings.
    pub rings: u32,
    /// Nanoseconds that threads have waited for the host, the waits under way included. While this
    /// grows, a watchdog should not take the run for deadlocked.
    pub waited_ns: u64,
    /// The entries in the table of marks.
    pub marks: u64,
    /// The host's level, 0 to 3.
    pub level: u32,
    /// 1 when `argtape_device_ran` records anything.
    pub profiling: u16,
    /// 1 when a submission's `run_inputs` is used, and so worth working out.
    pub wants_run_inputs: u16,
}

// SAFETY: integers.
unsafe impl Growable for State {
    const FIRST_BYTES: usize = offset_of!(Self, wants_run_inputs) + size_of::<u16>();
}

/// Fills in `*state`. Any thread may call it at any time.
///
/// # Safety
///
/// As for `argtape_device_detach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_query(device: *const Attached, state: *mut State) -> Status {
    status(|| {
        // SAFETY: passed on from the caller.
        let (attached, bytes) = unsafe { (Attached::get(device)?, State::known_bytes(state)?) };
        let now = State {
            size: bytes as u32,
            rings: attached.rings.len() as u32,
            waited_ns: attached.device.waited_ns(),
            marks: attached.device.platform().marks.len() as u64,
            level: attached.level.into(),
            profiling: attached.profiling.into(),
            wants_run_inputs: attached.device.wants_run_inputs().into(),
        };
        // SAFETY: both have at least `bytes` bytes.
        unsafe { state.cast::<u8>().copy_from_nonoverlapping((&raw const now).cast(), bytes) };
        Ok(())
    })
}
