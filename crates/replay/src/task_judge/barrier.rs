//! A kernel is not called wrong for a barrier that its build for the CPU has dropped.

use argtape_kernel::worker::{DroppedBarrier, Fill, Outcome, Trial};
use argtape_render::reason::replay::{Basis, Ground};

use crate::Result;
use crate::expected::compare_values;
use crate::ruling::{Ruling, Verdict};
use crate::task_judge::TaskJudge;

impl TaskJudge<'_> {
    pub fn excuse_dropped_barrier(&mut self, ruling: Ruling) -> Result<Ruling> {
        let calls = u64::from(self.job.blocks) * self.job.kernels.iter().flatten().count() as u64;
        if !matches!(ruling.verdict, Verdict::Differs | Verdict::Crashed) || calls < 2 {
            return Ok(ruling);
        }
        let is_certain = match self.job.dropped_barrier() {
            DroppedBarrier::Yes => true,
            DroppedBarrier::Perhaps if self.order_matters()? => false,
            _ => return Ok(ruling),
        };
        Ok(Ruling::lacking(ruling.slot, Ground::DroppedBarrier { is_certain }).over(ruling))
    }

    /// Whether the blocks give other results in reverse, by more than the rounding of a sum.
    fn order_matters(&mut self) -> Result<bool> {
        // A NaN that spreads from a block that has not run would look the same in both orders.
        let fill = Fill { zero_outputs: true, ..Fill::default() };
        let mut run = |order| self.rerun(|job| job.trials[0] = Trial { fill, order, ..Trial::default() });
        let upward = run(0)?;
        let downward = run(1)?;
        if (upward.0 == Outcome::Returned) != (downward.0 == Outcome::Returned) {
            return Ok(true);
        }
        for (output, results) in self.case.tensors.iter().zip(upward.1.into_iter().zip(downward.1)) {
            let (Some(first), Some(second)) = results else { continue };
            let rule = self.case.users_rule(output).given(self.case.rounding(output));
            if compare_values(Basis::Trusted, output.slot, &rule, [&second, &first], None).verdict.is_bad() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
