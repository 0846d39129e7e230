//! Whether the elements that a task leaves unwritten reach a result of the run.
//!
//! They are given another value, and the tasks that read them run with both. What changes is followed on, since
//! healthy kernels turn the padding of one tensor into the padding of the next.

use std::collections::{BTreeMap, HashMap};

use argtape_abi::{Stage, TaskId};
use argtape_flow::{AccessIx, Contents, Store, TaskIx};
use argtape_model::View;

use crate::Result;
use crate::case::Case;
use crate::elements::{different, is_known, same};
use crate::rerun::{Rerun, lay_over};

/// How many tasks a change is followed through. One that lives so long is no padding.
const MAX_TASKS: usize = 24;
/// An ordinary number in every dtype. A NaN would also get through a mask of zeros.
const OTHER: u8 = 0x45;

/// The first task whose result depends on the unwritten elements of `write`, if that reaches a result of the run.
pub(super) fn dependent_task(rerun: &mut Rerun<'_, '_>, write: AccessIx) -> Result<Option<TaskId>> {
    let flow = rerun.flow;
    let mut waiting = BTreeMap::new();
    add_readers(rerun, write, &mut waiting)?;
    if waiting.is_empty() {
        return Ok(None);
    }
    let Some(unwritten) = unwritten(rerun, write)? else { return Ok(None) };
    let mut changes = HashMap::from([(write, unwritten)]);
    let mut first = None;
    for _ in 0..MAX_TASKS {
        let Some((_, task)) = waiting.pop_first() else { return Ok(None) };
        let id = flow.order.task(task).id;
        let Some(plain) = rerun.outputs(task, |_| Ok(()))? else { continue };
        let mut fed = HashMap::new();
        let edit = |case: &mut Case<'_>| {
            for read in flow.reads_of(task) {
                let slot = flow.access(read).slot;
                let view = flow.view(read);
                let mut contents = Contents { bytes: vec![0; view.bytes() as usize], ..Contents::default() };
                for store in flow.writes(flow.access(read).past).iter().filter_map(|write| changes.get(write))
                {
                    store.read(view, &mut contents.bytes, &mut contents.known);
                }
                if !contents.known.is_empty() && lay_over(case, slot, &contents)? {
                    fed.insert(read, contents);
                }
            }
            Ok(())
        };
        let Some(other) = rerun.outputs(task, edit)? else { return Ok(first.or(Some(id))) };
        for output in flow.writes_of(task) {
            let index = flow.access(output).slot.index();
            let view = flow.view(output);
            let Some((plain, other)) = plain[index].as_ref().zip(other[index].as_ref()) else { continue };
            let size = view.dtype().size();
            let changed = different(plain.bytes(), other.bytes(), size);
            if changed.is_empty() {
                continue;
            }
            let is_left_alone = |&at: &usize| {
                fed.get(&output)
                    .is_some_and(|fed| is_known(fed, size, at) && same(&fed.bytes, other.bytes(), size, at))
            };
            let has_readers = add_readers(rerun, output, &mut waiting)?;
            if !changed.iter().all(is_left_alone) {
                first.get_or_insert(id);
                if !has_readers && flow.lasts(output) {
                    return Ok(first);
                }
            }
            changes.insert(output, stored(view, other.bytes(), &changed));
        }
    }
    Ok(if waiting.is_empty() { None } else { first })
}

fn add_readers(rerun: &Rerun<'_, '_>, write: AccessIx, waiting: &mut BTreeMap<u32, TaskIx>) -> Result<bool> {
    let readers = rerun.context.readers(write)?;
    waiting.extend(readers.iter().map(|&read| (rerun.flow.step_of(read), rerun.flow.access(read).task)));
    Ok(!readers.is_empty())
}

/// The other value, in those elements that the task leaves and that nothing shows from before it.
fn unwritten(rerun: &mut Rerun<'_, '_>, write: AccessIx) -> Result<Option<Store>> {
    let flow = rerun.flow;
    let view = flow.view(write);
    let start = vec![OTHER; view.bytes() as usize];
    let Some((made, recorded)) = rerun.work(write, &start)?.zip(flow.recorded(write, Stage::After)?) else {
        return Ok(None);
    };
    let shown =
        rerun.context.shown_before(flow.task_of(write).id, flow.access(write).slot)?.unwrap_or_default();
    let size = view.dtype().size();
    let mut elements = different(&made, &recorded, size);
    elements.retain(|&at| same(&made, &start, size, at) && !is_known(&shown, size, at));
    Ok(Some(stored(view, &made, &elements)))
}

fn stored(view: &View, payload: &[u8], elements: &[usize]) -> Store {
    let size = view.dtype().size();
    let mut store = Store::default();
    for run in elements.chunk_by(|a, b| a + 1 == *b) {
        store.write(view, payload, run[0] * size..(run[run.len() - 1] + 1) * size);
    }
    store
}
