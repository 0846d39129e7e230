//! What a capture tells of how its kernels are to be built.

use std::path::Path;

use argtape_abi::{CoreKind, FuncId};
use argtape_kernel::{Kernel, Toolchain};
use argtape_model::{self as model, Capture, KernelRef, Run};

use crate::Result;

/// The kernel in `path`, as `func` of `capture`. With [`Toolchain::simpler`], it is built for the chip and the kind
/// of core that ran it, unless the toolchain's target says otherwise.
pub fn open_kernel(
    path: &Path,
    func: &KernelRef,
    capture: &Capture,
    toolchain: &Toolchain,
) -> Result<Kernel> {
    let mut toolchain = toolchain.clone();
    let target = &mut toolchain.target;
    for run in capture.runs().iter().filter(|_| toolchain.simpler.is_some()) {
        target.platform = target.platform.or_else(|| run.meta().platform.as_ref()?.parse().ok());
        if target.core.is_none() {
            target.core = core_of(func, run)?;
        }
    }
    Ok(Kernel::open_with(path, &toolchain)?)
}

fn core_of(func: &KernelRef, run: &Run) -> Result<Option<CoreKind>> {
    let meta = run.meta();
    let is_it = |id: FuncId| func.names(id, meta);
    let listed = meta.kernels.iter().find_map(|(&id, kernel)| kernel.core.filter(|_| is_it(id)));
    if listed.is_some() {
        return Ok(listed);
    }
    Ok(run.tasks()?.peek_all().find_map(|task| match task.kernels {
        model::Kernels::Placed(lanes) => lanes.iter().find(|&(_, id)| is_it(id)).map(|(lane, _)| lane.kind()),
        model::Kernels::Listed([Some(first), _, Some(_)]) if is_it(first) => Some(CoreKind::Aic),
        model::Kernels::Listed([_, second, third]) => {
            second.into_iter().chain(third).any(is_it).then_some(CoreKind::Aiv)
        }
        _ => None,
    }))
}
