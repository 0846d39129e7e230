//! pypto's `kernel_config.py`, and the comments in a generated kernel.
#![no_main]

use argtape_interop::pypto::{KernelConfig, Parameters};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = argtape_model::text::decode(input) else { return };
    let _ = KernelConfig::parse(&text, "/build/kernel_config.py".as_ref());
    Parameters::parse(&text);
});
