//! A language model's decode: each step writes one entry of a cache, and reads all the entries so far.

use std::hint::black_box;
use std::time::Instant;

use argtape_model::Digest;

use crate::Result;
use crate::measure::{Cost, medians};
use crate::workspace::Workspace;

/// The values of one entry.
const WIDTH: u64 = 32;
/// The entries of one page.
const PAGE: u64 = 20;
/// Records the bytes of the state and of each new entry, and not those of the cache that is read.
const WITHOUT_CACHE: &str = "--dump-args 3 --dump-args-payload-slot 1";

#[derive(Clone, Copy)]
enum Layout {
    Rows,
    Columns,
    /// Pages are taken from a pool in no order, and a reader is given the whole pool.
    Pages,
}

impl Layout {
    const ALL: [(&str, Self); 3] =
        [("by rows", Self::Rows), ("by columns", Self::Columns), ("in pages", Self::Pages)];

    /// The keys of the view that a step writes, and of the one that it reads.
    fn views(self, step: u64, steps: u64) -> [String; 2] {
        let row = |row: u64| format!(r#""offset": {}, "shape": [{WIDTH}]"#, row * WIDTH);
        match self {
            Self::Rows => [row(step), format!(r#""shape": [{}, {WIDTH}]"#, step + 1)],
            Self::Columns => [
                format!(r#""offset": {step}, "shape": [{WIDTH}], "strides": [{steps}]"#),
                format!(r#""shape": [{WIDTH}, {}], "strides": [{steps}, 1]"#, step + 1),
            ],
            Self::Pages => {
                let pages = steps / PAGE;
                // A prime, so each page is taken once.
                let page = step / PAGE * 7919 % pages;
                [row(page * PAGE + step % PAGE), format!(r#""shape": [{pages}, {PAGE}, {WIDTH}]"#)]
            }
        }
    }

    /// The entries that a step's read describes.
    fn entries_read(self, step: u64, steps: u64) -> u64 {
        if matches!(self, Self::Pages) { steps } else { step + 1 }
    }

    fn scene(self, steps: u64) -> String {
        let step = |step| {
            let [written, read] = self.views(step, steps);
            format!(
                r#"{{"kernel": 0, "args": [{{"in": "state"}}, {{"out": "cache", {written}}}]}},
{{"kernel": 1, "args": [{{"in": "cache", {read}}}, {{"inout": "state"}}, {{"scalar": {step}}}]}}"#
            )
        };
        format!(
            r#"{{"kernel": [{{"id": 0, "source": "put.c"}}, {{"id": 1, "source": "attend.c"}}],
"buffer": [{{"name": "state", "dtype": "float32", "shape": [{WIDTH}], "seed": 1}},
           {{"name": "cache", "dtype": "float32", "shape": [{}]}}],
"task": [{}]}}"#,
            steps * WIDTH,
            (0..steps).map(step).collect::<Vec<_>>().join(",\n")
        )
    }
}

pub fn decode(workspace: &Workspace) -> Result {
    for (name, layout) in Layout::ALL {
        growth(workspace, name, layout)?;
        every_payload(workspace, name, layout)?;
    }
    Ok(())
}

fn growth(workspace: &Workspace, name: &str, layout: Layout) -> Result {
    const STEPS: [u64; 3] = [600, 6_000, 60_000];
    let scenes = STEPS.map(|steps| layout.scene(steps));
    let record = |side: usize, tape| workspace.record(&scenes[side], &format!("{tape}{side}"), WITHOUT_CACHE);
    // The first run also compiles the kernels.
    (0..STEPS.len()).try_for_each(|side| record(side, "b").map(drop))?;
    let run: [Cost; 3] = medians(3, |side| record(side, "a"))?;
    let diff: [Cost; 3] = medians(3, |side| workspace.argtape(&format!("diff a{side} b{side}"), 0))?;
    let check: [Cost; 3] = medians(3, |side| workspace.argtape(&format!("check a{side}"), 0))?;
    let size = |side| workspace.path(&format!("a{side}")).metadata().map(|file| file.len() as f64 / 1e6);

    for (full, steps) in [(1, "6,000 steps against 600"), (2, "60,000 steps against 6,000")] {
        let tenth = full - 1;
        let figures = |side: usize| {
            let times = [run, diff, check].map(|costs| costs[side].time()).join(", ");
            size(side).map(|size| format!("{times}; {size:.2} MB"))
        };
        let times = [run, diff, check].map(|costs| costs[full].seconds / costs[tenth].seconds);
        let bytes = size(full)? / size(tenth)?;
        workspace.row(
            format!("Decode {name}, {steps}, the cache not captured: `run`, `diff`, `check`; the tape"),
            figures(full)?,
            figures(tenth)?,
            format!("{}; {bytes:.1}×", times.map(|ratio| format!("{ratio:.1}×")).join(", ")),
            "≤ 12×",
            times.into_iter().chain([bytes]).all(|ratio| ratio <= 12.0),
        );
    }
    let work = format!("Decode {name}, 12,000 tasks: memory of `run`, `diff`, `check`");
    workspace.memory(work, &[run[1], diff[1], check[1]], 100.0);
    Ok(())
}

fn every_payload(workspace: &Workspace, name: &str, layout: Layout) -> Result {
    const STEPS: u64 = 8_000;
    const ENTRY_BYTES: usize = 4 * WIDTH as usize;
    workspace.record(&layout.scene(STEPS), "full", "")?;
    let bytes: Vec<u8> = (0..STEPS as usize * ENTRY_BYTES).map(|at| (at % 251) as u8).collect();
    let hash = || {
        let start = Instant::now();
        for step in 0..STEPS {
            // The state three times, the new entry and the cache.
            for entries in [1, 1, 1, 1, layout.entries_read(step, STEPS) as usize] {
                black_box(Digest::of(black_box(&bytes[..entries * ENTRY_BYTES])));
            }
        }
        Cost::since(start)
    };
    let [check, hash] =
        medians(5, |side| if side == 0 { workspace.argtape("check full", 0) } else { Ok(hash()) })?;
    let work = format!("Decode {name}, 8,000 steps with every payload: CPU time of `check`");
    let cpu = Cost { seconds: check.cpu, ..check };
    workspace.at_most(work, cpu, hash, "to hash what its records describe", 2.0);
    Ok(())
}
