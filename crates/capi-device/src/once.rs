//! The calls for buffers that no task writes.

use argtape_abi::DeviceAddr;
use argtape_aicpu::ReadOnly;

use crate::attached::Attached;
use crate::hooks::event;
use crate::status::*;

/// Copies a read-only buffer, such as a weight, and waits until the host has it. From then on, an input with this
/// `buffer_addr` and generation refers to that copy: its record has its payload at any level, and moves no bytes.
///
/// Call it once the buffer has its contents. It needs `once_storage` in the options.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`. The buffer stays readable until it is checked again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_take_once(
    device: *mut Attached,
    ring: u32,
    buffer_addr: u64,
    buffer_bytes: u64,
    generation: u32,
) -> Status {
    let buffer = ReadOnly::new(DeviceAddr(buffer_addr), generation, buffer_bytes);
    // SAFETY: passed on from the caller.
    status(|| unsafe {
        Attached::get(device)?.with_ring(ring, |collector, _| {
            if buffer_addr == 0 {
                return Err(ARGTAPE_DEVICE_NULL_POINTER);
            }
            if collector.take_once(buffer) { Ok(()) } else { Err(ARGTAPE_DEVICE_NOT_TAKEN) }
        })
    })
}

/// Has the host hold a buffer that was taken once against its copy, and ends the references to it. For any other
/// buffer it does nothing. Call it before the buffer is freed, or written by anything but a task's output or in-out.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_check_again(
    device: *mut Attached,
    ring: u32,
    buffer_addr: u64,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { event(device, ring, |collector| collector.check_again(DeviceAddr(buffer_addr))) }
}

/// The same for all buffers that were taken once. Call it at the run's end, also of one that failed.
///
/// # Safety
///
/// `device` is null or came from `argtape_device_attach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_device_check_all_again(device: *mut Attached, ring: u32) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { event(device, ring, |collector| collector.check_all_again()) }
}
