//! The collectives under `examples/ranks`.

use std::fs;
use std::path::Path;

use super::*;

fn example(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/ranks").join(file)).unwrap()
}

/// Runs an example without the line that makes the call `removed`. Returns whether every rank's
/// result is right, and the findings.
fn run(name: &str, ranks: u32, removed: Option<&str>) -> (bool, Vec<Value>) {
    let dir = sandbox!();
    let source = example(&format!("{name}.c"));
    let kept: Vec<&str> =
        source.lines().filter(|line| removed.is_none_or(|call| !line.contains(call))).collect();
    assert_eq!(source.lines().count() - kept.len(), usize::from(removed.is_some()));
    dir.write(&format!("{name}.c"), kept.join("\n"));
    dir.write("scene.toml", example(&format!("{name}.toml")));
    dir.run(&format!("run scene.toml --ranks {ranks} -o job --save saved"), 0);

    let floats =
        |rank, buffer| saved(&dir, rank, buffer).into_iter().map(f32::from_le_bytes).collect::<Vec<_>>();
    let (input, output) = if name == "all_reduce" { ("x", "sum") } else { ("shard", "all") };
    let inputs: Vec<Vec<f32>> = (0..ranks).map(|rank| floats(rank, input)).collect();
    assert_ne!(inputs[0], inputs[1]);
    let expected: Vec<f32> = match name {
        "all_reduce" => (0..inputs[0].len()).map(|i| inputs.iter().map(|x| x[i]).sum()).collect(),
        _ => inputs.concat(),
    };
    let right = (0..ranks).map(|rank| floats(rank, output)).all(|result| {
        result.len() == expected.len()
            && result.iter().zip(&expected).all(|(got, want)| (got - want).abs() < 1e-5)
    });
    (right, findings(&dir, "job", removed.is_some().into()))
}

#[test]
fn both_are_right_and_clean_on_two_four_and_eight_ranks() {
    for (name, ranks) in
        ["all_reduce", "all_gather"].into_iter().flat_map(|name| [2, 4, 8].map(|n| (name, n)))
    {
        assert_eq!(run(name, ranks, None), (true, Vec::new()), "{name} on {ranks}");
    }
}

#[test]
fn without_any_one_fence_or_invalidation_the_data_is_wrong_and_check_names_the_call() {
    let cases = [
        ("all_reduce", "argtape_fence(", "signal-before-data", "fence"),
        ("all_gather", "argtape_fence(", "signal-before-data", "fence"),
        ("all_gather", "argtape_cacheinvalid(", "signal-before-data", "cacheinvalid"),
        ("all_gather", "argtape_cacheinvalid_all(", "stale-read", "cacheinvalid"),
    ];
    for ((name, call, kind, missing), ranks) in
        cases.into_iter().flat_map(|case| [2, 4, 8].map(|n| (case, n)))
    {
        let (right, found) = run(name, ranks, Some(call));
        assert!(!right, "{name} without {call} on {ranks}");
        let expected: Vec<Value> = (0..ranks).map(|rank| json!([kind, rank, missing])).collect();
        let found: Vec<Value> =
            found.iter().map(|it| json!([it["kind"], it["rank"], it["missing"]])).collect();
        assert_eq!(found, expected, "{name} without {call} on {ranks}");
    }
}
