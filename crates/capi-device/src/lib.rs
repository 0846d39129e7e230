//! argtape's device-side collector, as a static library for C and C++ runtimes.
//!
//! `include/argtape_device.h` is generated from this crate, and `docs/embedding.md` is the guide.
//! Built as below, the library has no standard library and no panic path, keeps no state outside the
//! storage that its caller supplies, and needs only `memcpy` and its kin:
//!
//! ```sh
//! cargo build --profile capi --package argtape-capi-device
//! ```
//!
//! A profile that unwinds needs Rust's standard library, so there it is linked in. That build suits
//! tests, and a panic in it ends the process at the boundary.

#![cfg_attr(panic = "abort", no_std)]
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod attached;
mod hooks;
mod once;
mod platform;
mod status;
mod task;

pub use attached::*;
pub use hooks::*;
pub use once::*;
pub use platform::Options;
pub use status::*;
pub use task::*;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    #[cfg(feature = "forbid-panics")]
    {
        unsafe extern "C" {
            safe fn argtape_device_can_panic();
        }
        argtape_device_can_panic();
    }
    loop {
        // SAFETY: an undefined instruction only stops the program.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!("ud2");
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!("udf #0");
        }
    }
}

// Every Rust archive carries the compiler's routines, such as 128-bit division, and a linker takes them
// for the runtime's own code too. Their unwind tables name this symbol, though they never unwind. It is
// weak, so that the real one wins where the host half is in the same program.
#[cfg(all(panic = "abort", target_os = "linux"))]
core::arch::global_asm!(
    ".pushsection .text.rust_eh_personality, \"ax\"",
    ".weak rust_eh_personality",
    ".hidden rust_eh_personality",
    ".balign 4",
    "rust_eh_personality:",
    "ret",
    ".popsection",
);

#[cfg(test)]
mod tests;
