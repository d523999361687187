//! What is on disk without a readable record to speak for it.

use crew_context::orphans;
use crew_run::{Records, Slug, TaskId, Undelivered, Unreadable};
use crew_workspace::Marker;

use crate::report::Flag;
use crate::{Inspector, words};

impl Inspector {
    pub(crate) fn leftovers(&self, records: &Records) -> Vec<Flag> {
        let mut flags: Vec<Flag> = records.unreadable.iter().map(unreadable).collect();
        let store = &self.context.store;
        for slug in store.slugs_with_leftovers().unwrap_or_default() {
            match store.load_leftover(&slug) {
                Ok(Some((task, writebacks))) => {
                    let flag = pending_writebacks(&writebacks);
                    flags.extend(flag.map(|mut flag| {
                        flag.message = format!(
                            "{task}: its run was undone or removed, and has left {}",
                            flag.message
                        );
                        flag.about(&task).of(&slug)
                    }));
                }
                Ok(None) => {}
                Err(damaged) => flags.push(unreadable(&damaged)),
            }
        }
        for (slug, directory) in orphans(&self.context, &records.runs) {
            // An agent can edit the marker, so it is believed only if it fits the directory.
            let task = Marker::read(&directory)
                .map(|marker| TaskId(marker.task_id))
                .filter(|task| Slug::possible(task).contains(&slug));
            // A command would take such a name for the run's.
            let runs = records.runs.iter().map(|it| &it.task_id);
            let is_own_name = TaskId::matching(slug.as_str(), runs).is_empty();
            let target = (task.map(|it| it.quoted())).or(is_own_name.then(|| slug.quoted()));
            let path = directory.display();
            let message = format!("an orphan workspace has no run record: {path}");
            flags.push(Flag {
                hint: target.map(|it| format!("crew cleanup {it} --force")),
                ..Flag::new("orphan-workspace", message).about(path).of(&slug)
            });
        }
        flags
    }
}

fn unreadable(file: &Unreadable) -> Flag {
    let message = format!("unreadable record, left alone with its workspace: {file}");
    let flag = Flag::new("unreadable-record", message);
    flag.about(file.path.display()).of(&file.slug)
}

pub(crate) fn pending_writebacks(writebacks: &Undelivered) -> Option<Flag> {
    let first = writebacks.all().first()?;
    let number = words::count(writebacks.all().len(), "pending writeback");
    let message = match &first.last_error {
        Some(error) => format!("{number}, retried at each poll; the last try failed: {error}"),
        None => format!("{number}, which the source has not acknowledged yet"),
    };
    Some(Flag::new("pending-writeback", message))
}
