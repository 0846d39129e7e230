//! Builds a run's flow from its records.

use std::hash::{DefaultHasher, Hasher};

use argtape_abi::{DeviceAddr, Role};
use argtape_model::{Coverage, Progress, Record, Run, Task, View};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::accesses::{Accesses, Evidence, Form, Seen};
use crate::flow::Flow;
use crate::groups::{self, Waiting, Waits};
use crate::order::Order;
use crate::sets::{Fold, Part, Sets};
use crate::{AccessIx, Result, TaskIx, sweep};

const BATCH_TASKS: usize = 1024;

/// The numbers that views, buffers and forms have been given.
#[derive(Default)]
struct Numbers {
    views: FxHashMap<View, u32>,
    buffers: FxHashMap<(DeviceAddr, u32), u32>,
    forms: FxHashMap<Form, u32>,
}

impl Flow {
    /// Follows every slot of `run`. Payloads are read only where addresses are missing.
    pub fn of(run: &Run, progress: &Progress) -> Result<Self> {
        let mut flow = Self::of_records(run, progress)?;
        flow.follow_addresses();
        flow.set_groups(groups::find(&flow)?);
        flow.add_content(progress)?;
        flow.overwrite_by_content();
        flow.note_what_was_seen();
        Ok(flow)
    }

    fn of_records(run: &Run, progress: &Progress) -> Result<Self> {
        let tasks = run.tasks()?;
        progress.expect(tasks.len() as u64);
        let mut flow = Self {
            run: run.clone(),
            order: Order::of(run)?,
            sets: Sets::default(),
            accesses: Accesses::with_capacity(
                run.summary().counts.records.min(8 * tasks.len() as u64) as usize
            ),
            starts: Vec::with_capacity(tasks.len() + 1),
            views: Vec::new(),
            buffers: Vec::new(),
            groups: Vec::new(),
            group_of: Vec::new(),
            lasting: Vec::new(),
            hides_tensors: Vec::with_capacity(tasks.len()),
            scalars: Vec::with_capacity(tasks.len()),
            untracked_buffers: 0,
            chained: Default::default(),
        };
        let mut numbers = Numbers::default();
        flow.starts.push(0);
        for first in (0..tasks.len()).step_by(BATCH_TASKS) {
            let batch = TaskIx::range(first..tasks.len().min(first + BATCH_TASKS)).collect::<Vec<_>>();
            let read = |&task: &TaskIx| run.records(flow.order.id(task));
            let records: Vec<_> = batch.par_iter().map(read).collect::<Result<_>>()?;
            for (task, records) in batch.iter().zip(records) {
                flow.push(&tasks.peek(task.position()), &records, &mut numbers);
            }
            progress.advance(batch.len() as u64)?;
        }
        Ok(flow)
    }

    fn push(&mut self, task: &Task, records: &[Record], numbers: &mut Numbers) {
        let position = TaskIx::new(self.hides_tensors.len());
        let first_scalar =
            records.iter().find(|record| record.scalar().is_some()).map(|record| record.slot.index());
        let tensors = task.tensors.map(usize::from).or(first_scalar).unwrap_or(usize::MAX);
        let missing = Coverage::of(records).missing_arguments(task);
        self.hides_tensors.push(missing.iter().any(|slot| slot.index() < tensors));
        let mut scalars = DefaultHasher::new();
        for scalar in records.iter().filter(|record| record.copy == 0).filter_map(Record::scalar) {
            scalars.write_u64(scalar.bits());
        }
        self.scalars.push(scalars.finish());
        let mut by_slot: SmallVec<[&Record; 16]> =
            records.iter().filter(|it| it.tensor().is_some()).collect();
        by_slot.sort_by_key(|record| record.slot);
        for records in by_slot.chunk_by(|a, b| a.slot == b.slot) {
            let Record { slot, role, .. } = *records[0];
            let Some(tensor) = records[0].tensor() else { continue };
            let role = if records.iter().all(|record| record.role == role) { role } else { Role::Inout };
            let view = *numbers.views.entry(tensor.view.clone()).or_insert_with(|| {
                self.views.push(tensor.view.clone());
                self.views.len() as u32 - 1
            });
            let buffer = if tensor.view.numel() > 0 { tensor.buffer } else { None };
            let buffer = buffer.map(|buffer| {
                *numbers.buffers.entry(buffer.identity()).or_insert_with(|| {
                    self.buffers.push(buffer);
                    self.buffers.len() as u32 - 1
                })
            });
            let form = Form { slot, role, view, buffer };
            let form = *numbers.forms.entry(form).or_insert_with(|| self.accesses.add_form(form));
            self.accesses.push(position, form);
        }
        self.starts.push(self.accesses.len() as u32);
    }

    fn follow_addresses(&mut self) {
        let swept = sweep::forward(self);
        for (access, past) in AccessIx::range(0..self.accesses.len()).zip(swept.found) {
            self.accesses.set_past(access, past, Evidence::Address);
        }
        self.sets = swept.sets;
        self.lasting = swept.lasting;
        self.untracked_buffers = swept.untracked_buffers;
    }

    /// Groups are found by taking each view at its word, and then change whose bytes a reader gets.
    fn set_groups(&mut self, found: Vec<crate::Group>) {
        if found.is_empty() {
            return;
        }
        self.group_of = vec![None; self.accesses.len()];
        for (group, at) in found.iter().zip(crate::GroupIx::range(0..found.len())) {
            for &member in &group.members {
                self.group_of[member] = Some(at);
            }
        }
        self.groups = found;
        self.follow_addresses();
        self.sets.mark_members(|write| self.group_of[write].is_some());
    }

    /// An in-out that was traced by its bytes replaces its producer's, if it is no smaller.
    fn overwrite_by_content(&mut self) {
        for write in AccessIx::range(0..self.accesses.len()) {
            let access = self.access(write);
            if access.by == Evidence::Content
                && access.role.writes()
                && let Part::Write(earlier) = self.sets.part(access.past)
            {
                self.lasting[earlier] &= self.view(write).bytes() < self.view(earlier).bytes();
            }
        }
    }

    fn note_what_was_seen(&mut self) {
        if self.groups.is_empty() && !self.order.peek_all().any(|task| task.early_dispatch) {
            return;
        }
        let mut early = Fold::new(&self.sets, false, |a, b| a | b);
        let mut waiting = Waiting::new(self);
        let mut seen = |at: AccessIx| {
            let access = self.access(at);
            if self.group_of(at).is_some() {
                return Seen::Shared;
            }
            if early.sum(access.past, &|write| self.task_of(write).early_dispatch) {
                return Seen::Early;
            }
            let mut groups = groups::among(self, access.past).into_iter();
            if groups.any(|group| waiting.of(access.task, group) == Waits::ForSome) {
                Seen::BesideGroup
            } else {
                Seen::AsRecorded
            }
        };
        let seen: Vec<Seen> = AccessIx::range(0..self.accesses.len()).map(&mut seen).collect();
        for (access, seen) in AccessIx::range(0..self.accesses.len()).zip(seen) {
            self.accesses.set_seen(access, seen);
        }
    }
}
