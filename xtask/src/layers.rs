//! `cargo xtask layers`: dependencies point downward only, between crates and between the files of each.

use serde_json::Value;

use crate::{circles, shell};

/// Each crate, and the crates that it uses. It may also name anything that those use.
const LAYERS: &[(&str, &[&str])] = &[
    ("abi", &[]),
    ("aicpu", &["abi"]),
    ("spelling", &[]),
    ("numeric", &["abi", "spelling"]),
    ("model", &["abi"]),
    ("format", &["model"]),
    ("host", &["format", "numeric"]),
    ("interop", &["flow", "format"]),
    ("flow", &["model", "numeric"]),
    ("render", &["model", "numeric"]),
    ("analysis", &["flow", "render"]),
    ("steps", &["flow", "interop", "render"]),
    ("kernel", &["abi"]),
    ("steer", &["abi", "spelling"]),
    ("sim", &["aicpu", "host", "interop", "kernel", "steer"]),
    ("sim-a2a3", &["sim"]),
    ("sim-a5", &["sim"]),
    ("replay", &["analysis", "interop", "kernel"]),
    ("debug", &["analysis", "replay", "steps"]),
    ("capi-device", &["aicpu"]),
    ("capi-host", &["host"]),
    ("argtape", &["sim-a2a3", "sim-a5", "debug"]),
    ("python", &["argtape"]),
];

fn layer(package: &str) -> Option<&str> {
    package.strip_prefix("argtape-").or((package == "argtape").then_some(package))
}

fn may_use(user: &str, used: &str) -> bool {
    let direct = LAYERS.iter().find(|(name, _)| *name == user).map_or(&[][..], |(_, uses)| uses);
    direct.iter().any(|&below| below == used || may_use(below, used))
}

fn violations(metadata: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let Some(user) =
            package["name"].as_str().and_then(layer).filter(|name| !["bench", "tests"].contains(name))
        else {
            continue;
        };
        if !LAYERS.iter().any(|(name, _)| *name == user) {
            found.push(format!("{user} is in no layer"));
        }
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        let used = dependencies
            .filter(|used| used["kind"] != "dev")
            .filter_map(|used| layer(used["name"].as_str()?));
        found.extend(
            used.filter(|used| !may_use(user, used)).map(|used| format!("{user} may not use {used}")),
        );
    }
    found
}

pub fn run(_args: &[String]) -> crate::Result {
    let mut found = violations(&shell::metadata()?);
    for (layer, _) in LAYERS {
        found.extend(circles::find(&shell::root().join("crates").join(layer).join("src"))?);
    }
    if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
}

#[test]
fn an_upward_or_sideways_dependency_is_named() {
    let package =
        |name: &str, used: &str| serde_json::json!({"name": name, "dependencies": [{"name": used}]});
    let metadata = serde_json::json!({"packages": [
        package("argtape-host", "argtape-abi"),
        package("argtape-format", "argtape-host"),
        package("argtape-replay", "argtape-sim"),
    ]});
    assert_eq!(violations(&metadata), ["format may not use host", "replay may not use sim"]);
}
