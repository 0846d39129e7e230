//! A task as C describes it, and as the collector reads it.

use core::mem::{MaybeUninit, offset_of};

use argtape_abi::{
    DType, FuncId, Lanes, MAX_FUNCS, MAX_SCALARS, MAX_TENSORS, Role, Scalar, SlotSet, TaskId,
    TensorDescriptor,
};
use argtape_aicpu::TensorArg;

use crate::status::*;

/// The task reads the tensor.
pub const ARGTAPE_INPUT: u8 = 0;
/// The task writes the tensor.
pub const ARGTAPE_OUTPUT: u8 = 1;
/// The task reads and writes the tensor.
pub const ARGTAPE_INOUT: u8 = 2;

/// A submission's flag: `deps` is every task that this one depends on, even if that is none.
pub const ARGTAPE_DEPS_KNOWN: u32 = 1;
/// A submission's flag: the task's consumers may be dispatched, and so recorded, before it completes.
pub const ARGTAPE_EARLY_DISPATCH: u32 = 2;

/// A task. Start from `argtape_new_task(id)`. The arrays are read only during a call.
///
/// Tensors take the first slots and scalars the next.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Task {
    /// The struct's size.
    pub size: u32,
    /// The number of SPMD blocks.
    pub blocks: u32,
    /// Unique within the recording.
    pub id: u64,
    /// The func ids, 0 to 2047, on the cube core and the two vector cores; negative for none.
    pub funcs: [i32; 3],
    /// At most 32.
    pub tensor_count: u16,
    /// At most 16.
    pub scalar_count: u16,
    /// The descriptors. A `buffer_bytes` of 0 means that the buffer's size is unknown.
    pub tensors: *const TensorDescriptor,
    /// For each tensor, `ARGTAPE_INPUT`, `ARGTAPE_OUTPUT` or `ARGTAPE_INOUT`.
    pub roles: *const u8,
    /// For each tensor, a number that tells apart the buffers that have had its address. Null means 0.
    pub generations: *const u32,
    /// The words that the kernel gets.
    pub scalars: *const u64,
    /// For each scalar, its dtype. Null means `ARGTAPE_UINT64`.
    pub scalar_dtypes: *const u8,
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Task {
    const FIRST_BYTES: usize = offset_of!(Self, scalar_dtypes) + size_of::<usize>();
}

/// What only the orchestration knows of a task. Start from `argtape_new_submission()`.
#[repr(C)]
pub struct Submission {
    /// The struct's size.
    pub size: u32,
    /// `ARGTAPE_DEPS_KNOWN` and `ARGTAPE_EARLY_DISPATCH`.
    pub flags: u32,
    /// The ids of the tasks that it depends on, finished or not. Read only with `ARGTAPE_DEPS_KNOWN`.
    pub deps: *const u64,
    /// How many.
    pub dep_count: usize,
    /// Bit N is set when the program marked slot N.
    pub marks: u64,
    /// Bit N is set when the task reads slot N and no earlier task wholly produced it.
    pub run_inputs: u64,
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Submission {
    const FIRST_BYTES: usize = offset_of!(Self, run_inputs) + size_of::<u64>();
}

impl Submission {
    /// # Safety
    ///
    /// `deps` is null or has `dep_count` ids.
    pub(crate) unsafe fn checked(&self) -> Outcome<argtape_aicpu::Submission<'_>> {
        if self.flags & !(ARGTAPE_DEPS_KNOWN | ARGTAPE_EARLY_DISPATCH) != 0 {
            return Err(ARGTAPE_DEVICE_API_MISMATCH);
        }
        let mut checked = argtape_aicpu::Submission::default();
        if self.flags & ARGTAPE_DEPS_KNOWN != 0 {
            // SAFETY: passed on from the caller; a `TaskId` is a transparent `u64`.
            let deps = unsafe { array(self.deps.cast::<TaskId>(), self.dep_count) };
            checked.deps = Some(deps.ok_or(ARGTAPE_DEVICE_NULL_POINTER)?);
        }
        checked.marks = SlotSet::from_bits(self.marks);
        checked.run_inputs = SlotSet::from_bits(self.run_inputs);
        checked.early_dispatch = self.flags & ARGTAPE_EARLY_DISPATCH != 0;
        Ok(checked)
    }
}

/// `None` if there should be elements and `start` cannot point to any.
///
/// # Safety
///
/// `start` is null or has `len` elements.
#[inline]
unsafe fn array<'a, T>(start: *const T, len: usize) -> Option<&'a [T]> {
    match len {
        0 => Some(&[]),
        _ if start.is_null() || !start.is_aligned() => None,
        // SAFETY: not null and aligned, and the caller vouches for the rest.
        _ => Some(unsafe { core::slice::from_raw_parts(start, len) }),
    }
}

