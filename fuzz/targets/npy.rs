//! A whole tensor file: `.npy`, `.safetensors`, or the container of a `.pt`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| argtape_fuzz::read_tensors(input));
