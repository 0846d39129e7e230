//! The Rust of the docs, word for word, with what it takes to run it.

use std::fs;

use argtape::numeric::Array;
use argtape::replay::{Inputs, Kernels, Options, Outputs, replay, verify};
use argtape::sim::{self, Arg, CoreKind, RunConfig};
use argtape::{Capture, DType, Progress};
use argtape_tests::{Sandbox, sandbox};

use super::pages::{entries, pages, root};

#[test]
fn every_rust_block_is_part_of_this_file_or_of_an_example() {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let files = entries("crates/argtape/examples").into_iter().chain([root().join(file!())]);
    let sources = Vec::from_iter(files.map(|file| bare(&fs::read_to_string(file).unwrap())));
    for page in pages() {
        for block in page.blocks().filter(|block| block.language == "rust") {
            let found = sources.iter().any(|source| source.contains(&bare(block.text)));
            assert!(found, "{}:\n{}", page.name, block.text);
        }
    }
}

#[test]
fn the_example_that_records_and_replays_has_under_thirty_lines() {
    let example = fs::read_to_string(root().join("crates/argtape/examples/record_and_replay.rs")).unwrap();
    assert!(example.lines().count() < 30);
}

/// Records `y = 2 x` on `len` floats, by the closure of the page on kernels.
fn doubled(sandbox: &Sandbox, len: u32) -> argtape::Result<(Capture, Kernels)> {
    use argtape::kernel::Kernel;

    let scale = Kernel::from_fn(|args| {
        let x = args.tensor::<f32>(0);
        let y = args.tensor::<f32>(1);
        y.write(x.iter().map(|value| value * args.scalar::<f32>(2)));
    });

    let tape = sandbox.path(format!("{len}.tape"));
    let mut simulator = sim::simulator(RunConfig::recording(&tape))?;
    simulator.add_kernel(0, "scale", CoreKind::Aiv, scale.clone())?;
    simulator.run(|run| {
        let x = run.upload("x", &Array::from_f64(DType::Float32, &[len.into()], (0..len).map(f64::from))?)?;
        let y = run.zeros("y", DType::Float32, &[len])?;
        run.submit(&[0], &Arg::new().input(&x).output(&y).scalar(2f32))
    })?;
    Ok((argtape::open(tape)?, Kernels::new().with("scale", scale)))
}

#[test]
fn the_reference_in_the_rust_guide_passes_the_closure_on_the_page_on_kernels() -> argtape::Result<()> {
    let sandbox = sandbox!();
    let (capture, _) = doubled(&sandbox, 4)?;

    let mut double = |inputs: &Inputs<'_>| -> Outputs {
        let x = inputs.tensor(0).ok_or("slot 0 is no input")?;
        let y = Array::from_f64(x.dtype(), x.shape(), x.values().map(|x| 2.0 * x.to_f64()));
        Ok(vec![(1, y.map_err(|error| error.to_string())?)])
    };
    println!("{}", verify(&capture, &mut double, &Options::default(), &Progress::default())?);

    verify(&capture, &mut double, &Options::default(), &Progress::default())?.assert_passed();
    Ok(())
}

#[test]
fn the_hooks_in_the_rust_guide_refuse_only_a_large_tensor() -> argtape::Result<()> {
    use argtape::steer::{Hooks, Outcome, Point};

    let hooks = Hooks::new().on_request(Point::Placement, |_site, request| request.offset = 4).on_outcome(
        Point::Placement,
        |_site, request, outcome| {
            if request.bytes > 1 << 20 {
                *outcome = Outcome::Refused;
            }
        },
    );
    let mut options = argtape::replay::Options::default();
    options.steer = Some(std::sync::Arc::new(hooks));

    let sandbox = sandbox!();
    for (len, verdict) in [(4, "exact"), ((1 << 18) + 1, "not-replayable")] {
        let (capture, kernels) = doubled(&sandbox, len)?;
        let report = replay(&capture, &kernels, &options, &Progress::default())?;
        assert_eq!(serde_json::to_value(report).unwrap()["tasks"][0]["verdict"], verdict);
    }
    Ok(())
}

/// It needs the reader's own files. A test inside a block is compiled, and never run.
#[allow(dead_code, unnameable_test_items)]
const _: () = {
    use argtape::kernel::Kernel;

    #[test]
    fn softmax_handles_a_short_block() -> argtape::Result<()> {
        let capture = argtape::open("tests/one.tape")?;
        let kernels = Kernels::new().with("softmax", Kernel::open("kernels/softmax.c")?);
        replay(&capture, &kernels, &Options::default(), &Progress::default())?.assert_passed();
        Ok(())
    }
};
