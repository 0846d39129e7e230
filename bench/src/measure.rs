//! Medians of alternating runs, and what a process cost.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::Result;

/// Runs each side `rounds` times, taking turns, and gives each one's median.
pub fn medians<const N: usize>(
    rounds: usize,
    mut side: impl FnMut(usize) -> Result<Cost>,
) -> Result<[Cost; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        for turn in 0..N {
            let index = (turn + round) % N;
            samples[index].push(side(index)?);
        }
    }
    Ok(samples.map(|costs: Vec<Cost>| {
        let median = |part: fn(&Cost) -> f64| {
            let mut values: Vec<f64> = costs.iter().map(part).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Cost {
            seconds: median(|cost| cost.seconds),
            cpu: median(|cost| cost.cpu),
            megabytes: median(|cost| cost.megabytes),
        }
    }))
}

/// Elapsed time; for a process also its CPU time and its peak resident memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    pub megabytes: f64,
}

impl Cost {
    pub fn since(start: Instant) -> Self {
        start.elapsed().into()
    }

    pub fn time(&self) -> String {
        time(self.seconds)
    }

    pub fn rate(&self, bytes: u64) -> String {
        format!("{:.2} GB/s", bytes as f64 / self.seconds / 1e9)
    }
}

impl From<Duration> for Cost {
    fn from(elapsed: Duration) -> Self {
        Self { seconds: elapsed.as_secs_f64(), ..Self::default() }
    }
}

/// Measures a part of this process's own work, on all its threads.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    start: Instant,
    cpu: f64,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { start: Instant::now(), cpu: own_cpu_seconds() }
    }

    pub fn read(self) -> Cost {
        Cost { cpu: own_cpu_seconds() - self.cpu, ..Cost::since(self.start) }
    }
}

fn own_cpu_seconds() -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| seconds.abs() >= scale).unwrap_or((1e-9, "ns"));
    let value = seconds / scale;
    format!("{value:.*} {unit}", if value.abs() < 10.0 { 2 } else { usize::from(value.abs() < 100.0) })
}

/// Runs `command` to its end, which must be with exit code `code`.
pub fn process(command: &mut Command, code: i32) -> Result<Cost> {
    // A child's peak starts from its parent's, so bring ours down to what we hold now.
    #[cfg(target_env = "gnu")]
    // SAFETY: it gives back only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    std::fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    let child = command.stdout(Stdio::null()).spawn()?.id() as i32;
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and the pointers are to locals.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child, &mut status, 0, &mut usage);
        usage
    };
    if !libc::WIFEXITED(status) || libc::WEXITSTATUS(status) != code {
        return Err(format!("{command:?} did not exit with {code}").into());
    }
    let cpu = [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum();
    Ok(Cost { cpu, megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6, ..Cost::since(start) })
}
