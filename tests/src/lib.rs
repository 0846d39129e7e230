//! What the end-to-end tests share: a scratch folder in which the real command line runs, and task graphs with
//! known faults.

pub mod graph;
pub mod trials;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use argtape_format::Writer;
use argtape_model::{MemorySource, Run};
use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder, removed on drop.
pub struct Sandbox {
    dir: TempDir,
    binary: PathBuf,
}

/// Makes a [`Sandbox`] that runs the binary built for the calling test.
#[macro_export]
macro_rules! sandbox {
    () => {
        $crate::Sandbox::new(env!("CARGO_BIN_EXE_argtape-under-test"))
    };
}

impl Sandbox {
    /// See [`sandbox!`].
    pub fn new(binary: &str) -> Self {
        Self { dir: tempfile::tempdir().expect("a scratch folder"), binary: binary.into() }
    }

    /// A path inside the folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file, and any folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("a parent")).expect("the folders");
        std::fs::write(&path, contents).expect("the file");
        path
    }

    /// Writes the tasks and records of `source` as a tape.
    pub fn write_tape(&self, name: &str, source: MemorySource) {
        let path = self.write(name, "");
        let run = Run::new(source);
        let mut writer = Writer::create(&path, run.meta().clone(), true).expect("a new tape");
        for task in run.tasks().expect("the tasks").iter() {
            writer.copy_task(&run, task, &run.records(task.id).expect("the records")).expect("a copy");
        }
        writer.close().expect("a whole tape");
    }

    /// `argtape` with these arguments, split at white space, to be run in the folder.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args.split_whitespace()).current_dir(self.dir.path());
        // One cache for all tests, next to the binary: each kernel is compiled once.
        command.env("ARGTAPE_CACHE", self.binary.with_file_name("kernel-cache"));
        command
    }

    /// Runs `argtape`, and asserts its exit code.
    #[track_caller]
    pub fn run(&self, args: &str, code: i32) -> Printed {
        Printed::expect(&mut self.command(args), code)
    }

    /// Runs `argtape --json`, asserts its exit code, and returns the object.
    #[track_caller]
    pub fn json(&self, args: &str, code: i32) -> Value {
        let mut lines = self.run(&format!("{args} --json"), code).json_lines();
        assert_eq!(lines.len(), 1, "one JSON object from: {args}");
        lines.remove(0)
    }
}

/// What a command printed.
#[derive(Debug)]
pub struct Printed {
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Printed {
    /// Runs `command`, and asserts its exit code.
    #[track_caller]
    pub fn expect(command: &mut Command, code: i32) -> Self {
        use assert_cmd::assert::OutputAssertExt;
        Self::from(command.assert().code(code).get_output())
    }

    /// Standard output, one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
    }
}

impl From<&Output> for Printed {
    fn from(output: &Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// A path in the folder of real dumps: `$ARGTAPE_SHARED`, or `shared` beside the checkout.
#[track_caller]
pub fn shared(name: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let path = std::env::var_os("ARGTAPE_SHARED").map_or_else(beside, PathBuf::from).join(name);
    assert!(
        path.exists(),
        "{} is missing; set ARGTAPE_SHARED to the folder that holds dumps/",
        path.display()
    );
    path
}
