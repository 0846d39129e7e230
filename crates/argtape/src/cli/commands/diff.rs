//! `argtape diff`.

use crate::cli::{Console, Outcome};

/// Not built yet
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Args {}

pub(super) fn run(_args: Args, _console: &mut Console) -> Outcome {
    Err(crate::Error::Usage("`diff` is not built yet".into()).into())
}
