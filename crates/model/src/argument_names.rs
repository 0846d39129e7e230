//! The name of a task's argument, from whichever part of a run has one.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use argtape_abi::{DeviceAddr, FuncId, Slot};

use crate::{Buffer, Meta, Task};

/// What a run looks names up in, beside its [`Meta`].
#[derive(Debug, Default)]
pub(crate) struct ArgumentNames {
    /// From the sources of kernels that the user gave.
    given: BTreeMap<FuncId, BTreeMap<Slot, String>>,
    /// Positions in [`Meta::buffers`].
    buffers: OnceLock<HashMap<(DeviceAddr, u32), usize>>,
}

impl ArgumentNames {
    pub fn new(given: BTreeMap<FuncId, BTreeMap<Slot, String>>) -> Self {
        Self { given, buffers: OnceLock::new() }
    }

    pub fn of_parameter<'a>(&'a self, meta: &'a Meta, task: &'a Task, slot: Slot) -> Option<&'a str> {
        let recorded = |func| meta.kernels.get(&func)?.arguments.get(&slot);
        let given = |func| self.given.get(&func)?.get(&slot);
        let of_kernel = || task.funcs().find_map(|func| recorded(func).or_else(|| given(func)));
        task.argument_name(slot).or_else(|| of_kernel().map(String::as_str))
    }

    pub fn of_buffer<'a>(&self, meta: &'a Meta, buffer: &Buffer) -> Option<&'a str> {
        let positions = self.buffers.get_or_init(|| {
            let named = meta.buffers.iter().enumerate().rev().filter(|(_, info)| !info.name.is_empty());
            named.map(|(at, info)| (info.buffer.identity(), at)).collect()
        });
        positions.get(&buffer.identity()).map(|&at| meta.buffers[at].name.as_str())
    }

    /// The slots that have a name which no buffer gave.
    pub fn parameters(&self, meta: &Meta, task: &Task) -> Vec<Slot> {
        let mut slots: Vec<Slot> =
            task.names.iter().flat_map(|names| names.arguments.keys()).copied().collect();
        for func in task.funcs() {
            slots.extend(meta.kernels.get(&func).into_iter().flat_map(|kernel| kernel.arguments.keys()));
            slots.extend(self.given.get(&func).into_iter().flat_map(BTreeMap::keys));
        }
        slots
    }
}
