//! The calls that a runtime makes for each task.

use argtape_abi::{DeviceAddr, TaskId};
use argtape_aicpu::Collector;

use crate::attached::Attached;
use crate::platform::Runtime;
use crate::status::*;
use crate::task::{Checked, Submission, Task};

/// The orchestration submitted `task`. Call it before any scheduler can see the task.
///
/// `ring` is the calling thread's own, here and below. Of the task, only the id, the blocks, the funcs
/// and the counts are read. `submission` may be null, for no marks and unknown dependencies.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`, and `deps` is as long as its count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_submit(
    device: *mut Attached,
    ring: u32,
    task: *const Task,
    submission: *const Submission,
) -> Status {
    // SAFETY: passed on from the caller.
    status(|| unsafe {
        let attached = Attached::get(device)?;
        let task = Task::load(task)?;
        let submission = if submission.is_null() { None } else { Some(Submission::load(submission)?) };
        let submission = match &submission {
            Some(given) => given.checked()?,
            None => Default::default(),
        };
        attached.with_ring(ring, |collector, _| {
            let task = task.without_arguments();
            collector.submit(&task, &submission);
            task.outcome
        })
    })
}

/// # Safety
///
/// As for `argtape_device_before_dispatch`.
#[inline]
unsafe fn record(
    device: *mut Attached,
    ring: u32,
    task: *const Task,
    hook: impl FnOnce(&mut Collector<'static, Runtime>, &Checked<'_>),
) -> Status {
    // SAFETY: passed on from the caller.
    status(|| unsafe {
        let attached = Attached::get(device)?;
        let task = Task::load(task)?;
        attached.with_ring(ring, |collector, scratch| {
            let task = task.with_arguments(scratch);
            hook(collector, &task);
            task.outcome
        })
    })
}

/// Records inputs, in-outs and scalars. Call it once a task, after its producers have completed and
/// before its first block starts.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`. Each array is null or as long as its count.
/// Each tensor's buffer is readable for its `buffer_bytes`, or for its view if that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_before_dispatch(
    device: *mut Attached,
    ring: u32,
    task: *const Task,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { record(device, ring, task, |collector, task| collector.before_dispatch(task)) }
}

/// Records outputs and in-outs. Call it once a task, after its last block and before any task that
/// depends on it starts.
///
/// # Safety
///
/// As for `argtape_device_before_dispatch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_after_completion(
    device: *mut Attached,
    ring: u32,
    task: *const Task,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { record(device, ring, task, |collector, task| collector.after_completion(task)) }
}

/// Records the outputs so far, flagged as partial, of a task that is given up on.
///
/// For a task that was submitted and will never run, give a `tensor_count` of 0: that only frees its mark.
///
/// # Safety
///
/// As for `argtape_device_before_dispatch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_abandon(
    device: *mut Attached,
    ring: u32,
    task: *const Task,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { record(device, ring, task, |collector, task| collector.abandon(task)) }
}

/// # Safety
///
/// `device` is null or came from `argtape_device_attach`.
#[inline]
pub(crate) unsafe fn event(
    device: *mut Attached,
    ring: u32,
    hook: impl FnOnce(&mut Collector<'static, Runtime>),
) -> Status {
    status(|| {
        // SAFETY: passed on from the caller.
        unsafe { Attached::get(device) }?.with_ring(ring, |collector, _| {
            hook(collector);
            Ok(())
        })
    })
}

/// A kernel of task `id` crashed with `signal`, reaching for `addr`. A signal handler may call it, if
/// it may call the functions in the options.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_fault(
    device: *mut Attached,
    ring: u32,
    id: u64,
    signal: i32,
    addr: u64,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { event(device, ring, |collector| collector.fault(TaskId(id), signal, DeviceAddr(addr))) }
}

/// A kernel of task `id` ran on `core`, by the clock of `now_ns`. Call it before
/// `argtape_device_after_completion`. It records only when the host asked for profiling.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_ran(
    device: *mut Attached,
    ring: u32,
    id: u64,
    core: u16,
    start_ns: u64,
    end_ns: u64,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { event(device, ring, |collector| collector.ran(TaskId(id), core, start_ns, end_ns)) }
}
