//! Putting pieces in the file so that no bytes go there twice, as far as bounded tables remember them.

use argtape_model::Digest;

use super::batcher::Batcher;
use super::blocks::{Block, Blocks, Repeat};
use super::location::{Form, Location, Stretch};
use super::piece_buffer::PieceBytes;
use super::recent::Recent;
use super::retention::{Owner, Retention};
use crate::layout::recipe::{Recipe, Start, TRAILER_BYTES};

/// Pieces from this size on have their own table, so that many small ones cannot push out a weight.
const LARGE_BYTES: usize = 16 << 10;
/// The small table stays in a core's cache.
const SMALL_GENERATION: usize = 7 << 10;
/// The large one remembers at least 3.5 GiB.
const LARGE_GENERATION: usize = 224 << 10;
/// No stretch takes more of a recipe, and nor does the recipe's own start.
const STRETCH_BYTES: usize = 16;

pub(super) struct Store {
    small_pieces: Recent<Digest, Location>,
    large_pieces: Recent<Digest, Location>,
    /// By the digest of the recipe.
    gathers: Recent<Digest, Location>,
    pub blocks: Blocks,
    pub retention: Option<Retention>,
    /// In the file, after sharing and eviction.
    pub bytes: u64,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            small_pieces: Recent::new(SMALL_GENERATION),
            large_pieces: Recent::new(LARGE_GENERATION),
            gathers: Recent::new(LARGE_GENERATION),
            blocks: Blocks::default(),
            retention: None,
            bytes: 0,
        }
    }
}

impl Store {
    fn table(&mut self, len: usize) -> &mut Recent<Digest, Location> {
        if len >= LARGE_BYTES { &mut self.large_pieces } else { &mut self.small_pieces }
    }

    pub fn find(&mut self, digest: Digest, len: usize) -> Option<Location> {
        let location = self.table(len).find(digest)?;
        let is_freed = self.retention.as_ref().is_some_and(|it| it.stretches(location).is_empty());
        (!is_freed).then_some(location)
    }

    /// Stores a piece, for no more than its length. `repeat` comes with the piece's offset in its payload.
    #[inline]
    pub fn put(
        &mut self,
        batcher: &mut Batcher,
        owner: Owner,
        piece: impl PieceBytes,
        digest: Digest,
        repeat: Option<(&mut Repeat, u64)>,
    ) -> Location {
        let len = piece.bytes().len();
        if let Some(location) = self.find(digest, len) {
            if let Some((repeat, from)) = repeat
                && repeat.is_first
                && location.form == Form::Plain
            {
                self.blocks.insert_all(&repeat.cut(from, piece.bytes()), location);
            }
            self.hold(owner, location);
            return location;
        }
        let mut blocks = Vec::new();
        if let Some((repeat, from)) = repeat
            && self.blocks.is_promising(repeat)
        {
            blocks = repeat.cut(from, piece.bytes());
            let retention = self.retention.as_ref();
            self.blocks.find(repeat, &mut blocks, |stretch| retention.is_none_or(|it| it.keeps(stretch)));
        }
        let location = if gains_by_patch(&blocks, len) {
            self.put_patched(batcher, piece.bytes(), &blocks)
        } else {
            let location = batcher.store(piece);
            self.bytes += len as u64;
            self.blocks.insert_all(&blocks, location);
            if let Some(retention) = &mut self.retention {
                retention.add(location, &[location.stretch(len)]);
            }
            location
        };
        self.table(len).insert(digest, location);
        self.hold(owner, location);
        location
    }

    fn put_patched(&mut self, batcher: &mut Batcher, piece: &[u8], blocks: &[Block]) -> Location {
        let mut stretches: Vec<Stretch> = Vec::new();
        for block in blocks {
            let stretch = block.found.clone().unwrap_or_else(|| {
                let location = batcher.store(&piece[block.bytes.clone()]);
                self.bytes += block.bytes.len() as u64;
                self.blocks.insert(block, location);
                location.stretch(block.bytes.len())
            });
            match stretches.last_mut() {
                Some(last) if last.end == stretch.start => last.end = stretch.end,
                _ => stretches.push(stretch),
            }
        }
        let listed = |stretch: &Stretch| {
            let location = Location::of(stretch);
            let start = match batcher.offset(location) {
                Some(offset) => Start::At(offset),
                None => Start::Back(batcher.next_location().offset - location.offset),
            };
            (start, (stretch.end - stretch.start) as u32)
        };
        let recipe = Recipe::Patch(stretches.iter().map(listed).collect()).encode();
        let start = batcher.store(&recipe[..]);
        self.bytes += recipe.len() as u64;
        let location = trailer(start, &recipe, Form::Patched);
        if let Some(retention) = &mut self.retention {
            stretches.push(start.stretch(recipe.len()));
            retention.add(location, &stretches);
        }
        location
    }

    /// Stores a piece that `recipe` gathers from `sources`, which are kept. Like an entry, such a recipe is no payload:
    /// it does not count as stored, and is never freed.
    pub fn put_gathered(
        &mut self,
        batcher: &mut Batcher,
        owner: Owner,
        recipe: &Recipe,
        sources: impl Iterator<Item = Location>,
    ) -> Location {
        let recipe = recipe.encode();
        let key = Digest::of(&recipe);
        let location = self.gathers.find(key).unwrap_or_else(|| {
            let location = trailer(batcher.store(&recipe[..]), &recipe, Form::Gathered);
            self.gathers.insert(key, location);
            location
        });
        if let Some(retention) = &mut self.retention
            && retention.stretches(location).is_empty()
        {
            let used: Vec<Stretch> =
                sources.flat_map(|source| retention.stretches(source)).cloned().collect();
            retention.add(location, &used);
        }
        self.hold(owner, location);
        location
    }

    #[inline]
    pub fn hold(&mut self, owner: Owner, location: Location) {
        if let Some(retention) = &mut self.retention {
            retention.hold(owner, location);
        }
    }

    /// Gives bytes back, once the entries pushed so far are in the file.
    pub fn free(&mut self, batcher: &mut Batcher, unused: Vec<Stretch>) {
        for stretch in unused {
            self.bytes -= stretch.end - stretch.start;
            batcher.free(Location::of(&stretch), (stretch.end - stretch.start) as usize);
        }
    }
}

/// The location of the piece whose recipe is stored at `start`.
fn trailer(start: Location, recipe: &[u8], form: Form) -> Location {
    Location { offset: start.offset + (recipe.len() - TRAILER_BYTES) as u32, form, ..start }
}

/// A patch is slower to read than plain bytes, so it has to save an eighth.
fn gains_by_patch(blocks: &[Block], len: usize) -> bool {
    let found: usize =
        blocks.iter().filter(|block| block.found.is_some()).map(|block| block.bytes.len()).sum();
    let recipe = (blocks.chunk_by(Block::runs_into).count() + 1) * STRETCH_BYTES + TRAILER_BYTES;
    found >= recipe + len / 8
}
