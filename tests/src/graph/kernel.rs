//! A kernel: a computation, its way of summing, and perhaps a flaw.

use super::memory::{Call, Memory, Write};
use super::op::{Op, Summing};
use super::values::round;

/// The values that a vector instruction handles at once.
const LANES: usize = 8;

/// One kernel of a graph.
#[derive(Debug, Clone, PartialEq)]
pub struct Kernel {
    /// Its name in a capture.
    pub name: String,
    /// What it computes.
    pub op: Op,
    /// How it sums.
    pub summing: Summing,
    /// What is wrong with it.
    pub flaw: Option<Flaw>,
}

/// A fault in a kernel. All but a wrong formula are in its first output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    /// The mistake that its [`Op`] has.
    Formula,
    /// This value, counted round the output, is doubled and negated.
    OneValue(usize),
    /// The columns after the last whole vector are not written.
    SkippedTail,
    /// Every value has the wrong sign.
    Sign,
    /// Every other column is too large by this share.
    Imprecise(f64),
    /// This value, counted round the output, is a NaN.
    Nan(usize),
    /// The last vector of each row is stored whole, past the row's end.
    Overrun,
}

impl Flaw {
    fn spoil(self, writes: &mut Vec<Write>) {
        let Some(&first) = writes.first() else { return };
        let count = writes.iter().take_while(|write| write.slot == first.slot).count();
        let output = &mut writes[..count];
        let end = output[count - 1].column + 1;
        let tail = (end - first.column) % LANES;
        match self {
            Self::Formula => {}
            Self::OneValue(index) => output[index % count].value *= -2.0,
            Self::Nan(index) => output[index % count].value = f64::NAN,
            Self::Sign => output.iter_mut().for_each(|write| write.value = -write.value),
            Self::Imprecise(share) => {
                output.iter_mut().step_by(2).for_each(|write| write.value *= 1.0 + share)
            }
            Self::SkippedTail => writes.retain(|write| write.slot != first.slot || write.column < end - tail),
            Self::Overrun => {
                let excess = (LANES - tail) % LANES;
                let mut strays = Vec::new();
                for last in output.iter().filter(|write| write.column + 1 == end) {
                    strays.extend((end..end + excess).map(|column| Write { column, ..*last }));
                }
                // First, so that the next row's own values replace those that fall on it.
                writes.splice(0..0, strays);
            }
        }
    }
}

impl Kernel {
    /// Runs one block, and returns what it stored or added.
    pub(super) fn run(&self, memory: &mut dyn Memory, call: &Call, block: usize) -> Vec<Write> {
        let mut writes = self.op.compute(memory, call, block, self.summing, self.flaw == Some(Flaw::Formula));
        if let Some(flaw) = self.flaw {
            flaw.spoil(&mut writes);
        }
        for write in &mut writes {
            let place = call.tensors[write.slot];
            write.value = round(place.dtype, write.value);
            let mut value = write.value;
            if self.op.adds() {
                value += place.get(memory, write.row, write.column);
            }
            place.set(memory, write.row, write.column, value);
        }
        writes
    }
}
