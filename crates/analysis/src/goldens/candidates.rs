//! The places of a run that have a golden's size and shape.

use std::collections::{BTreeMap, HashSet};

use argtape_abi::{DType, Stage};
use argtape_flow::{AccessIx, Flow, Set};
use argtape_model::View;

use super::matched::{GoldenMatch, holds_bits_of};
use crate::Golden;

/// A runtime rounds a buffer's size up to at most this many bytes.
const PADDING: u64 = 1024;

/// What a golden could stand for.
pub(super) struct Candidates<'a> {
    pub flow: &'a Flow,
    is_result: Vec<bool>,
    /// For each buffer, the writes that last to the end, in order.
    final_writes: BTreeMap<u32, Vec<AccessIx>>,
    /// Writes without an address that could be the tiles of one buffer.
    families: Vec<Vec<AccessIx>>,
}

impl<'a> Candidates<'a> {
    pub fn of(flow: &'a Flow) -> Self {
        let mut is_result = vec![false; flow.access_count()];
        for write in flow.results() {
            is_result[write] = true;
        }
        let mut final_writes = BTreeMap::<_, Vec<_>>::new();
        for write in flow.in_order().filter(|&write| flow.lasts(write)) {
            if let Some(buffer) = flow.access(write).buffer {
                final_writes.entry(buffer).or_default().push(write);
            }
        }
        for writes in final_writes.values_mut() {
            keep_last_of_each_view(flow, writes);
        }
        Self { flow, is_result, final_writes, families: families(flow) }
    }

    /// The writes to a buffer that last to the end, in order.
    pub fn final_writes(&self, buffer: Option<u32>) -> &[AccessIx] {
        buffer.and_then(|buffer| self.final_writes.get(&buffer)).map_or(&[], Vec::as_slice)
    }

    /// The writes that could be the other tiles of `write`'s buffer, with `write`.
    pub fn tiles_beside(&self, write: AccessIx) -> &[AccessIx] {
        match self.flow.access(write).buffer {
            None => self.families.iter().find(|family| family.contains(&write)).map_or(&[], Vec::as_slice),
            buffer => self.final_writes(buffer),
        }
    }

    /// Whether these writes are of one type, and their buffer or they themselves end where the golden does.
    pub fn spans(&self, writes: &[AccessIx], golden: &Golden) -> bool {
        let Some(end) = self.end(writes) else { return false };
        end == golden.elements()
            || (end < golden.elements() && self.has_room(writes[0], golden) == Some(true))
    }

    /// The element after the last that is written; `None` if the types differ.
    fn end(&self, writes: &[AccessIx]) -> Option<u64> {
        let dtype = self.flow.view(*writes.first()?).dtype();
        let views = || writes.iter().map(|&write| self.flow.view(write));
        if views().any(|view| view.dtype() != dtype) {
            return None;
        }
        views().map(|view| view.start_offset() + view.extent()).max()
    }

    /// Whether the write's buffer has the golden's size, if its size is known.
    fn has_room(&self, write: AccessIx, golden: &Golden) -> Option<bool> {
        let needed = golden.elements().saturating_mul(self.flow.view(write).dtype().size() as u64);
        let bytes = self.flow.buffer_of(write)?.bytes?;
        Some(bytes >= needed && bytes - needed < PADDING.min(needed.div_ceil(4)))
    }

    pub fn is_run_input(&self, read: AccessIx) -> bool {
        let access = self.flow.access(read);
        access.role.reads() && access.past == Set::UNWRITTEN
    }

    /// The run's inputs with the golden's dtype and shape.
    pub fn inputs(&self, golden: &Golden) -> Vec<GoldenMatch> {
        let mut seen = HashSet::new();
        let mut reads = self.sized(golden);
        reads.retain(|&read| {
            let access = self.flow.access(read);
            self.flow.view(read).dtype() == golden.dtype
                && self.is_run_input(read)
                && access.buffer.is_none_or(|buffer| seen.insert((buffer, access.view)))
        });
        self.shaped(reads, golden, Stage::Before)
    }

    /// The outputs that no later task reads, whole or as tiles that fill the golden.
    pub fn results(&self, golden: &Golden) -> Vec<GoldenMatch> {
        let mut writes = self.outputs(golden);
        writes.retain(|&write| self.is_result[write]);
        let is_whole: HashSet<AccessIx> = writes.iter().copied().collect();
        let mut fits = Vec::new();
        for fit in self.shaped(writes, golden, Stage::After) {
            // Later tasks may have overwritten some of the slot.
            let write = fit.parts[0].access;
            let tiles = self.final_writes(self.flow.access(write).buffer);
            let is_patched = tiles.len() > 1
                && self.flow.view(write).is_contiguous()
                && self.end(tiles) == Some(golden.elements());
            fits.push(if is_patched { GoldenMatch::of_tiles(self.flow, tiles, Stage::After) } else { fit });
        }
        for tiles in self.tilings(golden) {
            let has_result = tiles.iter().any(|&write| self.is_result[write]);
            if has_result && self.fills(tiles, golden) && !tiles.iter().any(|write| is_whole.contains(write))
            {
                fits.push(GoldenMatch::of_tiles(self.flow, tiles, Stage::After));
            }
        }
        let mut seen = HashSet::new();
        fits.retain(|fit| seen.insert(fit.end()));
        fits
    }

    /// Any output of the golden's shape, whole or in tiles.
    pub fn intermediates(&self, golden: &Golden) -> Vec<GoldenMatch> {
        let mut fits = self.shaped(self.outputs(golden), golden, Stage::After);
        for tiles in self.tilings(golden).filter(|tiles| tiles.len() > 1 && self.fills(tiles, golden)) {
            fits.push(GoldenMatch::of_tiles(self.flow, tiles, Stage::After));
        }
        fits
    }

