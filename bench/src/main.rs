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
    let names = || ONCE.iter().chain(ON_EACH_PLATFORM).map(|&(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|&given| names().all(|name| name != given)) {
        return Err(format!(
            "no group is named {unknown}; there are {}",
            names().collect::<Vec<_>>().join(", ")
        )
        .into());
    }
    println!(
        "| Work | Platform | argtape | Reference | Result | Target | Met |\n|---|---|---|---|---|---|---|"
    );
    for (groups, platforms) in
        [(ONCE, &[None][..]), (ON_EACH_PLATFORM, &[Some(Platform::A2a3), Some(Platform::A5)])]
    {
        for (_, group) in
            groups.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|given| given == name))
        {
            for &platform in platforms {
                group(&Workspace::new(&argtape, &python, platform)?)?;
            }
        }
    }
    Ok(())
}
