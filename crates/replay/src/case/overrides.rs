//! The arguments that the user gives in place of recorded ones.

use argtape_abi::{DType, Scalar, Slot, SlotSet};
use argtape_model::Precision;
use argtape_numeric::parse_scalar;

use super::Case;
use crate::{Error, Result};

impl Case<'_> {
    /// Returns the scalars that had no record and now have a value.
    pub(super) fn apply_overrides(
        &mut self,
        tensor_count: usize,
        missing: SlotSet,
        scalars: &mut Vec<(Slot, (Scalar, Precision))>,
    ) -> Result<SlotSet> {
        let mut supplied = SlotSet::EMPTY;
        for (&slot, value) in &self.options.overrides {
            let id = self.task.id;
            let kernel = self.run.meta().describe(self.task.kernels);
            let wrong = |why: &dyn std::fmt::Display| {
                Error::Usage(format!("--set-arg {slot}, for task {id} of {kernel}: {why}"))
            };
            let pick = "pick tasks with --task or --func";
            let next = self.task.scalars.is_none() && slot.index() == tensor_count + scalars.len();
            let unrecorded = slot.index() >= tensor_count && (missing.contains(slot) || next);
            let tensor = self.tensors.iter_mut().find(|tensor| tensor.slot == slot);
            match (value.number(), tensor, scalars.iter_mut().find(|(its, _)| *its == slot)) {
                (Some(text), _, Some((_, scalar))) => {
                    *scalar = (
                        parse_scalar(scalar.0.dtype(), text).map_err(|error| wrong(&error))?,
                        Precision::Exact,
                    );
                }
                (Some(text), None, None) if unrecorded => {
                    let whole = text.trim().parse::<i64>().map(Scalar::from);
                    let scalar = whole
                        .or_else(|_| parse_scalar(DType::Float32, text))
                        .map_err(|error| wrong(&error))?;
                    scalars.push((slot, (scalar, Precision::Exact)));
                    supplied.insert(slot);
                }
                (None, Some(tensor), _) => {
                    let array = value.array(tensor.view.dtype(), &tensor.shape());
                    tensor.given = Some(array.map_err(|error| wrong(&error))?);
                }
                (_, Some(_), _) => {
                    return Err(wrong(&format!("the slot is a tensor; give it as @file.npy, or {pick}")));
                }
                (_, _, Some(_)) => {
                    return Err(wrong(&format!("the slot is a scalar; give a number, or {pick}")));
                }
                _ if missing.contains(slot) => {}
                _ => return Err(wrong(&format!("the task has no such slot; {pick}"))),
            }
        }
        Ok(supplied)
    }
}
