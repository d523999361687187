//! What each task has done lately, for a timeline.

use crew_protocol::Usage;
use crew_run::{Mark, RunRecord, TaskId};
use jiff::Timestamp;

use crate::{Error, Inspector};

#[derive(Clone, Debug, PartialEq)]
pub struct Lane {
    pub task_id: TaskId,
    pub title: String,
    pub marks: Vec<Mark>,
    /// When its workspace was removed.
    pub removed_at: Option<Timestamp>,
    /// Of all its runs.
    pub usage: Usage,
}

impl Inspector {
    /// The tasks that are unfinished or have moved since then, archived ones too, in the order of their starts.
    pub fn lanes(&self, since: Timestamp) -> Result<Vec<Lane>, Error> {
        let store = &self.context.store;
        let mut lanes = Vec::new();
        for record in store.load_all()?.runs {
            let lane = lane(&record, self.context.look_at_agent(&record).usage, None);
            let has_moved = lane.marks.last().is_some_and(|it| it.at >= since);
            lanes.extend((has_moved || !record.is_complete()).then_some(lane));
        }
        let mut archives = store.archived_since(since);
        archives.retain(|it| !store.has_record(&it.record.slug));
        let archived = archives.iter().map(|it| {
            lane(
                &it.record,
                None,
                crew_run::Store::archived_at(&it.directory),
            )
        });
        lanes.extend(archived.filter(|lane| lane.marks.last().is_some_and(|it| it.at >= since)));
        lanes.sort_by_key(|lane| {
            lane.marks
                .iter()
                .find(|it| it.stretch != crew_run::Stretch::Waiting)
                .map(|it| it.at)
        });
        Ok(lanes)
    }
}

fn lane(record: &RunRecord, current: Option<Usage>, removed_at: Option<Timestamp>) -> Lane {
    let earlier = record.earlier_runs.iter().filter_map(|it| it.usage);
    Lane {
        task_id: record.task_id.clone(),
        title: record.title.clone().unwrap_or_default(),
        marks: record.timeline(),
        removed_at,
        usage: earlier.chain(current.or(record.usage)).sum(),
    }
}
