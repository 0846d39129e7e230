//! A scratch folder with the benchmarks' kernels, and the table that they print.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use argtape::sim::Platform;
use tempfile::TempDir;

use crate::Result;
use crate::measure::{self, Cost};

const KERNELS: &[(&str, &str)] = &[
    ("add.c", include_str!("kernels/add.c")),
    ("ramp.c", include_str!("kernels/ramp.c")),
    ("put.c", include_str!("kernels/put.c")),
    ("attend.c", include_str!("kernels/attend.c")),
    ("layer.c", include_str!("kernels/layer.c")),
    ("nap.c", include_str!("kernels/nap.c")),
];

pub struct Workspace {
    folder: TempDir,
    argtape: PathBuf,
    python: PathBuf,
    platform: Option<Platform>,
}

impl Workspace {
    pub fn new(argtape: &str, python: &str, platform: Option<Platform>) -> Result<Self> {
        let workspace =
            Self { folder: tempfile::tempdir()?, argtape: argtape.into(), python: python.into(), platform };
        KERNELS.iter().try_for_each(|(name, text)| fs::write(workspace.path(name), text))?;
        Ok(workspace)
    }

    pub fn platform(&self) -> Platform {
        self.platform.unwrap_or_default()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Leaves `bytes` of free memory that was just in use. A virtual machine gives idle pages back to
    /// its host, and the first touch of one then costs several times what any write does.
    pub fn warm_page_cache(&self, bytes: u64) -> io::Result<()> {
        let mut file = tempfile::tempfile_in(self.folder.path())?;
        let mib = vec![1; 1 << 20];
        (0..bytes >> 20).try_for_each(|_| file.write_all(&mib))
    }

    /// Runs the command line in the folder.
    pub fn argtape(&self, args: &str, code: i32) -> Result<Cost> {
        let mut command = Command::new(&self.argtape);
        measure::process(command.args(args.split_whitespace()).current_dir(&self.folder), code)
    }

    /// Records `scene` as `tape`.
    pub fn record(&self, scene: &str, tape: &str, flags: &str) -> Result<Cost> {
        fs::write(self.path("scene.toml"), scene)?;
        let _ = fs::remove_file(self.path(tape));
        self.argtape(&format!("run scene.toml -p {} -o {tape} {flags}", self.platform()), 0)
    }

    /// Runs a Python program that writes, to the file `seconds`, how long the part that counts took.
    pub fn python(&self, program: &str) -> Result<Cost> {
        let mut command = Command::new(&self.python);
        let cost = measure::process(command.args(["-c", program]).current_dir(&self.folder), 0)?;
        Ok(Cost { seconds: fs::read_to_string(self.path("seconds"))?.parse()?, ..cost })
    }

    pub fn row(
        &self,
        work: impl Display,
        ours: impl Display,
        reference: impl Display,
        result: impl Display,
        target: &str,
        met: bool,
    ) {
        let met = if met { "yes" } else { "**no**" };
        println!("| {work} | {} | {ours} | {reference} | {result} | {target} | {met} |", self.platforms());
    }

    /// A row that has no target, and explains another.
    pub fn figure(
        &self,
        work: impl Display,
        ours: impl Display,
        reference: impl Display,
        result: impl Display,
    ) {
        println!("| {work} | {} | {ours} | {reference} | {result} | | |", self.platforms());
    }

    fn platforms(&self) -> String {
        self.platform.map_or("both".into(), |platform| platform.to_string())
    }

    /// A row for work that may take at most `most` times as long as its reference.
    pub fn at_most(&self, work: impl Display, ours: Cost, reference: Cost, named: &str, most: f64) {
        let ratio = ours.seconds / reference.seconds;
        let reference = format!("{} {named}", reference.time());
        self.row(work, ours.time(), reference, format!("{ratio:.2}×"), &format!("≤ {most}×"), ratio <= most);
    }

    /// A row for work on `bytes` bytes that must reach `least` of its reference's rate.
    pub fn at_rate(
        &self,
        work: impl Display,
        bytes: u64,
        [ours, reference]: [Cost; 2],
        named: &str,
        least: f64,
    ) {
        let ratio = reference.seconds / ours.seconds;
        let reference = format!("{} {named}", reference.rate(bytes));
        let target = format!("≥ {least}");
        self.row(work, ours.rate(bytes), reference, format!("{ratio:.2}"), &target, ratio >= least);
    }

    /// A row for the peak memory of each of several commands.
    pub fn memory(&self, work: impl Display, costs: &[Cost], most: f64) {
        let each: Vec<String> = costs.iter().map(|cost| format!("{:.0}", cost.megabytes)).collect();
        let met = costs.iter().all(|cost| cost.megabytes < most);
        self.row(work, format!("{} MB", each.join(", ")), "", "", &format!("< {most} MB"), met);
    }
}
