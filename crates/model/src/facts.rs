//! What a source guarantees. Passes ask this, and never where a capture came from.

/// What can be relied on in one run's capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// The roles and views are those that the run's dependencies came from, and not a declaration beside them.
    pub roles_are_reliable: bool,
    /// A task that overwrites bytes lists the tasks that read them before among its dependencies.
    pub lists_write_after_read: bool,
    /// Every task has an entry, also one of which no argument was selected.
    pub lists_every_task: bool,
    /// Tasks are written as they run, so a capture that is cut short lacks the end of the run.
    pub is_written_as_it_runs: bool,
    /// It holds some tasks that were picked out of a run, under their own ids.
    pub is_subset: bool,
    /// The tasks that no other waits for, and that so make the run's results, are known to have entries.
    pub lists_last_tasks: bool,
    /// The run was stopped because no task ended in time, so those that never finished are what held it up.
    pub ended_in_a_hang: bool,
    /// Values pass from task to task unchanged. If not, the program slices, casts and adds them unrecorded.
    pub shows_every_move: bool,
    /// Every rank of the job was recorded, so one that is absent is missing.
    pub has_every_rank: bool,
    /// Nothing but the tasks may change a buffer that they use, so any other change is a fault.
    pub only_tasks_write: bool,
    /// A dump level and the kernels' signatures chose what was recorded, and argtape's flags cannot choose more.
    pub is_selected_by_signatures: bool,
}

impl Facts {
    /// What argtape's collectors guarantee.
    pub const RECORDED: Self = Self {
        roles_are_reliable: true,
        lists_write_after_read: true,
        lists_every_task: true,
        is_written_as_it_runs: true,
        is_subset: false,
        lists_last_tasks: true,
        ended_in_a_hang: false,
        shows_every_move: true,
        has_every_rank: true,
        only_tasks_write: true,
        is_selected_by_signatures: false,
    };

    /// What simpler's args dump guarantees.
    pub const DUMPED: Self = Self {
        roles_are_reliable: false,
        lists_write_after_read: false,
        lists_every_task: false,
        is_written_as_it_runs: false,
        is_subset: false,
        lists_last_tasks: false,
        ended_in_a_hang: false,
        shows_every_move: true,
        has_every_rank: true,
        only_tasks_write: true,
        is_selected_by_signatures: true,
    };

    /// What a dump of a framework's calls guarantees, such as msprobe's.
    pub const HOOKED: Self = Self {
        roles_are_reliable: true,
        shows_every_move: false,
        has_every_rank: false,
        is_selected_by_signatures: false,
        ..Self::DUMPED
    };
}

impl Default for Facts {
    fn default() -> Self {
        Self::RECORDED
    }
}
