//! Changes a healthy graph in one way.

use std::collections::BTreeSet;

use argtape::Role;
use fastrand::Rng;

use super::builder::pick;
use super::kind::Kind;
use super::stages::{SHIFT, TINY};
use crate::graph::{Flaw, Graph, Op, Order, Scalar, View};

/// A changed graph.
pub(super) struct Planted {
    pub graph: Graph,
    /// The tasks that the host got wrong. A flawed kernel's are found by running it.
    pub tasks: BTreeSet<usize>,
    /// The task of the healthy graph that this one lacks.
    pub missing: Option<usize>,
    pub description: String,
}

/// `None` if the place that chance picked does not suit the kind.
pub(super) fn plant(healthy: &Graph, kind: Kind, rng: &mut Rng) -> Option<Planted> {
    let mut planted = Planted {
        graph: healthy.clone(),
        tasks: BTreeSet::new(),
        missing: None,
        description: "nothing".into(),
    };
    let task = rng.usize(..healthy.tasks.len());
    let func = healthy.tasks[task].func;
    let kernel = &healthy.kernels[func];
    let output = healthy.tasks[task].tensors.iter().find(|argument| argument.role.writes())?;
    let dtype = healthy.dtype(output.view);
    match kind {
        Kind::Healthy => {}
        Kind::Reordered => planted.reorder(rng),
        Kind::OtherRounding => planted.sum_otherwise(pick(rng, &[Order::Backward, Order::Pairwise])),
        Kind::WrongKernel if rng.usize(..4) == 0 => planted.flaw(func, Flaw::OneValue(rng.usize(..1000))),
        Kind::WrongKernel => planted.flaw(func, Flaw::Formula),
        Kind::SkippedTail if output.part.shape[1] > 8 => planted.flaw(func, Flaw::SkippedTail),
        Kind::TinyValues if kernel.name.starts_with(TINY) => planted.flaw(func, Flaw::Sign),
        // From 30 to 150 ULP, which is under the tolerance that tests give float32.
        Kind::AmplifiedError if kernel.name.starts_with(SHIFT) => {
            planted.flaw(func, Flaw::Imprecise(4e-6 + rng.f64() * 5e-6));
        }
        Kind::Nan if dtype.is_float() && dtype.size() > 1 => planted.flaw(func, Flaw::Nan(rng.usize(..1000))),
        Kind::Overrun if output.role == Role::Output => planted.flaw(func, Flaw::Overrun),
        Kind::SkippedTail | Kind::TinyValues | Kind::AmplifiedError | Kind::Nan | Kind::Overrun => {
            return None;
        }
        Kind::WrongScalar => planted.change_scalar(task, rng)?,
        Kind::WrongInputView if rng.usize(..6) == 0 => planted.swap_inputs(task)?,
        Kind::WrongInputView => planted.change_view(task, |role| role == Role::Input, rng)?,
        Kind::WrongOutputView => planted.change_view(task, |role| role.writes(), rng)?,
        Kind::ExtraTask => planted.repeat(task),
        Kind::MissingTask => planted.leave_out(task),
        Kind::MissingDependency => planted.remove_dependency(task, rng)?,
    }
    Some(planted)
}

impl Planted {
    fn reorder(&mut self, rng: &mut Rng) {
        let tasks = std::mem::take(&mut self.graph.tasks);
        let mut submitted = BTreeSet::new();
        let mut order = Vec::new();
        while order.len() < tasks.len() {
            let is_ready = |id: &usize| !submitted.contains(id) && tasks[*id].after.is_subset(&submitted);
            let id = pick(rng, &Vec::from_iter((0..tasks.len()).filter(is_ready)));
            submitted.insert(id);
            order.push(id);
            self.graph.tasks.push(tasks[id].clone());
        }
        self.graph.add_dependencies();
        self.description = format!("the good run's tasks are submitted in the order {order:x?}");
    }

    fn sum_otherwise(&mut self, order: Order) {
        self.graph.kernels.iter_mut().for_each(|kernel| kernel.summing.order = order);
        self.description = format!("every sum is {order:?}, in {}", self.graph.kernels[0].summing.dtype);
    }

    fn flaw(&mut self, func: usize, flaw: Flaw) {
        self.graph.kernels[func].flaw = Some(flaw);
        self.description = format!("{} has the flaw {flaw:?}", self.graph.kernels[func].name);
    }

