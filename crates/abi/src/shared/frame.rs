//! What a ring carries: frames, each a record, a part of a payload or an event.
//!
//! A frame is a 16-byte head (kind, length, checksum), a fixed body, perhaps more bytes, and padding
//! to a multiple of [`ALIGN`]. None wraps around the ring's end: a [`Pad`] frame skips the rest.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::checksum::Checksum;
use crate::{DType, MAX_DIMS, Slot};

/// Frames start and end at multiples of this.
pub const ALIGN: usize = 32;
/// The size of a frame's head.
pub const HEAD_BYTES: usize = 16;
/// The most bytes that follow a frame's body.
pub const MAX_TAIL_BYTES: usize = 64 << 10;

/// The most bytes that follow a frame's body in a ring of this size.
#[inline]
pub fn max_tail(ring_bytes: u64) -> usize {
    (ring_bytes / 8).min(MAX_TAIL_BYTES as u64) as usize
}

/// The size of a frame that carries `len` bytes.
#[inline]
pub const fn size(len: usize) -> usize {
    (HEAD_BYTES + len).next_multiple_of(ALIGN)
}

/// Writes a frame of `body` and of `tail` more bytes, which `fill` gives. It lies at `position`.
///
/// The body is summed as it is given: to read back what was just stored field by field stalls a core.
#[inline(always)]
pub fn write<B: Body>(frame: &mut [u8], position: u64, body: &B, tail: usize, fill: impl FnOnce(&mut [u8])) {
    let Some((head, rest)) = frame.split_first_chunk_mut::<HEAD_BYTES>() else { return };
    let Some((fixed, rest)) = rest.split_at_mut_checked(size_of::<B>()) else { return };
    let Some(rest) = rest.get_mut(..tail) else { return };
    let kind_and_len = u64::from(B::KIND) | ((size_of::<B>() + tail) as u64) << 32;
    let mut sum = Checksum::new(kind_and_len, position).few(body.as_bytes());
    fixed.copy_from_slice(body.as_bytes());
    if tail > 0 {
        fill(rest);
        sum = if matches!(B::KIND, Tensor::KIND | Data::KIND) { sum.many(rest) } else { sum.few(rest) };
    }
    *head = zerocopy::transmute!([kind_and_len, sum.finish()]);
}

/// What lies at the start of some bytes of a ring.
#[derive(Debug, PartialEq, Eq)]
pub enum Opened<'a> {
    /// A sound frame of this kind that carries these bytes.
    Frame(u32, &'a [u8]),
    /// The start of what may be a frame.
    Short,
    /// No frame.
    Bad,
}

/// Checks the frame at the start of `bytes`, which lie at `position`.
#[inline]
pub fn open(bytes: &[u8], position: u64) -> Opened<'_> {
    let Some(head) = bytes.first_chunk::<HEAD_BYTES>() else { return Opened::Short };
    let [kind_and_len, sum]: [u64; 2] = zerocopy::transmute!(*head);
    let kind = kind_and_len as u32;
    let len = (kind_and_len >> 32) as usize;
    if kind > 0xff || len > MAX_TAIL_BYTES + size_of::<Tensor>() {
        return Opened::Bad;
    }
    match bytes.get(..size(len)).and_then(|frame| frame.get(HEAD_BYTES..HEAD_BYTES + len)) {
        None => Opened::Short,
        Some(carried) if Checksum::new(kind_and_len, position).many(carried).finish() == sum => {
            Opened::Frame(kind, carried)
        }
        Some(_) => Opened::Bad,
    }
}

/// The fixed part of a frame of one kind.
pub trait Body: FromBytes + IntoBytes + Immutable {
    /// The kind in the frame's head.
    const KIND: u32;
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $name:ident = $kind:literal, $size:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Body for $name {
            const KIND: u32 = $kind;
        }

        const _: () = assert!(size_of::<$name>() == $size && size_of::<$name>().is_multiple_of(8));
    )*};
}

/// [`Tensor::intent`]: no payload follows.
pub const DESCRIBE: u8 = 0;
/// [`Tensor::intent`]: store the payload.
pub const KEEP: u8 = 1;
/// [`Tensor::intent`]: store the payload's fingerprint.
pub const FINGERPRINT: u8 = 2;
/// [`Tensor::intent`]: the payload lies in a [`Buffer`], whose number is in [`Tensor::promised`].
pub const REFER: u8 = 3;

/// [`Tensor::shortfall`]: the ring had no room in time.
pub const NO_SPACE: u8 = 0;
/// [`Tensor::shortfall`]: a steering hook refused the room.
pub const INJECTED: u8 = 1;
/// [`Tensor::shortfall`]: the view reaches past its buffer.
pub const OUT_OF_BOUNDS: u8 = 2;

