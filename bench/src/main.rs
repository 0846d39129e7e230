//! The benchmarks behind `docs/performance.md`. Run them with `cargo xtask bench [GROUP...]`.
//!
//! Every figure is a median, measured beside its reference with the two sides alternating.

mod decode;
mod device;
mod layer;
mod measure;
mod reading;
mod recording;
mod scaling;
mod simulated;
mod steps;
mod workspace;

use argtape::sim::Platform;

use crate::workspace::Workspace;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
type Group = fn(&Workspace) -> Result;

/// These do not depend on the platform.
const ONCE: &[(&str, Group)] = &[
    ("hook", device::hook),
    ("device", device::cost),
    ("fingerprint", device::fingerprints),
    ("steps", steps::search),
    ("decode", decode::decode),
    ("tasks", reading::many_tasks),
];

const ON_EACH_PLATFORM: &[(&str, Group)] = &[
    ("small", recording::small_tasks),
    ("disk", recording::payload_to_disk),
    ("strided", recording::strided),
    ("shared", recording::shared_weight),
    ("layer", layer::costs),
    ("idle", recording::idle),
    ("million", reading::million_records),
    ("large", reading::large_captures),
    ("replay", reading::replay),
    ("scaling", scaling::tasks),
];

fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let (argtape, python) =
        args.next().zip(args.next()).ok_or("usage: argtape-bench ARGTAPE PYTHON [GROUP...]")?;
    let chosen: Vec<String> = args.collect();
    let names: Vec<&str> = ONCE.iter().chain(ON_EACH_PLATFORM).map(|&(name, _)| name).collect();
    if let Some(unknown) = chosen.iter().find(|given| !names.contains(&given.as_str())) {
        return Err(format!("no group is named {unknown}; there are {}", names.join(", ")).into());
    }
    let is_chosen =
        |(name, _): &&(&str, Group)| chosen.is_empty() || chosen.iter().any(|given| given == name);

    println!("| Work | Platform | argtape | Reference | Result | Target | Met |");
    println!("|---|---|---|---|---|---|---|");
    for (_, group) in ONCE.iter().filter(is_chosen) {
        group(&Workspace::new(&argtape, &python, None)?)?;
    }
    for (_, group) in ON_EACH_PLATFORM.iter().filter(is_chosen) {
        for platform in [Platform::A2a3, Platform::A5] {
            group(&Workspace::new(&argtape, &python, Some(platform))?)?;
        }
    }
    Ok(())
}
