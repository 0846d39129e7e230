//! A tape: as it is, which tries recovery, and with its checksums made right, which tries the decoders.
#![no_main]

use argtape_fuzz::{put, read_capture, reseal};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_capture(&put("input.tape", input));
    let mut sealed = input.to_vec();
    reseal(&mut sealed);
    if sealed != input {
        read_capture(&put("input.tape", &sealed));
    }
});
