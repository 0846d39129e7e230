//! Reading a piece of any form.

use std::io;

use crate::chunk::ChunkFile;
use crate::gather::Gatherer;
use crate::recipe::{self, Recipe};

/// Fills `piece`; false if the file does not hold it. A gathered piece is checked here, and any other by the caller.
pub(crate) fn read(file: &ChunkFile, gatherer: &Gatherer, offset: u64, piece: &mut [u8]) -> io::Result<bool> {
    let Some(trailer) = recipe::trailer_of(offset) else { return file.fill(offset, piece) };
    match Recipe::read(file, trailer)? {
        Some((Recipe::Patch(stretches), start)) => recipe::patch(file, &stretches, start, piece),
        Some((Recipe::Gather(gather), _)) => gatherer.read(file, &gather, piece),
        None => Ok(false),
    }
}
