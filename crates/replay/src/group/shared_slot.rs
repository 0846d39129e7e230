//! One member's hold on what its group shares, and how that is to be judged.

use argtape_flow::{AccessIx, GroupIx};
use argtape_numeric::{Array, Rounding, Rule};

use crate::Result;
use crate::case::Case;
use crate::elements::patched;
use crate::operand::Operand;

pub(crate) struct SharedSlot {
    pub group: GroupIx,
    pub access: AccessIx,
    pub output: Operand,
    pub users_rule: Rule,
    /// That of the member alone.
    pub rounding: Rounding,
}

impl SharedSlot {
    pub fn new(case: &Case<'_>, output: &Operand, group: GroupIx, access: AccessIx) -> Self {
        let users_rule = case.users_rule(output);
        let rounding = case.rounding(output);
        Self { group, access, output: Operand::described(output.slot, output.view), users_rule, rounding }
    }

    /// The size of an element.
    pub fn size(&self) -> usize {
        self.output.view.dtype().size()
    }

    /// Both sides as arrays that differ only in these elements.
    pub fn arrays(&self, [ours, theirs]: [&[u8]; 2], elements: &[usize]) -> Result<[Array; 2]> {
        Ok([
            self.output.array(patched(theirs, ours, self.size(), elements))?,
            self.output.array(theirs.to_vec())?,
        ])
    }
}
