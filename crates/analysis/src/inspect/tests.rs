use argtape_abi::{DType, Role, Scalar, Slot, Stage, TaskId};
use argtape_model::{
    Capture, Cause, Digest, Filter, Fingerprint, MemorySource, Payload, Precision, Progress, Record, Run,
    Stored, Task, Tensor, Value, View,
};
use argtape_numeric::Array;
use serde_json::json;

use super::*;

fn capture_of(value: impl FnOnce(&mut MemorySource) -> Value) -> Capture {
    let mut source = MemorySource::new("test");
    let record = Record::new(TaskId(1), Slot::default(), Stage::Before, Role::Input, value(&mut source));
    source.push(Task::new(TaskId(1)), vec![record]);
    Run::new(source).into()
}

fn tensor(dtype: DType, shape: &[u32], values: impl IntoIterator<Item = f64>) -> Capture {
    let lens: Vec<u64> = shape.iter().map(|&len| len.into()).collect();
    let array = Array::from_f64(dtype, &lens, values).unwrap();
    capture_of(|source| {
        Tensor::new(View::contiguous(dtype, shape).unwrap(), source.store(array.bytes())).into()
    })
}

fn counting(dtype: DType, shape: &[u32]) -> Capture {
    tensor(dtype, shape, (0..shape.iter().product::<u32>()).map(f64::from))
}

fn try_show(capture: &Capture, slice: &str) -> argtape_model::Result<Shown> {
    let options = ShowOptions { slice: slice.parse().unwrap(), ..ShowOptions::default() };
    show(capture, &Filter::default(), &options, &Progress::default())
}

fn record(capture: &Capture, slice: &str) -> serde_json::Value {
    json!(try_show(capture, slice).unwrap())["records"][0].take()
}

/// The lines of the text from the array's first bracket to its last.
fn printed(capture: &Capture) -> String {
    let text = try_show(capture, "").unwrap().to_string();
    text[text.find("\n[").unwrap() + 1..=text.rfind(']').unwrap()].into()
}

#[test]
fn values_print_as_numpy_prints_them() {
    let row = |dtype, values: &[f64]| printed(&tensor(dtype, &[values.len() as u32], values.to_vec()));
    assert_eq!(row(DType::Float32, &[0.1, -2.0, f64::NAN, 12.25]), "[ 0.1  -2.     nan 12.25]");
    assert_eq!(row(DType::Float64, &[1e-5, -250.0, f64::NEG_INFINITY]), "[ 1.0e-05 -2.5e+02     -inf]");
    assert_eq!(row(DType::Float16, &[0.1, 1.0 / 3.0]), "[0.1    0.3333]");
    assert_eq!(row(DType::Bool, &[1.0, 0.0]), "[ True False]");
    assert_eq!(
        printed(&counting(DType::Int8, &[2, 2, 3])),
        "[[[ 0  1  2]\n  [ 3  4  5]]\n\n [[ 6  7  8]\n  [ 9 10 11]]]"
    );
    assert_eq!(printed(&counting(DType::Int32, &[1001])), "[   0    1    2 ...  998  999 1000]");
    assert_eq!(printed(&counting(DType::Int32, &[30])).lines().last(), Some(" 24 25 26 27 28 29]"));
}

#[test]
fn slices_pick_what_numpy_picks_and_the_statistics_follow() {
    let capture = counting(DType::Int16, &[2, 3, 4]);
    for (slice, values, mean) in [
        ("1, -1", json!([20, 21, 22, 23]), json!(21.5)),
        ("[..., ::-3]", json!([[[3, 0], [7, 4], [11, 8]], [[15, 12], [19, 16], [23, 20]]]), json!(11.5)),
        (":, 1:99, 2", json!([[6, 10], [18, 22]]), json!(14.0)),
        ("-1,-9:1,::-1", json!([[15, 14, 13, 12]]), json!(13.5)),
        ("0,1,2", json!(6), json!(6.0)),
        ("5:", json!([]), json!(null)),
    ] {
        let record = record(&capture, slice);
        assert_eq!((&record["values"], &record["mean"]), (&values, &mean), "{slice}");
    }
    assert!(try_show(&capture, "2").unwrap_err().to_string().contains("out of range on axis 0"));
    assert!(try_show(&capture, "0,0,0,0").unwrap_err().to_string().contains("too many indices"));
    assert!(["::0", "a", "1,,2", "...,...", "1:2:3:4"].iter().all(|text| text.parse::<Slice>().is_err()));
}

