//! The filter flags that commands share.

use argtape_abi::{Role, Stage, TaskId};
use argtape_model::{Filter, KernelRef, SlotRef};

// Not a doc comment: clap would take it as the summary of each command that flattens this.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters (repeatable)")]
pub(super) struct Filters {
    /// Only this task, in decimal or 0x hex
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    task: Vec<TaskId>,
    /// Only tasks that run this kernel
    #[arg(long, value_name = "ID|NAME")]
    func: Vec<KernelRef>,
    /// Only this argument: its name, or its position, tensors first
    #[arg(long, value_name = "N|NAME", value_delimiter = ',')]
    slot: Vec<SlotRef>,
    /// Only records taken before dispatch, or after completion
    #[arg(long, value_name = "before|after")]
    stage: Vec<Stage>,
    /// Only arguments with this role
    #[arg(long, value_name = "input|output|inout")]
    role: Vec<Role>,
    /// Only this rank
    #[arg(long, value_name = "N", value_delimiter = ',')]
    rank: Vec<u32>,
    /// Only this run of each rank
    #[arg(long, value_name = "K", value_delimiter = ',')]
    dispatch: Vec<u32>,
}

impl From<Filters> for Filter {
    fn from(flags: Filters) -> Self {
        let mut filter = Self::default();
        filter.tasks = flags.task;
        filter.funcs = flags.func;
        filter.add_slots(flags.slot);
        filter.stages = flags.stage;
        filter.roles = flags.role;
        filter.ranks = flags.rank;
        filter.dispatches = flags.dispatch;
        filter
    }
}
