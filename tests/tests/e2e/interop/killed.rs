//! An export that a signal ends leaves nothing behind, or nothing that the next one does not remove.

use std::process::Stdio;
use std::time::Duration;

use argtape_tests::sandbox;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::samples::*;

#[test]
fn no_signal_leaves_a_hidden_folder_for_good() {
    let sandbox = sandbox!();
    write_dump(&sandbox, "small", manifest(&chain(1)));
    // Far more than can be written before the signal comes. The file is a hole.
    let record = with(tensor(0, 0, "input", 0), json!({"shape": [1u64 << 30], "bin_size": 4u64 << 30}));
    write_dump(&sandbox, "large", manifest(&[record]));
    let payloads = std::fs::File::options().write(true).open(sandbox.path("large/args_dump/args.bin"));
    payloads.unwrap().set_len(4 << 30).unwrap();
    std::fs::create_dir(sandbox.path("out")).unwrap();

    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let mut export =
            sandbox.command("export large --format raw -o out/large").stderr(Stdio::null()).spawn().unwrap();
        let is_writing = |name: &String| sandbox.path("out").join(name).join("output").exists();
        while !names(sandbox.path("out")).iter().any(is_writing) {
            assert_eq!(export.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(1));
        }
        kill_process(Pid::from_child(&export), signal).unwrap();
        assert!(!export.wait().unwrap().success());
        assert_eq!(names(sandbox.path("out")).len(), usize::from(signal == Signal::KILL));
    }
    sandbox.run("export small --format raw -o out/small", 0);
    assert_eq!(names(sandbox.path("out")), ["small"]);
}