    /// The results that could be a part of the golden. Only their values can tell.
    pub fn pieces(&self, golden: &Golden) -> Vec<GoldenMatch> {
        let is_piece = |tiles: &&[AccessIx]| {
            tiles.iter().any(|&write| self.is_result[write])
                && !self.fills(tiles, golden)
                && self.has_room(tiles[0], golden) != Some(false)
        };
        let pieces = self.tilings(golden).filter(is_piece);
        let place = |tiles: &[AccessIx]| GoldenMatch {
            is_guess: !self.spans(tiles, golden),
            ..GoldenMatch::of_tiles(self.flow, tiles, Stage::After)
        };
        pieces.map(place).collect()
    }

    /// The lists of writes that lie inside the golden, were it their buffer.
    fn tilings(&self, golden: &Golden) -> impl Iterator<Item = &[AccessIx]> {
        let lists = self.final_writes.values().chain(&self.families).map(Vec::as_slice);
        lists.filter(|writes| {
            self.end(writes).is_some_and(|end| end <= golden.elements())
                && are_comparable(golden.dtype, self.flow.view(writes[0]).dtype())
        })
    }

    fn fills(&self, writes: &[AccessIx], golden: &Golden) -> bool {
        let written = writes.iter().map(|&write| self.flow.view(write).numel()).fold(0, u64::saturating_add);
        written >= golden.elements() && self.end(writes) == Some(golden.elements())
    }

    fn sized(&self, golden: &Golden) -> Vec<AccessIx> {
        let fits =
            |view: &View| view.numel() == golden.elements() && are_comparable(golden.dtype, view.dtype());
        self.flow.in_order().filter(|&access| fits(self.flow.view(access))).collect()
    }

    fn outputs(&self, golden: &Golden) -> Vec<AccessIx> {
        let mut writes = self.sized(golden);
        writes.retain(|&write| self.flow.access(write).role.writes());
        let mut seen = HashSet::new();
        writes.reverse();
        writes.retain(|&write| {
            self.flow.group_of(write).is_none_or(|group| seen.insert((group, self.flow.access(write).view)))
        });
        writes.reverse();
        writes
    }

    /// The same shape goes before the same number of elements, which counts since dumps often hold a matrix flat.
    fn shaped(&self, mut accesses: Vec<AccessIx>, golden: &Golden, stage: Stage) -> Vec<GoldenMatch> {
        let has_shape = |&access: &AccessIx| {
            let own = self.flow.view(access).shape().iter().map(|&len| u64::from(len));
            own.filter(|&len| len != 1).eq(golden.shape.iter().copied().filter(|&len| len != 1))
        };
        let has_dtype = |&access: &AccessIx| self.flow.view(access).dtype() == golden.dtype;
        if accesses.iter().any(|access| has_shape(access) && has_dtype(access)) {
            accesses.retain(has_shape);
        }
        accesses.retain(|&access| {
            let own: Vec<u64> = self.flow.view(access).shape().iter().map(|&len| len.into()).collect();
            has_shape(&access) || merges_axes_of(&own, &golden.shape) || merges_axes_of(&golden.shape, &own)
        });
        accesses.into_iter().map(|access| GoldenMatch::of_slot(self.flow, access, stage)).collect()
    }
}

/// Whether `coarse` is `fine` with some neighbouring axes merged, as `[8, 64]` is of `[2, 4, 64]`.
fn merges_axes_of(coarse: &[u64], fine: &[u64]) -> bool {
    let products = |shape: &[u64]| -> HashSet<u64> {
        let running = shape.iter().scan(1u64, |product, &len| {
            *product = product.saturating_mul(len);
            Some(*product)
        });
        running.chain([1]).collect()
    };
    products(coarse).is_subset(&products(fine))
}

/// Whether a golden of one dtype can describe a slot of another.
fn are_comparable(golden: DType, own: DType) -> bool {
    let is_plain = |dtype: DType| dtype != DType::Unknown && dtype.values_per_element() == 1;
    golden == own
        || holds_bits_of(golden, own)
        || (is_plain(golden) && is_plain(own) && golden.is_float() == own.is_float())
}

fn keep_last_of_each_view(flow: &Flow, writes: &mut Vec<AccessIx>) {
    let mut seen = HashSet::new();
    writes.reverse();
    writes.retain(|&write| seen.insert(flow.access(write).view));
    writes.reverse();
}

/// Without addresses, a view still says where it starts in its buffer. One slot of one kernel mostly stays in one
/// buffer; and where several kernels share a result, each but the first starts somewhere inside it.
fn families(flow: &Flow) -> Vec<Vec<AccessIx>> {
    let mut by_slot = BTreeMap::<_, Vec<AccessIx>>::new();
    for write in flow.in_order() {
        let access = flow.access(write);
        if access.role.writes() && access.buffer.is_none() && flow.view(write).numel() > 0 {
            let key = (flow.view(write).dtype() as u8, flow.task_of(write).kernels, access.slot);
            by_slot.entry(key).or_default().push(write);
        }
    }
    let mut families = Vec::new();
    let mut by_dtype = BTreeMap::<_, Vec<Vec<AccessIx>>>::new();
    for ((dtype, ..), mut writes) in by_slot {
        keep_last_of_each_view(flow, &mut writes);
        if writes.iter().any(|&write| flow.view(write).start_offset() > 0) {
            by_dtype.entry(dtype).or_default().push(writes.clone());
            families.push(writes);
        }
    }
    for parts in by_dtype.into_values().filter(|parts| parts.len() > 1) {
        let mut writes = parts.concat();
        writes.sort_by_key(|&write| flow.step_of(write));
        keep_last_of_each_view(flow, &mut writes);
        families.push(writes);
    }
    families
}
