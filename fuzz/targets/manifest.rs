//! A simpler dump: its manifest and its three sidecars.
#![no_main]

use argtape_fuzz::{DUMP_FILES, SEPARATOR, put, read_capture, scratch};

libfuzzer_sys::fuzz_target!(init: { put("args.bin", &[1; 256]); }, |input: &[u8]| {
    let mut parts = input.splitn(DUMP_FILES.len(), |&byte| byte == SEPARATOR);
    for name in DUMP_FILES {
        put(name, parts.next().unwrap_or(b"{}"));
    }
    read_capture(scratch());
});
