//! What a listing says about the tasks that crew still holds.

use crew_run::TaskId;

use crate::{Listing, Runs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The task is terminal and its run complete: remove the workspace if that is safe.
    Reap(TaskId),
    /// The task is terminal but its run unfinished, or it has been reopened.
    Flag { task: TaskId, terminal: bool },
}

/// Absence from a listing says nothing: only a task that is listed as terminal is reaped.
pub fn endings(listing: &Listing, runs: &Runs) -> Vec<Ending> {
    let ending = |listed: &crew_protocol::Task| {
        let task = TaskId::new(&listing.source, &listed.id);
        let run = runs.get(&task)?;
        let terminal = listed.terminal;
        // What was closed is the other machine's work, so a person decides about this one.
        if terminal && run.is_complete() && run.lease_lost_to().is_none() {
            return Some(Ending::Reap(task));
        }
        // Its own writeback may have closed it, a moment before the run is complete.
        if terminal && run.is_decided() {
            return None;
        }
        (terminal != run.task_terminal).then_some(Ending::Flag { task, terminal })
    };
    listing.tasks.iter().filter_map(ending).collect()
}