/// Room for a task's descriptors, for when C's lack the alignment that Rust's have.
pub(crate) type Descriptors = [TensorDescriptor; MAX_TENSORS];

#[derive(Default)]
struct Arguments<'a> {
    tensors: &'a [TensorDescriptor],
    roles: &'a [u8],
    generations: &'a [u32],
    scalars: &'a [u64],
    scalar_dtypes: &'a [u8],
}

/// A task that is safe to read. One that was not valid has no arguments to give, which the collector
/// counts as lost.
pub(crate) struct Checked<'a> {
    task: &'a Task,
    arguments: Arguments<'a>,
    pub outcome: Outcome,
}

impl Task {
    fn is_within_limits(&self) -> bool {
        usize::from(self.tensor_count) <= MAX_TENSORS
            && usize::from(self.scalar_count) <= MAX_SCALARS
            && self.funcs.iter().all(|&func| func < MAX_FUNCS as i32)
    }

    /// For a submission, which reads none of the arrays.
    pub(crate) fn without_arguments(&self) -> Checked<'_> {
        let outcome = if self.is_within_limits() { Ok(()) } else { Err(ARGTAPE_DEVICE_BAD_TASK) };
        Checked { task: self, arguments: Arguments::default(), outcome }
    }

    /// # Safety
    ///
    /// Each array is null or as long as its count.
    #[inline]
    pub(crate) unsafe fn with_arguments<'a>(
        &'a self,
        scratch: &'a mut MaybeUninit<Descriptors>,
    ) -> Checked<'a> {
        // SAFETY: passed on from the caller.
        let arguments = unsafe { self.arguments(scratch) };
        let outcome = if arguments.is_some() { Ok(()) } else { Err(ARGTAPE_DEVICE_BAD_TASK) };
        Checked { task: self, arguments: arguments.unwrap_or_default(), outcome }
    }

    /// # Safety
    ///
    /// As for `with_arguments`.
    #[inline]
    unsafe fn arguments<'a>(&self, scratch: &'a mut MaybeUninit<Descriptors>) -> Option<Arguments<'a>> {
        if !self.is_within_limits() {
            return None;
        }
        let tensors = usize::from(self.tensor_count);
        let scalars = usize::from(self.scalar_count);
        let optional = |is_null, len| if is_null { 0 } else { len };
        // SAFETY: the caller vouches for the arrays, the scratch holds the most tensors that pass the
        // check above, and any bytes are a descriptor.
        let arguments = unsafe {
            let mut descriptors = self.tensors;
            if !descriptors.is_aligned() {
                let bytes = tensors * size_of::<TensorDescriptor>();
                scratch.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(descriptors.cast(), bytes);
                descriptors = scratch.as_ptr().cast();
            }
            Arguments {
                tensors: array(descriptors, tensors)?,
                roles: array(self.roles, tensors)?,
                generations: array(self.generations, optional(self.generations.is_null(), tensors))?,
                scalars: array(self.scalars, scalars)?,
                scalar_dtypes: array(self.scalar_dtypes, optional(self.scalar_dtypes.is_null(), scalars))?,
            }
        };
        arguments.roles.iter().all(|&role| Role::from_code(role).is_some()).then_some(arguments)
    }
}

impl argtape_aicpu::Task for Checked<'_> {
    fn id(&self) -> TaskId {
        TaskId(self.task.id)
    }

    fn lanes(&self) -> Lanes {
        Lanes(self.task.funcs.map(|func| FuncId::new(func.try_into().ok()?)))
    }

    fn blocks(&self) -> u32 {
        self.task.blocks
    }

    fn counts(&self) -> (usize, usize) {
        (self.task.tensor_count.into(), self.task.scalar_count.into())
    }

    fn tensor(&self, index: usize) -> Option<TensorArg<'_>> {
        let Arguments { tensors, roles, generations, .. } = self.arguments;
        let generation = generations.get(index).copied().unwrap_or(0);
        Some(TensorArg::new(tensors.get(index)?, Role::from_code(*roles.get(index)?)?, generation))
    }

    fn scalar(&self, index: usize) -> Option<Scalar> {
        let dtype =
            self.arguments.scalar_dtypes.get(index).map_or(DType::Uint64, |&code| DType::from_code(code));
        Some(Scalar::from_bits(dtype, *self.arguments.scalars.get(index)?))
    }
}
