//! Lays the run's bytes out as the golden's are.

use std::collections::HashSet;

use argtape_abi::{DType, Stage};
use argtape_flow::{AccessIx, Flow};
use argtape_model::View;
use argtape_numeric::{Array, Comparator, convert, decoded};

use super::matched::{GoldenMatch, GoldenPart, values_for};
use crate::{Golden, Result};

/// Where the run's value of one element of a golden comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// Nothing shows it, and no recorded task writes it.
    Untouched,
    /// No task writes it, and this is what it held all along.
    Initial,
    /// The part with this number holds it, but its bytes are not there.
    Lacking(u32),
    /// The part with this number.
    Part(u32),
}

/// The run's side of a golden. What is not known has the golden's value, and so compares as equal.
pub(crate) struct Assembly {
    pub actual: Vec<u8>,
    /// In a dtype that holds the values of both sides.
    pub expected: Array,
    /// The dtypes of the run's side and of the golden.
    pub dtypes: [DType; 2],
    pub sources: Vec<Source>,
}

impl Assembly {
    pub fn new(found: &GoldenMatch, golden: &Golden) -> Result<Self> {
        let own = found.dtype().unwrap_or(golden.dtype);
        let values = values_for(golden, own)?;
        let dtypes = [own, values.dtype()];
        let dtype = Comparator::common_dtype(own, values.dtype());
        let values = if values.dtype() == dtype { values } else { values.cast(dtype)? };
        let shape = match found.parts.as_slice() {
            [only] if only.view.numel() == golden.elements() && golden.shape.len() < 2 => {
                only.view.shape().iter().map(|&len| len.into()).collect()
            }
            _ => values.shape().to_vec(),
        };
        let expected = Array::new(dtype, &shape, values.into_bytes())?;
        let sources = vec![Source::Untouched; expected.bytes().len() / dtype.size()];
        Ok(Self { actual: expected.bytes().to_vec(), expected, dtypes, sources })
    }

    /// The part's view, in the common dtype.
    fn view_of(&self, part: &GoldenPart) -> Option<View> {
        View::new(self.expected.dtype(), part.view.shape(), part.view.strides(), part.view.start_offset())
            .ok()
    }

    /// The part's share of `whole`, which is `actual` or the bytes of `expected`.
    pub fn share(&self, part: &GoldenPart, whole: &[u8]) -> Option<Vec<u8>> {
        let view = self.view_of(part)?;
        let mut bytes = vec![0; view.bytes() as usize];
        view.gather(whole, 0, &mut bytes).ok()?;
        Some(bytes)
    }

    /// Lays part number `number` over the earlier ones. `bytes` are in the slot's dtype.
    pub fn lay(&mut self, number: usize, part: &GoldenPart, bytes: Option<&[u8]>) {
        let widened = bytes.and_then(|bytes| convert(part.view.dtype(), bytes, self.expected.dtype()).ok());
        let widened =
            widened.filter(|bytes| self.view_of(part).is_some_and(|view| view.bytes() == bytes.len() as u64));
        let source =
            if widened.is_some() { Source::Part(number as u32) } else { Source::Lacking(number as u32) };
        if let Some((view, bytes)) =
            self.view_of(part).zip(widened.or_else(|| self.share(part, self.expected.bytes())))
        {
            // A part lies inside its golden, or it would not have been placed there.
            let _ = view.scatter(&bytes, 0, &mut self.actual);
        }
        for element in part.elements() {
            if let Some(known) = self.sources.get_mut(element) {
                *known = source;
            }
        }
    }

    /// Of several records that may each show a group's settled bytes, the one nearest to the golden.
    pub fn nearest(&self, part: &GoldenPart, mut candidates: Vec<Vec<u8>>) -> Option<Vec<u8>> {
        if candidates.len() < 2 {
            return candidates.pop();
        }
        let expected = decoded(self.expected.dtype(), &self.share(part, self.expected.bytes())?);
        let apart = |bytes: &Vec<u8>| -> f64 {
            let errors =
                decoded(part.view.dtype(), bytes).into_iter().zip(&expected).map(|(a, b)| (a - b).abs());
            errors.filter(|error| error.is_finite()).sum()
        };
        candidates.into_iter().min_by(|a, b| apart(a).total_cmp(&apart(b)))
    }

    /// Fills in what no task writes, from the records of those that read it.
    pub fn add_reads(&mut self, flow: &Flow, buffer: u32) -> Result<()> {
        let mut seen = HashSet::new();
        let shows = |&read: &AccessIx| {
            let access = flow.access(read);
            access.buffer == Some(buffer) && access.role.reads() && flow.sets.has_unwritten(access.past)
        };
        for read in flow.in_order().filter(shows) {
            if flow.view(read).dtype() != self.dtypes[0] || seen.contains(&flow.access(read).view) {
                continue;
            }
            if let Some(bytes) = flow.recorded(read, Stage::Before)? {
                seen.insert(flow.access(read).view);
                let part = GoldenMatch::of_tiles(flow, &[read], Stage::Before).parts.remove(0);
                self.add_initial(part.elements(), self.dtypes[0], &bytes);
            }
        }
        Ok(())
    }

    /// The same from `bytes`, which hold the values of these elements.
    pub fn add_initial(&mut self, elements: impl Iterator<Item = usize>, dtype: DType, bytes: &[u8]) {
        let Ok(bytes) = convert(dtype, bytes, self.expected.dtype()) else { return };
        let size = self.expected.dtype().size();
        for (element, value) in elements.zip(bytes.chunks_exact(size)) {
            if self.sources.get(element) == Some(&Source::Untouched) {
                self.sources[element] = Source::Initial;
                self.actual[element * size..][..size].copy_from_slice(value);
            }
        }
    }

    /// Makes the first contents that are wrong unknown. Returns whether there were any.
    pub fn forget_initial(&mut self, is_wrong: &[bool]) -> bool {
        let size = self.expected.dtype().size();
        let mut has_any = false;
        for (element, (source, &is_wrong)) in self.sources.iter_mut().zip(is_wrong).enumerate() {
            if is_wrong && *source == Source::Initial {
                let bytes = element * size..(element + 1) * size;
                self.actual[bytes.clone()].copy_from_slice(&self.expected.bytes()[bytes]);
                *source = Source::Untouched;
                has_any = true;
            }
        }
        has_any
    }

    /// Whether the golden has a zero there, of either sign.
    pub fn expects_zero(&self, element: usize) -> bool {
        let packed = self.expected.dtype().values_per_element();
        (element * packed..(element + 1) * packed)
            .all(|at| self.expected.get(at).is_some_and(|it| it.to_f64() == 0.0))
    }
}