    fn change_scalar(&mut self, id: usize, rng: &mut Rng) -> Option<()> {
        let task = &mut self.graph.tasks[id];
        let index = rng.choice(0..task.scalars.len())?;
        let right = task.scalars[index];
        task.scalars[index] = match right {
            Scalar::Float(value) => Scalar::Float(pick(rng, &[value * 2.0, value / 2.0, value + 1.0])),
            Scalar::Index { value, most } => {
                let other = pick(rng, &[value + 1, value.saturating_sub(1), value / 2, value * 2]);
                Scalar::Index { value: other.min(most), most }
            }
        };
        self.description = format!("task {id:#x} gets {:?} for {right:?}", task.scalars[index]);
        self.tasks.insert(id);
        Some(())
    }

    fn swap_inputs(&mut self, id: usize) -> Option<()> {
        let &[a, b, ..] = &self.graph.tasks[id].tensors[..] else { return None };
        if a.role != b.role
            || a.view.shape != b.view.shape
            || self.graph.dtype(a.view) != self.graph.dtype(b.view)
        {
            return None;
        }
        self.graph.tasks[id].tensors.swap(0, 1);
        self.description = format!("task {id:#x} has slots 0 and 1 swapped");
        self.tasks.insert(id);
        Some(())
    }

    /// Another tile, other strides or another buffer. The dependencies follow the view, as a runtime's do.
    fn change_view(&mut self, id: usize, has_role: impl Fn(Role) -> bool, rng: &mut Rng) -> Option<()> {
        let tensors = &self.graph.tasks[id].tensors;
        let slot =
            rng.choice(Vec::from_iter((0..tensors.len()).filter(|&slot| has_role(tensors[slot].role))))?;
        let mut argument = tensors[slot];
        let right = argument.view;
        let [rows, columns] = right.shape;
        let step = pick(rng, &[right.strides[0], rows * right.strides[0], columns * right.strides[1]]);
        let wrong = match rng.usize(..5) {
            0 => View { offset: 0, ..right },
            1 => View { offset: right.offset + step, ..right },
            2 => View { offset: right.offset.checked_sub(step)?, ..right },
            3 => View { strides: pick(rng, &[[columns, 1], [1, rows]]), ..right },
            _ => View { buffer: rng.usize(..self.graph.buffers.len()), ..right },
        };
        let fits = wrong.elements().max()? < self.graph.buffers[wrong.buffer].elements();
        let is_same = wrong.buffer == right.buffer && wrong.elements().eq(right.elements());
        if !fits || is_same || self.graph.dtype(wrong) != self.graph.dtype(right) {
            return None;
        }
        let first_column = (argument.part.offset - right.offset) / right.strides[1];
        argument.part = wrong.columns(first_column..first_column + argument.part.shape[1]);
        argument.view = wrong;
        // Blocks that read what others write would give replay no one right answer.
        if self.graph.tasks[id].blocks > 1 && tensors.iter().any(|other| other.view.buffer == wrong.buffer) {
            return None;
        }
        self.graph.tasks[id].tensors[slot] = argument;
        self.graph.add_dependencies();
        self.description = format!("task {id:#x} gets in slot {slot} {wrong:?} for {right:?}");
        self.tasks.insert(id);
        Some(())
    }

    /// Nothing tells the two apart, so either may be called the extra one.
    fn repeat(&mut self, id: usize) {
        self.graph.tasks.insert(id, self.graph.tasks[id].clone());
        self.graph.add_dependencies();
        self.description = format!("task {id:#x} is submitted twice");
        self.tasks.extend([id, id + 1]);
    }

    fn leave_out(&mut self, id: usize) {
        self.graph.tasks.remove(id);
        self.graph.add_dependencies();
        self.description = format!("the good run's task {id:#x} is not submitted");
        self.missing = Some(id);
    }

    /// One task, or all of its kernel, no longer wait for one earlier task.
    fn remove_dependency(&mut self, id: usize, rng: &mut Rng) -> Option<()> {
        let earlier = *rng.choice(&self.graph.tasks[id].after)?;
        let func = self.graph.tasks[id].func;
        let from_all = rng.bool() || self.graph.kernels[func].op == Op::SplitK;
        let mut later = Vec::new();
        for (other, task) in self.graph.tasks.iter_mut().enumerate() {
            if (other == id || from_all && task.func == func) && task.after.remove(&earlier) {
                later.push(other);
            }
        }
        later.retain(|&task| !self.graph.orders(earlier, task));
        if later.is_empty() {
            return None;
        }
        self.description = format!("tasks {later:x?} do not wait for task {earlier:#x}");
        self.tasks.extend(later);
        self.tasks.insert(earlier);
        Some(())
    }
}
