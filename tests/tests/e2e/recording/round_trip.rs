//! Any workload comes back from its tape exactly, on both platforms, through the smallest rings.

use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{self, Arg, CoreKind, Platform, RunConfig};
use argtape::{DType, Role, Scalar, Stage, TaskId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ELEMENTS: u32 = 2000;

#[derive(Debug, Clone)]
struct Argument {
    buffer: usize,
    role: Role,
    offset: u64,
    /// Each dimension's length and stride.
    dims: Vec<(u32, u32)>,
}

impl Argument {
    /// Its elements' positions in its buffer, by nested loops.
    fn elements(&self) -> Vec<usize> {
        let widen = |starts: Vec<usize>, &(len, stride): &(u32, u32)| {
            starts
                .into_iter()
                .flat_map(|start| (0..len).map(move |i| start + (i * stride) as usize))
                .collect()
        };
        self.dims.iter().fold(vec![self.offset as usize], widen)
    }
}

fn dtypes() -> impl Strategy<Value = DType> {
    prop::sample::select(DType::ALL).prop_filter("a known dtype", |&dtype| dtype != DType::Unknown)
}

fn tasks() -> impl Strategy<Value = Vec<(Vec<Argument>, Vec<Scalar>)>> {
    let roles = prop::sample::select(&[Role::Input, Role::Output, Role::Inout][..]);
    let dims = prop::collection::vec((0u32..7, 0u32..60), 1..=5);
    let argument = (0usize..3, roles, 0u64..100, dims).prop_map(|(buffer, role, offset, dims)| Argument {
        buffer,
        role,
        offset,
        dims,
    });
    let bits = prop_oneof![Just(0), Just(u64::MAX), Just(1 << 63), Just(0x7fc0_0001), any::<u64>()];
    let scalar = (dtypes(), bits).prop_map(|(dtype, bits)| Scalar::from_bits(dtype, bits));
    prop::collection::vec(
        (prop::collection::vec(argument, 0..5), prop::collection::vec(scalar, 0..=16)),
        0..10,
    )
}

/// Adds one to the first byte of each element of the slots whose bit is set in the kernel's func id.
fn bumping(written: u16) -> Kernel {
    Kernel::from_fn(move |args| {
        for slot in (0..args.tensor_count()).filter(|slot| written >> slot & 1 == 1) {
            let view = args.view(slot);
            let addr = match view.dtype().size() {
                1 => args.tensor::<u8>(slot).addr(),
                2 => args.tensor::<u16>(slot).addr(),
                4 => args.tensor::<u32>(slot).addr(),
                _ => args.tensor::<u64>(slot).addr(),
            };
            let first = addr - view.span().start;
            for flat in 0..view.numel() {
                let byte = (first + view.offset_of(flat)) as *mut u8;
                // SAFETY: this is an element of a view that the task writes.
                unsafe { *byte = (*byte).wrapping_add(1) };
            }
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 32, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_tape_holds_what_running_the_tasks_in_order_would_show(types in [dtypes(), dtypes(), dtypes()], tasks in tasks()) {
        // Every bit pattern occurs, NaNs with payloads among them.
        let initial = types.map(|dtype| (0..ELEMENTS as usize * dtype.size()).map(|i| if i % 23 < 9 { 0xff } else { (i * i / 7) as u8 }).collect::<Vec<u8>>());
        for platform in [Platform::A2a3, Platform::A5] {
            let dir = tempfile::tempdir().unwrap();
            let mut config = RunConfig::recording(dir.path().join("t"));
            config.platform = platform;
            config.ring_bytes = 4096;
            let mut simulator = sim::simulator(config).unwrap();
            (0..16).for_each(|func| simulator.add_kernel(func, "", CoreKind::Aiv, bumping(func)).unwrap());
            let (report, _) = simulator.run(|run| {
                let arrays = types.iter().zip(&initial).map(|(&dtype, bytes)| Array::new(dtype, &[ELEMENTS.into()], bytes.clone()).unwrap());
                let buffers = arrays.map(|array| run.upload("", &array)).collect::<Result<Vec<_>, _>>()?;
                for (tensors, scalars) in &tasks {
                    let mut arg = Arg::new();
                    let mut func = 0;
                    for (slot, tensor) in tensors.iter().enumerate() {
                        let (shape, strides): (Vec<_>, Vec<_>) = tensor.dims.iter().copied().unzip();
                        arg = arg.tensor(&buffers[tensor.buffer].view(tensor.offset, &shape, &strides)?, tensor.role);
                        func |= u16::from(tensor.role.writes()) << slot;
                    }
                    run.submit(&[func], &scalars.iter().fold(arg, |arg, &scalar| arg.scalar(scalar)))?;
                }
                Ok(())
            }).unwrap();
            prop_assert!(report.is_clean());

            let capture = argtape::open(dir.path().join("t")).unwrap();
            let run = &capture.runs()[0];
            let mut memory = initial.clone();
            for (id, (tensors, scalars)) in (0..).zip(&tasks) {
                let gather = |memory: &[Vec<u8>], tensor: &Argument| {
                    let size = types[tensor.buffer].size();
                    tensor.elements().into_iter().flat_map(|at| memory[tensor.buffer][at * size..][..size].to_vec()).collect::<Vec<u8>>()
                };
                let slots = || tensors.iter().enumerate();
                let mut expected: Vec<_> = slots().filter(|(_, tensor)| tensor.role.reads()).map(|(slot, tensor)| (Stage::Before, slot, gather(&memory, tensor))).collect();
                for tensor in tensors.iter().filter(|tensor| tensor.role.writes()) {
                    for at in tensor.elements() {
                        let byte = &mut memory[tensor.buffer][at * types[tensor.buffer].size()];
                        *byte = byte.wrapping_add(1);
                    }
                }
                expected.extend(slots().filter(|(_, tensor)| tensor.role.writes()).map(|(slot, tensor)| (Stage::After, slot, gather(&memory, tensor))));

                let records = run.records(TaskId(id)).unwrap();
                let found = records.iter().filter(|record| record.tensor().is_some()).map(|record| (record.stage, record.slot.index(), run.read(record).unwrap()));
                prop_assert!(found.eq(expected), "task {id} on {platform}");
                prop_assert_eq!(&records.iter().filter_map(|record| record.scalar()).collect::<Vec<_>>(), scalars);
            }
        }
    }
}
