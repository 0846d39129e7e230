//! The tensor slots of a run's tasks. Those of a long run repeat a few forms, and each form is held once.

use argtape_abi::{Role, Slot};
use serde::Serialize;

use crate::sets::Set;
use crate::{AccessIx, TaskIx};

/// How a writer was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// The views overlap in one life of a buffer. This is exact.
    Address,
    /// The bytes are equal. Another task could have written the same ones.
    Content,
}

/// How a slot's record from before its task relates to what the kernel used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    /// The record is what the kernel saw.
    AsRecorded,
    /// The slot is shared with a group, so its records, before and after, hold the others' work so far.
    Shared,
    /// The task waits for some members of a group, and its record holds the unfinished work of the rest.
    BesideGroup,
    /// A writer let its consumers be dispatched early, so the record may be older than what the kernel read.
    Early,
}

/// One tensor slot of one task.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    /// The task.
    pub task: TaskIx,
    /// The slot.
    pub slot: Slot,
    /// What the task may do with it.
    pub role: Role,
    /// How `past` was found.
    pub by: Evidence,
    /// Whether its record is what the kernel saw.
    pub seen: Seen,
    /// Equal views of one run have equal numbers.
    pub view: u32,
    /// The buffer's number; `None` if the source does not tell, or the view is empty.
    pub buffer: Option<u32>,
    /// The last writes to these bytes before the task. A group counts with all members that come earlier, and a
    /// member has the writes from before its group.
    pub past: Set,
}

/// What an [`Access`] takes from its records alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub slot: Slot,
    pub role: Role,
    pub view: u32,
    pub buffer: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    task: TaskIx,
    form: u32,
    past: Set,
}

const USUAL: (Evidence, Seen) = (Evidence::Address, Seen::AsRecorded);

#[derive(Debug)]
pub(crate) struct Accesses {
    rows: Vec<Row>,
    forms: Vec<Form>,
    /// For each access, up to the last that is not [`USUAL`].
    remarks: Vec<(Evidence, Seen)>,
}

impl Accesses {
    pub fn with_capacity(accesses: usize) -> Self {
        Self { rows: Vec::with_capacity(accesses), forms: Vec::new(), remarks: Vec::new() }
    }

    /// Returns its number.
    pub fn add_form(&mut self, form: Form) -> u32 {
        self.forms.push(form);
        self.forms.len() as u32 - 1
    }

    pub fn push(&mut self, task: TaskIx, form: u32) {
        self.rows.push(Row { task, form, past: Set::UNWRITTEN });
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn get(&self, access: AccessIx) -> Access {
        let Row { task, form, past } = self.rows[access];
        let Form { slot, role, view, buffer } = self.forms[form as usize];
        let (by, seen) = self.remarks.get(access.position()).copied().unwrap_or(USUAL);
        Access { task, slot, role, by, seen, view, buffer, past }
    }

    pub fn iter(&self) -> impl Iterator<Item = Access> {
        AccessIx::range(0..self.len()).map(|access| self.get(access))
    }

    pub fn set_past(&mut self, access: AccessIx, past: Set, by: Evidence) {
        self.rows[access].past = past;
        self.remark(access, by, self.get(access).seen);
    }

    pub fn set_seen(&mut self, access: AccessIx, seen: Seen) {
        self.remark(access, self.get(access).by, seen);
    }

    fn remark(&mut self, access: AccessIx, by: Evidence, seen: Seen) {
        if access.position() < self.remarks.len() {
            self.remarks[access] = (by, seen);
        } else if (by, seen) != USUAL {
            self.remarks.resize(access.position(), USUAL);
            self.remarks.push((by, seen));
        }
    }
}
