//! Roles that `deps.json` contradicts.
//!
//! A dump takes its roles from the kernel's declared signature, which nothing checks. `deps.json` has
//! those of the submission, from which the runtime drew its dependencies.
//!
//! | Dump | `deps.json` | Becomes |
//! |---|---|---|
//! | output | input | An input. Nothing wrote it, so its record after the task stands for the one before |
//! | output | in-out | An in-out whose first contents are not recorded |
//! | input | output, in-out | That, with no record of the result |
//! | in-out | input | An input, unless its records show that the bytes changed |
//! | in-out | output | An in-out still: a sum is submitted as an output so that its terms do not wait |

use std::collections::BTreeSet;

use argtape_abi::{FuncId, Role, Slot, Stage, TaskId};
use argtape_model::{Result, text};

use super::deps::{Arg, Deps, Submit};
use super::payloads::Payloads;
use super::row::{Row, RowValue};

/// Gives `rows`, which are sorted, the roles of `deps`. Returns a warning if another role cost a record.
pub(super) fn correct(rows: &mut Vec<Row>, deps: &Deps, payloads: &Payloads) -> Result<Option<String>> {
    let mut stale = BTreeSet::<FuncId>::new();
    let mut first: Option<(TaskId, Slot, Role, Role)> = None;
    let mut has_changed_any = false;
    for own in rows.chunk_by_mut(|a, b| a.task == b.task) {
        let Some(submit) = deps.task(own[0].task) else { continue };
        for arg in submit.args() {
            let (Some(declared), Some(submitted)) = (declared_role(own, arg.slot), arg.role) else {
                continue;
            };
            let stands = match (declared, submitted) {
                (Role::Inout, Role::Output) => true,
                (Role::Inout, Role::Input) => changed(own, arg.slot, payloads)?,
                _ => declared == submitted,
            };
            if stands {
                continue;
            }
            // An in-out is recorded at both stages, so nothing was lost.
            if declared != Role::Inout {
                first.get_or_insert((submit.id, arg.slot, declared, submitted));
                stale.extend(submit.lanes.iter().flat_map(|lanes| lanes.funcs()));
            }
            has_changed_any = true;
            for row in own.iter_mut().filter(|row| row.slot == arg.slot) {
                row.role = submitted;
                if (declared, submitted) == (Role::Output, Role::Input) {
                    move_before(row, is_also_written(submit, arg, deps));
                }
            }
        }
    }
    if has_changed_any {
        rows.retain(|row| (row.role, row.stage) != (Role::Input, Stage::After));
        rows.sort_by_key(|row| (row.task, row.stage, row.slot));
    }
    let Some((task, slot, declared, submitted)) = first else { return Ok(None) };
    let kernels = if stale.is_empty() { "a kernel".into() } else { format!("func {}", text::list(stale, 8)) };
    Ok(Some(format!(
        "the signature of {kernels} is stale: slot {slot} of task {task} is an {declared} in the dump and an \
         {submitted} in deps.json. The roles of deps.json are used; correct the signature to record every result"
    )))
}

/// Older layouts list a slot once for each kernel of a mixed task, each with a role of its own.
fn declared_role(rows: &[Row], slot: Slot) -> Option<Role> {
    let roles = rows.iter().filter(|row| row.slot == slot && row.tensor().is_some()).map(|row| row.role);
    roles.reduce(|a, b| if a == b { a } else { Role::Inout })
}

/// Whether the slot's bytes after the task are known to differ from those before it.
fn changed(rows: &[Row], slot: Slot, payloads: &Payloads) -> Result<bool> {
    let at =
        |stage| rows.iter().filter(move |row| (row.slot, row.stage) == (slot, stage)).filter_map(Row::tensor);
    let Some(after) = at(Stage::After).next() else { return Ok(false) };
    for before in at(Stage::Before) {
        if payloads.differ(before, after)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether another slot of the task may write the bytes of `arg`.
fn is_also_written(submit: &Submit, arg: &Arg, deps: &Deps) -> bool {
    let addr = |arg: &Arg| deps.allocation(arg).map(|allocation| allocation.addr);
    let mut writers = submit.args().iter().filter(|other| other.role.is_some_and(Role::writes));
    writers.any(|other| match (arg.used, other.used) {
        (Some(read), Some(write)) => {
            addr(arg) == addr(other) && read.start < write.reach && write.start < read.reach
        }
        _ => false,
    })
}

fn move_before(row: &mut Row, overwritten: bool) {
    row.stage = Stage::Before;
    row.partial = false;
    if overwritten && let RowValue::Tensor(tensor) = &mut row.value {
        tensor.bin_size = 0;
    }
}
