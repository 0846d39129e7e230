//! Every answer about a run with joins is that about the same run with plain lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use argtape_abi::{DeviceAddr, Role, Slot, Stage, TaskId};
use argtape_model::{
    Buffer, Deps, JoinId, Joins, MemorySource, Payload, Progress, Record, Run, Task, Tensor,
};
use proptest::prelude::*;

use super::{any_arg, seeded};
use crate::payloads::{Pieces, short};
use crate::tally::Tally;
use crate::testing::{Arg, Keep, Program};
use crate::{AccessIx, DepFold, Flow, Held, Mirror, Seen, ShortDeps, TaskIx, Unshared};

/// How far back a node's tasks lie, and its joins.
type Picks = (Vec<u64>, Vec<usize>);

/// A task's argument, a join that comes with it, and what it waits for.
type Step = (Arg, Picks, Picks);

fn any_steps() -> impl Strategy<Value = Vec<Step>> {
    let picks = || (prop::collection::vec(1..9u64, 0..3), prop::collection::vec(0..5usize, 0..3));
    prop::collection::vec((any_arg(), picks(), picks()), 2..30)
}

/// The run with joins, and with plain lists. Task `lost` is in neither, and with `is_reversed` each task is listed
/// before those that it waits for.
fn flows(steps: &[Step], lost: Option<u64>, is_reversed: bool) -> [Flow; 2] {
    let mut table = Joins::default();
    let mut joins: Vec<(JoinId, BTreeSet<TaskId>)> = Vec::new();
    let mut waits = Vec::new();
    for (id, (_, members, own)) in (0u64..).zip(steps) {
        let pick = |(tasks, inner): &Picks, joins: &[(JoinId, BTreeSet<TaskId>)]| {
            let tasks: BTreeSet<_> =
                tasks.iter().filter_map(|&back| id.checked_sub(back)).map(TaskId).collect();
            let inner: Vec<_> = inner.iter().filter_map(|&back| joins.iter().nth_back(back)).collect();
            let all: BTreeSet<_> = inner.iter().flat_map(|it| &it.1).chain(&tasks).copied().collect();
            (Box::from_iter(tasks), Box::from_iter(inner.iter().map(|it| it.0)), all)
        };
        let (tasks, inner, all) = pick(members, &joins);
        joins.push((table.push(tasks, inner), all));
        waits.push(pick(own, &joins));
    }
    let table = Arc::new(table);
    [true, false].map(|has_joins| {
        let mut source = MemorySource::new("joins");
        for (id, (&((role, buffer, view), ..), (tasks, joins, all))) in (0..).zip(steps.iter().zip(&waits)) {
            let mut task = Task::new(TaskId(id));
            let joined = Deps::joined(tasks, joins.clone(), table.clone());
            assert!(joined.iter().eq(all));
            task.deps = Some(if has_joins { joined } else { all.iter().copied().collect() });
            task.submitted = Some(if is_reversed { 100 - id } else { id });
            let mut tensor = Tensor::new(view, Payload::None);
            tensor.buffer = Some(Buffer::new(DeviceAddr(buffer << 20), 0, None));
            let record = Record::new(task.id, Slot::default(), Stage::Before, role, tensor);
            if lost != Some(id) {
                source.push(task, vec![record]);
            }
        }
        Flow::of(&Run::new(source), &Progress::default()).unwrap()
    })
}

