//! The tasks that a task's source says must come first.

use crew_protocol::Task;

use crate::TaskId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blockers {
    pub open: Vec<TaskId>,
    pub closed: Vec<TaskId>,
}

impl Blockers {
    /// A blocker that is named but does not block is closed.
    pub fn of(source: &str, task: &Task) -> Self {
        let mut blockers = Self::default();
        let named = task.blocked_by.iter().chain(&task.closed_blockers);
        for id in named.filter(|id| **id != task.id) {
            match task.blocked && !task.closed_blockers.contains(id) {
                true => blockers.open.push(TaskId::new(source, id)),
                false => blockers.closed.push(TaskId::new(source, id)),
            }
        }
        blockers
    }
}
