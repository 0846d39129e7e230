//! Which of a scene's buffers are taken once.

use argtape_model::text;

use super::{Scene, located};
use crate::Result;
use crate::config::EVERY_READ_ONLY_BUFFER;

impl Scene {
    /// For each buffer, whether `names` pick it. Naming one that does not stay as it is, is an error.
    pub(super) fn taken_once(&self, names: &[String]) -> Result<Vec<bool>> {
        let mut taken = vec![false; self.buffers.len()];
        if names.is_empty() {
            return Ok(taken);
        }
        let mut is_read = vec![false; self.buffers.len()];
        let mut writers = vec![None; self.buffers.len()];
        for task in &self.tasks {
            for &(buffer, _, role) in &task.tensors {
                is_read[buffer] |= role.reads();
                if role.writes() {
                    writers[buffer].get_or_insert(task);
                }
            }
        }
        for name in names {
            if name == EVERY_READ_ONLY_BUFFER {
                for (index, buffer) in self.buffers.iter().enumerate() {
                    taken[index] |= is_read[index] && writers[index].is_none() && !buffer.window;
                }
                continue;
            }
            let refused =
                |line, why: &str| located(&self.path, line, &format!("--dump-once {name:?}: {why}"));
            let Some(index) = self.buffers.iter().position(|buffer| buffer.name == *name) else {
                let known = text::list(self.buffers.iter().map(|buffer| &buffer.name), 12);
                return Err(refused(None, &format!("no buffer has that name; there are {known}")));
            };
            if let Some(task) = writers[index] {
                return Err(refused(task.line, "a task writes that buffer, so one copy cannot stand for it"));
            }
            if self.buffers[index].window {
                return Err(refused(None, "other ranks can write a window, so one copy cannot stand for it"));
            }
            taken[index] = true;
        }
        Ok(taken)
    }
}
