//! The files that people type: a scene, steering or comparison rules.
//! A scene is only checked: no kernel is built and no task runs.
#![no_main]

use argtape::sim::Scene;
use argtape_fuzz::{put, scratch};

libfuzzer_sys::fuzz_target!(init: { put("scale.c", b""); }, |input: &[u8]| {
    let Ok(text) = argtape_model::text::decode(input) else { return };
    let name = if text.trim_start().starts_with('{') { "scene.json" } else { "scene.toml" };
    if let Ok(scene) = Scene::parse(&text, scratch().join(name)) {
        scene.task_count();
    }
    let _ = argtape::steer::Rules::parse(&text, name);
    let _ = argtape::numeric::Rules::from_toml(&text);
});
