//! What the tape says of the run as a whole: kernels, buffers, cores, pins and notes.

use std::ffi::c_char;
use std::mem::offset_of;

use argtape_abi::{CoreKind, DType, DeviceAddr, MAX_DIMS, MAX_SLOTS, SlotSet, View};
use argtape_model::{BufferInfo, KernelInfo};

use crate::boundary::*;
use crate::host::Host;
use crate::options::func_id;

/// A cube core.
pub const ARGTAPE_CORE_AIC: u8 = 1;
/// A vector core.
pub const ARGTAPE_CORE_AIV: u8 = 2;

fn core_kind(code: u8) -> Outcome<CoreKind> {
    match code {
        ARGTAPE_CORE_AIC => Ok(CoreKind::Aic),
        ARGTAPE_CORE_AIV => Ok(CoreKind::Aiv),
        _ => Err(Failure::invalid(format!(
            "core kind {code} is neither ARGTAPE_CORE_AIC nor ARGTAPE_CORE_AIV"
        ))),
    }
}

/// # Safety
///
/// `start` is null or a C string.
unsafe fn required(what: &str, start: *const c_char) -> Outcome<String> {
    // SAFETY: passed on from the caller.
    unsafe { name(start) }.ok_or_else(|| {
        if start.is_null() { Failure::null(what) } else { Failure::invalid(format!("{what} is empty")) }
    })
}

/// A kernel, and what built it. Start from `argtape_new_kernel(func, name)`. Any string may be null.
#[repr(C)]
pub struct Kernel {
    /// The struct's size.
    pub size: u32,
    /// Its func id, 0 to 2047.
    pub func: u32,
    /// `ARGTAPE_CORE_AIC`, `ARGTAPE_CORE_AIV`, or 0 for unknown.
    pub core: u8,
    /// Its name.
    pub name: *const c_char,
    /// A hash of the built code, in hex.
    pub hash: *const c_char,
    /// The compiler's command.
    pub compiler: *const c_char,
    /// The compiler's version line.
    pub compiler_version: *const c_char,
    /// The compiler's flags.
    pub flags: *const c_char,
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Kernel {
    const NAME: &str = "kernel";
    const FIRST_BYTES: usize = offset_of!(Self, flags) + size_of::<usize>();
}

/// Describes a kernel, in place of any earlier description of its func id.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_name_kernel(host: *mut Host, kernel: *const Kernel) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let (_, kernel) = Kernel::load(kernel)?;
        let func = func_id(kernel.func)?;
        let mut info = KernelInfo::default();
        if kernel.core != 0 {
            info.core = Some(core_kind(kernel.core)?);
        }
        info.name = name(kernel.name);
        info.build.hash = name(kernel.hash);
        info.build.compiler = name(kernel.compiler);
        info.build.version = name(kernel.compiler_version);
        info.build.flags = name(kernel.flags);
        host.edit(move |meta| {
            let described = meta.kernels.entry(func).or_default();
            info.arguments = std::mem::take(&mut described.arguments);
            *described = info;
        })
    })
}

/// Names a kernel's arguments in slot order, tensors and then scalars, in place of any earlier names.
/// A null or empty name leaves its slot without one.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_name_arguments(
    host: *mut Host,
    func: u32,
    names: *const *const c_char,
    count: usize,
) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let func = func_id(func)?;
        let names = SlotSet::ALL.iter().zip(array("the list of names", names, count, MAX_SLOTS)?);
        let names = names.filter_map(|(slot, start)| Some((slot, name(start)?))).collect();
        host.edit(move |meta| meta.kernels.entry(func).or_default().arguments = names)
    })
}

/// A buffer that goldens can name. Start from `argtape_new_buffer(name, addr, bytes)`.
#[repr(C)]
pub struct Buffer {
    /// The struct's size.
    pub size: u32,
    /// As in the tasks' `generations`.
    pub generation: u32,
    /// Its name.
    pub name: *const c_char,
    /// As in the descriptors' `buffer_addr`.
    pub addr: u64,
    /// Its size.
    pub bytes: u64,
    /// A dtype code of `<argtape.h>`.
    pub dtype: u8,
    /// The number of dimensions; 0 for one that covers the buffer.
    pub ndim: u8,
    /// The buffer as a row-major tensor.
    pub shape: [u32; 5],
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Buffer {
    const NAME: &str = "buffer";
    const FIRST_BYTES: usize = offset_of!(Self, shape) + size_of::<[u32; 5]>();
}

impl Buffer {
    fn view(&self) -> Result<View, String> {
        let dtype = DType::from_code(self.dtype);
        if dtype == DType::Unknown {
            return Err(format!("{} is no dtype's code", self.dtype));
        }
        let flat = u32::try_from(self.bytes / dtype.size() as u64).map(|len| [len]);
        let shape = match self.ndim.into() {
            0 => flat.as_ref().map_err(|_| "it is too long for one dimension; give its shape")?,
            ndim => self.shape.get(..ndim).ok_or(format!("it has over {MAX_DIMS} dimensions"))?,
        };
        match View::contiguous(dtype, shape).map_err(|error| error.to_string())? {
            view if view.bytes() <= self.bytes => Ok(view),
            view => Err(format!("its shape needs {} bytes, and it has {}", view.bytes(), self.bytes)),
        }
    }
}

/// Names a buffer.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_name_buffer(host: *mut Host, buffer: *const Buffer) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let (_, buffer) = Buffer::load(buffer)?;
        let name = required("the buffer's name", buffer.name)?;
        let view = buffer.view().map_err(|why| Failure::invalid(format!("buffer {name}: {why}")))?;
        let memory =
            argtape_model::Buffer::new(DeviceAddr(buffer.addr), buffer.generation, Some(buffer.bytes));
        host.edit(move |meta| meta.buffers.push(BufferInfo::new(name, memory, view)))
    })
}

/// Tells the kind of each core, by the number that `argtape_device_ran` gets.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_name_cores(host: *mut Host, kinds: *const u8, count: usize) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let kinds = array("the list of cores", kinds, count, 1 << u16::BITS)?;
        let kinds = kinds.into_iter().map(core_kind).collect::<Outcome<_>>()?;
        host.edit(move |meta| meta.cores = kinds)
    })
}

/// Records a toolchain's version. `argtape diff` shows the pins in which two runs differ.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_pin(
    host: *mut Host,
    name: *const c_char,
    version: *const c_char,
) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let name = required("the pin's name", name)?;
        let version = required("the pin's version", version)?;
        host.edit(move |meta| drop(meta.pins.insert(name, version)))
    })
}

/// Records a sentence that a reader should know of this run.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_note(host: *mut Host, note: *const c_char) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe {
        let host = Host::get(host)?;
        let note = required("the note", note)?;
        host.edit(move |meta| meta.notes.push(note))
    })
}
