//! `diff` of two configurations.

use argtape::DType;
use argtape::numeric::Array;
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

use super::model::{BF16, FP32, Fault, Model};
use super::writer::{Mode, Writer};

/// The only finding.
fn only_finding(sandbox: &Sandbox, a: Model, b: Model) -> Value {
    a.write(sandbox, "a");
    b.write(sandbox, "b");
    let diff = sandbox.json("diff a b", 1);
    assert_eq!((diff["findings"].as_array().unwrap().len(), &diff["suspects"]), (1, &json!([])), "{diff:#}");
    diff["findings"][0].clone()
}

#[test]
fn two_dtypes_are_equal_but_for_rounding_whatever_their_casts_and_counts() {
    let sandbox = sandbox!();
    BF16.write(&sandbox, "a");
    FP32.write(&sandbox, "b");
    assert!(sandbox.run("diff a b", 0).stdout.starts_with("Equal but for rounding: compared 8 tasks"));
    sandbox.run("diff b a", 0);
    sandbox.run("diff a b --rtol 1e-6", 1);
}

#[test]
fn each_fault_is_named_with_its_module_and_line_against_either_dtype() {
    for (fault, kind, label, slot, module, line) in [
        (Fault::Nan, "kernel", "Functional.linear.1.forward", 3, "attn.qk", 11),
        (Fault::MaskSlice, "argument", "Tensor.__add__.0.forward", 1, "attn", 14),
        (Fault::SoftmaxScale, "kernel", "Functional.softmax.0.forward", 2, "attn", 15),
        (Fault::ProductTail, "kernel", "Functional.linear.2.forward", 3, "attn.out", 16),
    ] {
        for good in [BF16, FP32] {
            let found = only_finding(&sandbox!(), Model { fault, ..BF16 }, good);
            let named = ["kind", "label", "slot", "module", "source"].map(|key| found[key].clone());
            let source = json!({"file": "net.py", "line": line});
            assert_eq!(named, [kind.into(), label.into(), slot.into(), module.into(), source], "{fault:?}");
        }
    }
}

#[test]
fn another_constant_is_named_although_its_effect_is_small() {
    let found = only_finding(&sandbox!(), Model { fault: Fault::Constant, ..BF16 }, BF16);
    assert!(
        found["message"].as_str().unwrap().ends_with("its argument args[1] is 1.501 in A, 1.5 in B"),
        "{found}"
    );
}

#[test]
fn at_level_0_the_innermost_module_is_named() {
    let good = Model { is_level_0: true, ..BF16 };
    for (fault, module) in [(Fault::SoftmaxScale, "attn"), (Fault::ProductTail, "attn.out")] {
        let found = only_finding(&sandbox!(), Model { fault, ..good }, good);
        assert_eq!((&found["kind"], &found["module"]), (&"kernel".into(), &module.into()));
    }
}

#[test]
fn checksums_name_the_operator_against_checksums_or_tensors() {
    for mode in [Mode::Md5, Mode::Xor] {
        for good in [BF16, Model { mode, ..BF16 }] {
            let sandbox = sandbox!();
            let found = only_finding(&sandbox, Model { mode, fault: Fault::SoftmaxScale, ..BF16 }, good);
            assert_eq!(found["kernel"], "Functional.softmax");
            Model { mode, ..BF16 }.write(&sandbox, "same");
            sandbox.run("diff b same", 0);
        }
    }
}

#[test]
fn statistics_can_show_a_fault_and_never_earn_a_pass() {
    let sandbox = sandbox!();
    let good = Model { mode: Mode::Statistics, ..FP32 };
    let found = only_finding(&sandbox, Model { mode: Mode::Statistics, fault: Fault::Nan, ..BF16 }, good);
    assert_eq!(found["label"], "Functional.linear.1.forward");
    Model { mode: Mode::Statistics, ..BF16 }.write(&sandbox, "healthy");
    assert!(sandbox.run("diff healthy b", 3).stdout.contains("by statistics alone"));
}

#[test]
fn dumps_of_two_levels_are_compared_in_what_both_record() {
    let sandbox = sandbox!();
    let modules = Model { is_level_0: true, ..FP32 };
    let found = only_finding(
        &sandbox,
        Model { fault: Fault::SoftmaxScale, ..BF16 },
        Model { is_level_0: true, ..BF16 },
    );
    assert_eq!(found["label"], "Module.attn.Attention.forward.0");
    BF16.write(&sandbox, "mix");
    modules.write(&sandbox, "modules");
    assert!(sandbox.run("diff mix modules", 0).stdout.contains("only A records calls of operators"));
}

#[test]
fn rules_and_filters_name_an_operator_or_one_call() {
    let sandbox = sandbox!();
    Model { fault: Fault::ProductTail, ..BF16 }.write(&sandbox, "a");
    BF16.write(&sandbox, "b");
    sandbox.run("diff a b --func Functional.linear.1.forward", 0);
    sandbox.run("diff a b --func Functional.linear.2.forward", 1);
    sandbox.run("diff a b --ignore linear:3 --ignore Attention:1 --ignore Module.Linear:1", 0);
    sandbox.run("diff a b --ignore softmax:2", 1);
    assert!(sandbox.run("diff a b --ignore gelu:1", 2).stderr.contains("Functional.softmax"));
}

#[test]
fn a_fault_on_one_rank_is_not_blamed_on_the_collective_that_spreads_it() {
    let sandbox = sandbox!();
    let filled = |value: f64| Array::from_f64(DType::Float32, &[4], [value; 4]).unwrap();
    for (run, halves) in [("bad", [2.0, 7.0]), ("good", [2.0, 3.0])] {
        for (rank, half) in halves.into_iter().enumerate() {
            let mut dump = Writer::new(&sandbox, &format!("{run}/step0/rank{rank}"), Mode::Tensor);
            for (name, input, output) in [
                ("NPU.custom.0.forward", 1.0, half),
                ("Distributed.all_reduce.0.forward", half, halves[0] + halves[1]),
            ] {
                let entry = json!({"input_args": [dump.tensor(&filled(input))], "output": [dump.tensor(&filled(output))]});
                dump.entry(name, None, 1, entry);
            }
            dump.finish();
        }
    }
    let causes = sandbox.json("diff bad good", 1)["causes"].clone();
    assert_eq!((causes.as_array().unwrap().len(), &causes[0]["rank"]), (1, &1.into()));
    assert_eq!(causes[0]["kernel"], "NPU.custom");
}
