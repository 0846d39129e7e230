//! Gathers the rulings on one task's outputs, and takes back those that rounding explains.

mod cancellation;
mod scalar_rounding;

use argtape_abi::{DType, Slot};
use argtape_numeric::{Array, Deviation, Rounding, Rule};

use self::scalar_rounding::ScalarRounding;
use crate::Result;
use crate::case::Case;
use crate::computation::{Computation, Results};
use crate::operand::Operand;
use crate::ruling::{Ruling, Verdict};

pub(crate) struct OutputRulings<'a> {
    case: &'a Case<'a>,
    results: &'a Results,
    /// Measured when an output first needs it.
    scalar_rounding: Option<ScalarRounding>,
    /// How far the narrow outputs that passed are off. The wider ones may be sums of their rounded values.
    rounded: Deviation,
    rulings: Vec<(Slot, Ruling)>,
}

fn is_narrow(output: &Operand) -> bool {
    output.view.dtype().size() < DType::Float32.size()
}

impl<'a> OutputRulings<'a> {
    pub fn new(case: &'a Case<'a>, results: &'a Results) -> Self {
        Self { case, results, scalar_rounding: None, rounded: Deviation::NONE, rulings: Vec::new() }
    }

    /// The outputs to rule on, each with its result. The narrow ones come first.
    pub fn in_order(&self) -> Vec<(&'a Operand, &'a Array)> {
        let with_result = |output: &'a Operand| Some((output, self.results[output.slot.index()].as_ref()?));
        let mut outputs: Vec<_> = self.case.judged().filter_map(with_result).collect();
        outputs.sort_by_key(|(output, _)| output.view.dtype().size());
        outputs
    }

    fn rounding(&self, output: &Operand) -> Rounding {
        self.case.rounding(output).after(if is_narrow(output) { Deviation::NONE } else { self.rounded })
    }

    pub fn rule(&self, output: &Operand) -> Rule {
        self.case.users_rule(output).given(self.rounding(output))
    }

    /// `ruling`, unless terms that cancel or scalars that a dump rounded explain the difference. `rule_on` holds other
    /// computed values against the `recorded` ones.
    pub fn excuse_rounding(
        &mut self,
        output: &Operand,
        mut ruling: Ruling,
        [computed, recorded]: [&Array; 2],
        computation: &mut dyn Computation,
        rule_on: impl Fn(&Rule, &Array) -> Result<Ruling>,
    ) -> Result<Ruling> {
        if ruling.verdict == Verdict::Differs
            && ruling.grounds.0.len() == 1
            && let Some((slot, failed)) = ruling.comparison()
            && let Some(rounding) =
                cancellation::measure(self.rounding(output), failed, slot, computed, computation)?
        {
            let again = rule_on(&self.rule(output).given(rounding), &computed.cast(recorded.dtype())?)?;
            if again.verdict.is_good() {
                ruling = again;
            }
        }
        if !matches!(ruling.verdict, Verdict::Close | Verdict::Differs) {
            return Ok(ruling);
        }
        if self.scalar_rounding.is_none() {
            self.scalar_rounding = Some(ScalarRounding::of(self.case, self.results, computation)?);
        }
        let Some(scalars) = self.scalar_rounding.as_ref().filter(|it| it.matters()) else {
            return Ok(ruling);
        };
        let mended = scalars.mend(output.slot.index(), computed, recorded)?;
        Ok(scalars.excuse(ruling, &rule_on(&self.rule(output), &mended)?))
    }

    pub fn add(&mut self, output: &Operand, ruling: Ruling) {
        if ruling.verdict.is_good() && is_narrow(output) {
            self.rounded = self.rounded.max(ruling.deviation);
        }
        self.rulings.push((output.slot, ruling));
    }

    /// Of several alike, that on the lowest slot.
    pub fn gravest(mut self) -> Option<Ruling> {
        self.rulings.sort_by_key(|&(slot, _)| slot);
        self.rulings.into_iter().map(|(_, ruling)| ruling).reduce(Ruling::or_worse)
    }
}