bodies! {
    /// The next frame is at the ring's start.
    Pad = 0, 0 {}
    /// A task was submitted. The ids of its first dependencies follow.
    Submit = 1, 48 {
        /// The task.
        task: u64,
        /// The event's number.
        seq: u64,
        /// The slots that the orchestration marked.
        marked: u64,
        /// The slots that the selector's criteria picked.
        selected: u64,
        /// The number of blocks.
        blocks: u32,
        /// See [`Lanes::to_codes`](crate::Lanes::to_codes).
        lanes: [u16; 3],
        /// The number of tensors.
        tensors: u8,
        /// The number of scalars.
        scalars: u8,
        /// Non-zero when only marked arguments are recorded.
        selective: u8,
        /// Non-zero when the table of marks had no room for the task.
        marks_lost: u8,
        /// Non-zero when the runtime tells dependencies.
        has_deps: u8,
        /// Non-zero when its consumers may be recorded before it ends.
        early_dispatch: u8,
    }
    /// The ids of more dependencies follow.
    Deps = 2, 8 {
        /// The task.
        task: u64,
    }
    /// A task was dispatched.
    Dispatch = 3, 16 {
        /// The task.
        task: u64,
        /// The event's number.
        seq: u64,
    }
    /// A task completed.
    Complete = 4, 16 {
        /// The task.
        task: u64,
        /// The event's number.
        seq: u64,
    }
    /// A kernel crashed.
    Fault = 5, 24 {
        /// The task.
        task: u64,
        /// The address that it tried to reach.
        addr: u64,
        /// The signal.
        signal: i64,
    }
    /// Records of scalars before dispatch. A [`Scalar`] follows for each.
    Scalars = 6, 8 {
        /// The task.
        task: u64,
    }
    /// A tensor's record. The start of its payload follows.
    Tensor = 7, 96 {
        /// The task.
        task: u64,
        /// The buffer's base.
        addr: u64,
        /// The buffer's size; 0 when unknown.
        buffer_bytes: u64,
        /// In elements.
        start_offset: u64,
        /// Payload bytes that this frame and the [`Data`] frames after it are to carry.
        promised: u64,
        /// The buffer's generation.
        generation: u64,
        /// The shape.
        shape: [u32; MAX_DIMS],
        /// The strides.
        strides: [u32; MAX_DIMS],
        /// The number of dimensions.
        ndim: u8,
        /// A dtype code.
        dtype: u8,
        /// The slot.
        slot: u8,
        /// A stage code.
        stage: u8,
        /// A role code.
        role: u8,
        /// Non-zero when the task was still running.
        partial: u8,
        /// What the host is to do with the payload.
        intent: u8,
        /// Why fewer bytes are promised than the view has.
        shortfall: u8,
    }
    /// More of the last tensor's payload follows. Any other frame ends that payload.
    Data = 8, 16 {
        /// The task.
        task: u64,
        /// Payload bytes before these.
        offset: u64,
    }
    /// A whole buffer that is taken once. Its bytes follow in [`Data`] frames, with `number` for their task.
    Buffer = 16, 32 {
        /// Names the copy, from 1.
        number: u64,
        /// The buffer's base.
        addr: u64,
        /// Its size.
        bytes: u64,
        /// Its generation.
        generation: u32,
        /// Non-zero when the bytes are to be held against that copy.
        again: u32,
    }
    /// A scheduler's work on a task, in nanoseconds on the platform's clock.
    Timing = 9, 32 {
        /// The task.
        task: u64,
        /// When the work began.
        start: u64,
        /// When it ended.
        end: u64,
        /// A stage code.
        stage: u64,
    }
    /// One call of a kernel.
    Span = 10, 32 {
        /// The task.
        task: u64,
        /// When the kernel was entered.
        start: u64,
        /// When it returned.
        end: u64,
        /// The core's number.
        core: u64,
    }
    /// Communication calls of a task's kernels. An [`Event`](crate::comm::Event) follows for each.
    Comm = 11, 8 {
        /// The task.
        task: u64,
    }
    /// Members of a join follow. The frames of one join add up.
    Join = 12, 32 {
        /// The first task to wait for it.
        task: u64,
        /// The join's number.
        number: u64,
        /// How many tasks and joins it has in all its frames.
        members: u64,
        /// Non-zero when they are the numbers of earlier joins, and not the ids of tasks.
        of_joins: u64,
    }
    /// Dependencies of a task that waits for joins follow. Its [`Submit`] lists none.
    Waits = 13, 24 {
        /// The task.
        task: u64,
        /// How many tasks and joins it has in all its frames.
        members: u64,
        /// As in [`Join`].
        of_joins: u64,
    }
}

/// One scalar of a [`Scalars`] frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Scalar {
    /// The word that the kernel gets.
    bits: u64,
    /// The slot and a dtype code, in one word so that it is stored and summed as one.
    place: u64,
}

impl Scalar {
    /// Stands for a scalar that the runtime could not give.
    pub const MISSING: Self = Self { bits: 0, place: u64::MAX };

    /// The scalar in `slot`.
    #[inline(always)]
    pub fn new(slot: Slot, value: crate::Scalar) -> Self {
        Self { bits: value.bits(), place: u64::from(slot.get()) << 8 | u64::from(value.dtype().code()) }
    }

    /// Its slot and its value, if the slot is one.
    pub fn get(self) -> Option<(Slot, crate::Scalar)> {
        Some((
            Slot::on_device(self.place >> 8)?,
            crate::Scalar::from_bits(DType::from_code(self.place as u8), self.bits),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_fails_its_checksum_after_any_flipped_bit_and_on_another_lap() {
        let mut frame: Vec<u8> = (0..size(100) as u8).collect();
        write(&mut frame, 4096, &Data { task: 3, offset: 5 }, 84, |_| {});
        assert_eq!(open(&frame, 4096), Opened::Frame(Data::KIND, &frame[16..116]));
        assert_eq!(open(&frame, 8192), Opened::Bad);
        assert_eq!(open(&[0; 64], 0), Opened::Bad);
        for bit in 0..116 * 8 {
            let mut flipped = frame.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(!matches!(open(&flipped, 4096), Opened::Frame(..)), "bit {bit}");
        }
    }
}