#[test]
fn a_slice_can_split_a_byte_of_fp4_and_cross_pieces() {
    let packed = record(&tensor(DType::Fp4E2M1, &[2], [0.5, -6.0, 1.5, 3.0]), "1:");
    assert_eq!((&packed["values"], &packed["mean"]), (&json!([-6.0, 1.5, 3.0]), &json!(-0.5)));
    let wide = record(&counting(DType::Float64, &[140_000]), "131071:131073");
    assert_eq!((&wide["values"], &wide["count"]), (&json!([131_071.0, 131_072.0]), &json!(2)));
}

#[test]
fn a_histogram_has_numpys_bins_and_whole_ones_for_integers() {
    let floats = record(&tensor(DType::Float32, &[5], [0.0, 1.0, 9.5, 10.0, f64::NAN]), "");
    assert_eq!(floats["histogram"]["counts"], json!([1, 1, 0, 0, 0, 0, 0, 0, 0, 2]));
    let integers = record(&tensor(DType::Int8, &[4], [-1.0, 1.0, 1.0, 2.0]), "");
    assert_eq!(integers["histogram"], json!({"edges": [-1, 0, 1, 2, 3], "counts": [1, 0, 2, 1]}));
    let widest = record(&tensor(DType::Float64, &[2], [f64::MIN, f64::MAX]), "");
    assert_eq!((&widest["histogram"]["counts"][9], &widest["mean"]), (&json!(1), &json!(0.0)));
}

#[test]
fn what_was_not_captured_is_said_and_never_shown_as_zero() {
    let with = |payload: Payload| {
        capture_of(|source| {
            source.store(&[7, 9]);
            Tensor::new(View::contiguous(DType::Uint8, &[4]).unwrap(), payload).into()
        })
    };
    let truncated = with(Payload::Truncated(Stored::at(0, 2), Cause::NoSpace));
    assert_eq!(printed(&truncated), "[7 9 ? ?]");
    assert_eq!((&record(&truncated, "")["min"], &record(&truncated, "")["count"]), (&json!(7), &json!(2)));

    let print =
        record(&with(Payload::Fingerprint(Fingerprint::new(Digest::of(&[]), Some((1.0, 5.0)), 0, 0))), "");
    assert_eq!((&print["max"], &print["mean"], &print["values"]), (&json!(5), &json!(null), &json!(null)));

    for (payload, state) in [(Payload::None, "none"), (Payload::Full(Stored::at(1, 4)), "damaged")] {
        let record = record(&with(payload), "");
        assert_eq!(
            (&record["payload"], &record["nan"], &record["values"]),
            (&json!(state), &json!(null), &json!(null))
        );
        assert_eq!(record["notes"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_scalar_is_exact_or_said_to_be_rounded() {
    let exact = record(&capture_of(|_| Scalar::from(u64::MAX).into()), "");
    assert_eq!(
        (&exact["value"], &exact["max"], &exact["rounded"]),
        (&json!(u64::MAX), &json!(u64::MAX), &json!(null))
    );
    let rounded = capture_of(|_| Value::Scalar(0.1f32.into(), Precision::SixDigits));
    assert_eq!(record(&rounded, "")["value"], 0.1);
    assert!(try_show(&rounded, "").unwrap().to_string().contains("float32 = 0.1\n  rounded: "));
}
