//! Finds the task that a person named, wherever it is: recorded, queued or archived.

use std::slice;

use crew_context::Sessions;
use crew_run::{Records, RunRecord, Slug, TaskId};
use crew_session::Probes;
use jiff::Timestamp;
use serde_json::Value;

use crate::report::{self, Flag, Run, TaskReport};
use crate::{Depth, Error, Inspector, TreeView, run_view};

/// The one task that `name` means, if any.
pub(crate) fn choose<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a TaskId>,
) -> Result<Option<TaskId>, Error> {
    match TaskId::matching(name, known).as_slice() {
        [] => Ok(None),
        [task] => Ok(Some((*task).clone())),
        several => Err(Error::AmbiguousTask {
            name: name.to_owned(),
            candidates: several.iter().map(|task| task.quoted()).collect(),
        }),
    }
}

pub(crate) fn find<'a>(name: &str, records: &'a Records) -> Result<Option<&'a RunRecord>, Error> {
    let task = choose(name, records.runs.iter().map(|record| &record.task_id))?;
    Ok((records.runs.iter()).find(|record| Some(&record.task_id) == task.as_ref()))
}

impl Inspector {
    /// The sources are listed only for a task that has no record, or to `refresh`.
    pub fn task(&self, name: &str, refresh: bool) -> Result<TaskReport, Error> {
        let records = self.context.store.load_all()?;
        let Some(record) = find(name, &records)? else {
            return self.unrecorded(name, &records, &self.tree(refresh));
        };
        let mut report = self.recorded(record);
        let mut repos = self.observe(&records.runs, Depth::Commits);
        let forecast = self.forecast(&records.runs, &mut repos, Some(&record.task_id));
        report.conflicts = forecast.conflicts;
        if record.is_complete() {
            let tree = if refresh {
                Some(self.tree(true))
            } else {
                self.watcher()
            };
            let mut queue = tree.iter().flat_map(TreeView::queued);
            report.queued = queue.find(|queued| queued.task_id == record.task_id);
        }
        Ok(report)
    }

    /// For a task that has no record, with a view of the tree that the caller has already.
    pub fn queued_or_archived(&self, name: &str, tree: &TreeView) -> Result<TaskReport, Error> {
        self.unrecorded(name, &self.context.store.load_all()?, tree)
    }

    pub fn record(&self, name: &str) -> Result<Option<RunRecord>, Error> {
        Ok(find(name, &self.context.store.load_all()?)?.cloned())
    }

    /// The run alone, without its conflicts or its place in the queue.
    pub fn recorded(&self, record: &RunRecord) -> TaskReport {
        let records = slice::from_ref(record);
        let mut repos = self.observe(records, Depth::Files(crew_workspace::Search::Thorough));
        self.find_merges(records, &mut repos, false);
        let repos = repos.remove(0);
        let sessions = Sessions::probe(&self.context, records, &Probes::default());
        let mut run = detailed(self.run(record, &sessions, repos), record);
        run.cleanup = run_view::cleanup(&run);
        TaskReport {
            run: Some(run),
            ..self.blank(&record.task_id)
        }
    }

    fn blank(&self, task: &TaskId) -> TaskReport {
        TaskReport {
            version: report::VERSION,
            generated_at: Timestamp::now(),
            task_id: task.clone(),
            log_file: self.context.config.log_file(&self.context.paths),
            log_filter: format!("select(.taskId == {})", Value::from(task.as_str())),
            ..TaskReport::default()
        }
    }

    fn unrecorded(
        &self,
        name: &str,
        records: &Records,
        tree: &TreeView,
    ) -> Result<TaskReport, Error> {
        let mut queue: Vec<_> = tree.queued().collect();
        let archives = self.context.store.find_archived(name);
        let sessions = Sessions::probe(&self.context, [], &Probes::default());
        let mut flags = self.leftovers(records);
        flags.extend(self.session_flags(&sessions, &records.runs));

        let known = (queue.iter().map(|queued| &queued.task_id))
            .chain(archives.iter().map(|archive| &archive.record.task_id));
        let is_about =
            |task: &TaskId, flag: &Flag| Slug::possible(task).map(Some).contains(&flag.slug);
        // All that is left of a task may be a damaged record or a directory, named by its slug.
        let flagged = || {
            let mut guesses = self.context.possible_tasks(name);
            guesses.find(|task| flags.iter().any(|flag| is_about(task, flag)))
        };
        let Some(task) = choose(name, known)?.or_else(flagged) else {
            let failing = tree.sources().filter_map(|source| {
                Some(format!(
                    " (the source {} is unavailable: {})",
                    source.name, source.error?
                ))
            });
            let elsewhere = (self.context.is_in_fleet())
                .then(|| " here (`crew status --fleet` shows the other machines)".to_owned());
            return Err(Error::UnknownTask {
                name: name.to_owned(),
                unavailable: elsewhere.into_iter().chain(failing).collect(),
            });
        };
        flags.retain(|flag| is_about(&task, flag));
        queue.retain(|queued| queued.task_id == task);
        let archive = archives.iter().find(|it| it.record.task_id == task);
        Ok(TaskReport {
            run: archive.map(|archive| detailed(self.archived_run(archive), &archive.record)),
            queued: queue.pop(),
            flags,
            ..self.blank(&task)
        })
    }
}

fn detailed(run: Run, record: &RunRecord) -> Run {
    Run {
        history: Some(run_view::history(record, &run.observed.repos)),
        earlier_runs: Some(record.earlier_runs.clone()),
        ..run
    }
}
