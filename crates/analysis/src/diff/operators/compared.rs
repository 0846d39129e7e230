//! What is found of the arguments of a pair of calls.

use argtape_abi::{DType, Slot};
use argtape_model::{Digest, Record};
use argtape_numeric::{Distance, Spread};
use argtape_render::reason::ArgumentDifference;

use super::arguments::shape;
use super::gaps::Gap;
use crate::Side;

/// Rows shorter than this are measured several at a time.
const SHORT_ROW: u32 = 16;

/// The content keys, dtypes and length of a pair of tensors.
pub(super) type Key = ([Digest; 2], [DType; 2], u64);

/// How a pair of tensors compares, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// Equal, or apart by rounding.
    Fine,
    Unknown,
    /// Rounding changed a choice, here or before; or the runs fill padding differently.
    Chosen,
    Wrong,
}

/// A pair of tensors, judged.
#[derive(Debug, Clone)]
pub(super) struct ComparedTensor {
    /// In A and in B.
    pub records: [Record; 2],
    /// What it is remembered by, if both runs have its bytes or a checksum.
    pub key: Option<Key>,
    pub gap: Gap,
    pub verdict: Verdict,
    /// An earlier call had the same pair, so it did not arise here.
    pub is_known: bool,
    /// The run whose output does not fit its own inputs, and by how many times what rounding allows.
    pub misfit: Option<(Side, f64)>,
}

impl ComparedTensor {
    /// Its slot in A.
    pub fn slot(&self) -> Slot {
        self.records[0].slot
    }

    pub fn is_same(&self) -> bool {
        matches!(self.gap, Gap::Same)
    }

    pub fn is_wrong(&self) -> bool {
        self.verdict == Verdict::Wrong
    }
}

/// What a pair of calls was given.
#[derive(Default)]
pub(super) struct CallInputs {
    pub tensors: Vec<ComparedTensor>,
    /// The other arguments that differ, with A's slot where it has one.
    pub others: Vec<(Option<Slot>, ArgumentDifference)>,
    /// How many of those were compared.
    pub scalars: u64,
}

impl CallInputs {
    pub fn verdict(&self) -> Verdict {
        self.tensors.iter().map(|input| input.verdict).max().unwrap_or(Verdict::Fine)
    }

    pub fn spread(&self) -> Spread {
        self.tensors.iter().map(|input| input.gap.spread()).fold(Spread::default(), Spread::max)
    }

    /// The difference that goes into `output`. Where short rows are broadcast to long ones, one value makes a row.
    pub fn spread_into(&self, output: &Record) -> Spread {
        let row = |record: &Record| shape(record).last().copied().unwrap_or(1);
        let mut spread = self.spread();
        for input in self.tensors.iter().filter(|input| row(&input.records[0]) < row(output).min(SHORT_ROW)) {
            spread.row = spread.row.max(input.gap.spread().peak);
        }
        spread
    }

    pub fn are_same(&self) -> bool {
        self.tensors.iter().all(ComparedTensor::is_same)
    }

    /// Whether there are tensors, and all are the same.
    pub fn are_shown_same(&self) -> bool {
        self.are_same() && !self.tensors.is_empty()
    }

    /// How far apart the first tensor is.
    pub fn first_distance(&self) -> Option<&Distance> {
        self.tensors.first()?.gap.distance()
    }
}