fn tasks(flow: &Flow) -> impl Iterator<Item = TaskIx> + Clone + use<> {
    TaskIx::range(0..flow.task_count())
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn order_groups_and_races_are_those_of_plain_lists(
        steps in any_steps(),
        lost in prop::option::weighted(0.2, 0..30u64),
        is_reversed in any::<bool>(),
    ) {
        let [joined, plain] = flows(&steps, lost, is_reversed);
        prop_assert_eq!(joined.order.sequence(), plain.order.sequence());
        prop_assert_eq!(joined.order.awaited(), plain.order.awaited());
        for later in tasks(&plain) {
            let deps = plain.order.deps(later);
            prop_assert_eq!(&joined.order.deps(later), &deps);
            for earlier in tasks(&plain) {
                let [ours, theirs] = [&joined, &plain].map(|it| it.order.waits_for(later, earlier, &mut 10_000));
                prop_assert_eq!(ours, theirs);
                prop_assert_eq!(joined.order.waits_directly(later, earlier), deps.contains(&earlier));
            }
        }
        let members = |flow: &Flow| Vec::from_iter(flow.groups().iter().map(|it| it.members.clone()));
        prop_assert_eq!(members(&joined), members(&plain));
        let seen = |flow: &Flow| Vec::from_iter(flow.in_order().map(|it| flow.access(it).seen));
        prop_assert_eq!(seen(&joined), seen(&plain));
        let races = |flow: &Flow| flow.races().map(|it| (it.unordered, it.gave_up)).unwrap();
        prop_assert_eq!(races(&joined), races(&plain));
    }

    #[test]
    fn a_fold_follows_values_that_change(steps in any_steps(), changes in prop::collection::vec((0..30usize, 0..99u32), 8)) {
        let [joined, plain] = flows(&steps, None, false);
        let mut values = vec![1; plain.task_count()];
        let mut fold = DepFold::new(&joined.order, 0, u32::max);
        for (at, value) in changes {
            let changed = TaskIx::new(at % values.len());
            values[changed] = value;
            fold.forget(changed);
            for task in tasks(&plain) {
                let most = plain.order.deps(task).iter().map(|&dep| values[dep]).max().unwrap_or(0);
                prop_assert_eq!(fold.sum(task, |dep| values[dep]), most);
            }
        }
    }

    #[test]
    fn a_tally_tells_whether_every_writer_is_a_dependency(steps in any_steps()) {
        let [joined, plain] = flows(&steps, None, false);
        let mut behind = Tally::new(&joined, &joined.order.graph, &joined.sets);
        let mut ahead = Tally::new(&joined, joined.order.followers(), &joined.sets);
        let waits = |later, earlier| plain.order.deps(later).contains(&earlier);
        for task in tasks(&plain) {
            for past in joined.in_order().map(|access| joined.access(access).past) {
                let writers = || joined.sets.list(past).into_iter().map(|write| joined.access(write).task);
                prop_assert_eq!(behind.reaches_all(task, past), writers().all(|writer| waits(task, writer)));
                prop_assert_eq!(ahead.reaches_all(task, past), writers().all(|writer| waits(writer, task)));
            }
        }
    }

    #[test]
    fn short_lists_imply_the_same_order(steps in any_steps()) {
        let [joined, plain] = flows(&steps, None, false);
        let mut short = ShortDeps::new(&joined.order);
        let mut above: Vec<u64> = Vec::new();
        for later in tasks(&plain) {
            above.push(short.of(later).iter().fold(0, |bits, dep| bits | 1 << dep.0 | above[dep.0 as usize]));
            for earlier in 0..steps.len() as u64 {
                let precedes = plain.order.precedes(TaskId(earlier), plain.order.task(later).id);
                prop_assert_eq!(above[later] >> earlier & 1 == 1, precedes);
            }
        }
    }

    #[test]
    fn no_dependency_that_the_other_run_lacks_is_passed_over(steps in any_steps(), changed in 0..30usize) {
        let mut others = steps.clone();
        others[changed % steps.len()].1.0.pop();
        let [ours, _] = flows(&steps, None, false);
        let partners = [0, 1].map(|_| tasks(&ours).map(Some).collect());
        for theirs in flows(&others, None, false) {
            let orders = [&ours.order, &theirs.order];
            let unshared = Unshared::new(orders, &partners);
            for task in tasks(&ours) {
                let deps = orders.map(|order| order.deps(task));
                for (side, found) in unshared.of([task; 2]).iter().enumerate() {
                    prop_assert!(found.iter().all(|dep| deps[side].contains(dep)));
                    prop_assert!(deps[side].iter().all(|dep| found.contains(dep) || deps[1 - side].contains(dep)));
                }
            }
        }
    }

    #[test]
    fn a_mirror_finds_the_changes_that_each_reads_writers_show(
        steps in prop::collection::vec((any_arg(), prop::option::weighted(0.2, 0..30u64), prop::bool::weighted(0.9)), 1..25),
    ) {
        let mut program = Program::default();
        for (number, ((role, _, view), poked, is_kept)) in steps.into_iter().enumerate() {
            if let Some(element) = poked {
                program.poke(0, element, number as f32 + 77.0);
            }
            program.keep = if is_kept { Keep::Bytes } else { Keep::Nothing };
            program.task(&[(role, 0, view)]);
        }
        let flow = program.flow();
        let mut mirror = Mirror::new(&flow, 0..200);
        for own in AccessIx::range(0..flow.access_count()) {
            let access = flow.access(own);
            if let Some(digest) = flow.digest(own, Stage::Before).unwrap() && access.seen == Seen::AsRecorded {
                let expected = match flow.compare(own, &flow.writes(access.past), &mut Pieces::default()).unwrap() {
                    Held::Changed { write, at } => Some((write, at)),
                    _ => None,
                };
                prop_assert_eq!(mirror.change(own, short(digest)).unwrap(), expected);
            }
            if access.role != Role::Input {
                mirror.write(own).unwrap();
            }
        }
    }
}
