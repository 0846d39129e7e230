//! A buffer that is taken once, through both collectors.

use argtape_abi::shared::Layout;
use argtape_abi::{DeviceAddr, Role, TaskId};
use argtape_aicpu::ReadOnly;
use argtape_host::DeviceMemory;
use argtape_model::Run;

use crate::runtime::{Runtime, Ticks};
use crate::task::Step;

const RING_BYTES: u64 = 4096;

#[derive(Default)]
struct Setup {
    loses_the_copy: bool,
    budget: Option<u64>,
    skips_the_check: bool,
}

/// Takes a buffer of sevens on one ring, and has a task on another take it in each role. Byte 20 becomes
/// 8 after the second. Returns whether it was taken, the run, and byte 20 of each task's first record.
fn record(setup: Setup, roles: &[Role]) -> (bool, Run, Vec<Option<u8>>) {
    let mut runtime = Runtime::new(2, RING_BYTES);
    runtime.options.config.budget = setup.budget;
    // This byte reads wrong during the first lap of the first ring.
    let mut wrong = setup.loses_the_copy.then(|| Layout::new(2, RING_BYTES).unwrap().data(0) + 200);
    let host = runtime.start(move |memory, offset, into| {
        memory.read(offset, into)?;
        wrong = wrong.filter(|&wrong| offset <= wrong);
        if let Some(byte) = wrong.and_then(|wrong| into.get_mut((wrong - offset) as usize)) {
            *byte ^= 1;
        }
        Ok(())
    });
    let device = runtime.attach(Ticks::default());
    let mut orchestration = device.collector(0).unwrap();
    let mut scheduler = device.collector(1).unwrap();

    let mut weights = vec![7u8; 10_000];
    let weights = &raw mut weights[..];
    let buffer = ReadOnly::new(DeviceAddr(weights.cast::<u8>() as u64), 0, weights.len() as u64);
    // SAFETY: the weights outlive the collectors, and are used only through this pointer.
    let is_taken = unsafe { orchestration.take_once(buffer) };
    for (id, &role) in (0..).zip(roles) {
        // SAFETY: as above.
        unsafe {
            Step::new(id, weights, role).play(&mut scheduler, || {
                if id == 1 {
                    weights.cast::<u8>().add(20).write(8);
                }
            });
        }
    }
    if !setup.skips_the_check {
        orchestration.check_all_again();
    }
    assert!(host.finish().failure.is_none());
    let run = runtime.tape();
    let byte = |id| run.read(&run.records(TaskId(id)).unwrap()[0]).ok().map(|bytes| bytes[20]);
    let seen = (0..roles.len() as u64).map(byte).collect();
    (is_taken, run, seen)
}

fn changes(run: &Run) -> Vec<Option<(u64, u64)>> {
    run.meta().unconfirmed.iter().map(|it| it.changed.clone().map(|bytes| (bytes.start, bytes.end))).collect()
}

#[test]
fn records_refer_to_the_copy_and_the_tape_tells_of_a_change_or_of_a_check_that_never_came() {
    let (is_taken, run, seen) = record(Setup::default(), &[Role::Input; 3]);
    assert_eq!((is_taken, seen, changes(&run)), (true, vec![Some(7); 3], vec![Some((20, 21))]));
    let (_, run, _) = record(Setup { skips_the_check: true, ..Setup::default() }, &[Role::Input; 3]);
    assert_eq!(changes(&run), [None]);
}

#[test]
fn a_task_that_writes_the_buffer_ends_the_references_and_is_no_change() {
    let (_, run, seen) = record(Setup::default(), &[Role::Input, Role::Inout, Role::Input]);
    assert_eq!((seen, changes(&run)), (vec![Some(7), Some(7), Some(8)], vec![]));
}

#[test]
fn without_a_whole_copy_each_record_carries_its_own_bytes() {
    let (is_taken, run, seen) = record(Setup { loses_the_copy: true, ..Setup::default() }, &[Role::Input; 3]);
    assert_eq!((is_taken, seen, changes(&run)), (false, vec![Some(7), Some(7), Some(8)], vec![]));
    let (is_taken, run, seen) = record(Setup { budget: Some(100), ..Setup::default() }, &[Role::Input]);
    assert_eq!((is_taken, seen, run.summary().stored_bytes), (false, vec![None], 0));
}
