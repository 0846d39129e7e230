//! The strided walk against an element-by-element model.

use std::collections::BTreeSet;

use argtape_abi::{DType, DeviceAddr, TensorDescriptor, View, ViewError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The buffer offset of every payload byte, by nested loops.
fn model(view: &View) -> Vec<u64> {
    let mut elements = vec![view.start_offset()];
    for (&len, &stride) in view.shape().iter().zip(view.strides()) {
        let steps = |base: u64| (0..u64::from(len)).map(move |i| base + i * u64::from(stride));
        elements = elements.into_iter().flat_map(steps).collect();
    }
    let size = view.dtype().size() as u64;
    elements.into_iter().flat_map(|element| element * size..(element + 1) * size).collect()
}

fn views() -> impl Strategy<Value = View> {
    let dims = prop::collection::vec((0u32..5, 0u32..13), 0..=5);
    (prop::sample::select(DType::ALL), dims, 0u64..9).prop_map(|(dtype, dims, start)| {
        let (shape, strides): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
        View::new(dtype, &shape, &strides, start).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1024, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_part_of_a_payload_is_walked_in_logical_order(view in views(), from in 0usize..200, len in 0usize..400) {
        let expected: Vec<u64> = model(&view).into_iter().skip(from).take(len).collect();
        prop_assert_eq!(view.runs_of(from as u64, len as u64).flatten().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_descriptor_has_a_dense_span_when_its_bytes_follow_each_other(view in views()) {
        let bytes = model(&view);
        let span = TensorDescriptor::new(DeviceAddr(0), 0, &view).dense_span();
        let follow = bytes.windows(2).all(|pair| pair[1] == pair[0] + 1);
        prop_assert_eq!(span.map(Vec::from_iter).unwrap_or_default(), if follow { bytes } else { Vec::new() });
    }

    #[test]
    fn a_footprint_covers_the_same_bytes(view in views()) {
        let covered: BTreeSet<u64> = view.footprint().runs().flatten().collect();
        prop_assert_eq!(covered, model(&view).into_iter().collect::<BTreeSet<_>>());
    }
}

#[test]
fn a_transposed_matrix_has_a_footprint_of_one_run() {
    let view = View::new(DType::Float32, &[300, 200], &[1, 300], 5).unwrap();
    assert_eq!(view.footprint().runs().map(|run| (run.start, run.end)).collect::<Vec<_>>(), [(20, 240_020)]);
}

#[test]
fn a_shape_whose_product_overflows_is_refused() {
    assert_eq!(View::new(DType::Int8, &[u32::MAX; 5], &[0; 5], 0), Err(ViewError::Overflow));
    assert_eq!(View::new(DType::Int8, &[1], &[1], u64::MAX), Err(ViewError::Overflow));
}

#[test]
fn a_copy_past_the_buffer_is_refused() {
    let view = View::new(DType::Uint8, &[2, 2], &[4, 1], 1).unwrap();
    assert_eq!(view.gather(&[0; 6], 0, &mut [0; 4]), Err(ViewError::OutOfBounds));
    let mut buffer = [9; 7];
    view.scatter(&[1, 2, 3, 4], 0, &mut buffer).unwrap();
    assert_eq!(buffer, [9, 1, 2, 9, 9, 3, 4]);
}
