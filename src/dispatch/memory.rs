//! What dispatch remembers of finished runs and of what keeps failing. It outlives their records, so
//! neither `cleanup` nor a restart causes a re-run.

use std::collections::{BTreeMap, HashMap, HashSet};

use crew_protocol::{Outcome, Reason};
use crew_run::{RunId, RunRecord, TaskId};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Holds, Listing, Runs, Skip};

const FAILURES_THAT_HOLD: u32 = 3;
/// With the default backoff, these outlast a night.
const EXCUSES: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    tasks: BTreeMap<TaskId, Finished>,
    #[serde(flatten)]
    pub holds: Holds,
    /// By source, the task fields that a warning has been given about.
    #[serde(rename = "warnedFields", skip_serializing_if = "BTreeMap::is_empty")]
    warned_fields: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Finished {
    run_id: RunId,
    at: Timestamp,
    read_only: bool,
    /// Completions, and failures among the last of them, since the task last left the list.
    completions: u32,
    failures: u32,
    /// It has been absent from a listing that began after it completed.
    left: bool,
    /// How many more failures a hold may excuse. It is 0 once an agent has worked on the task.
    #[serde(default)]
    excuses_left: u32,
    /// Whether the latest run was rolled back, so that `excuses_left` carries over to the next.
    #[serde(default)]
    rolled_back: bool,
}

/// The completions that came before a listing began, and whether the source had acknowledged
/// each. Order is captured this way because a wall clock can jump.
#[derive(Clone, Debug, Default)]
pub struct Settled(HashMap<TaskId, (RunId, bool)>);

impl Settled {
    fn acknowledged(&self, task: &TaskId, finished: &Finished) -> Option<bool> {
        let (run_id, acknowledged) = self.0.get(task)?;
        (*run_id == finished.run_id).then_some(*acknowledged)
    }
}

impl Memory {
    /// Whether a warning about this field is still due. From now on it counts as given.
    pub fn warn_of_field(&mut self, source: &str, field: &str) -> bool {
        // A source may make up new fields for ever.
        const MOST_FIELDS: usize = 100;
        let warned = self.warned_fields.entry(source.to_owned()).or_default();
        let is_due = warned.len() < MOST_FIELDS && !warned.iter().any(|it| it == field);
        warned.extend(is_due.then(|| field.to_owned()));
        is_due
    }

    /// Takes note of a completed run, once however often it is shown. Returns whether it was news.
    pub fn observe(&mut self, record: &RunRecord) -> bool {
        let earlier = self.tasks.get(&record.task_id);
        let interrupted = record.rolled_back() == Some(Reason::Interrupted);
        if !record.is_complete()
            || interrupted
            || earlier.is_some_and(|it| it.run_id == record.run_id)
        {
            return false;
        }
        let (completions, failures) = earlier.map_or((0, 0), |it| (it.completions, it.failures));
        let rolled_back = record.rolled_back().is_some();
        let excuses_left = match earlier {
            _ if !rolled_back || record.follow_up => 0,
            Some(earlier) if earlier.rolled_back => earlier.excuses_left,
            _ => EXCUSES,
        };
        let finished = Finished {
            run_id: record.run_id.clone(),
            at: record.completed_at().unwrap_or_default(),
            read_only: record.read_only_source,
            // A person asked for a follow-up, so it is no repeat.
            completions: (completions + u32::from(!record.follow_up)).max(1),
            failures: match record.outcome() {
                Some(Outcome::Failed) => failures + 1,
                _ => 0,
            },
            left: false,
            excuses_left,
            rolled_back,
        };
        self.tasks.insert(record.task_id.clone(), finished);
        true
    }

    /// Whether a task with no record stays with this machine, because it may still be listed.
    pub fn keeps_lease(&self, task: &TaskId, token: i64) -> bool {
        let finished = self.tasks.get(task);
        finished.is_some_and(|it| !it.rolled_back || token >= crew_run::LAST_MACHINE_TO_TRY)
    }

    /// To be taken just before `source` is listed.
    pub fn settled(&self, source: &str, has_undelivered: impl Fn(&TaskId) -> bool) -> Settled {
        let tasks = self
            .tasks
            .iter()
            .filter(|(task, _)| task.source() == source);
        Settled(
            tasks
                .map(|(task, it)| (task.clone(), (it.run_id.clone(), !has_undelivered(task))))
                .collect(),
        )
    }

    /// Learns which tasks have left the list. Returns whether anything changed.
    pub fn listed(&mut self, listing: &Listing, runs: &Runs) -> bool {
        let open = listing.tasks.iter().filter(|task| !task.terminal);
        let open: HashSet<_> = open.map(|task| task.id.as_str()).collect();
        let mut changed = false;
        self.tasks.retain(|task, finished| {
            let Some(acknowledged) = listing.settled.acknowledged(task, finished) else {
                return true;
            };
            // While a later run holds the claim, the source hides the task for that reason alone.
            let record = runs.get(task);
            if open.contains(task.local_id())
                || record.is_some_and(|it| it.run_id != finished.run_id)
            {
                return true;
            }
            // Until a tracker has heard, and its search has caught up, it hides the task as
            // claimed. That must not reset the count, or a task could fail for ever.
            let resets = acknowledged && listing.is_timed;
            changed |= !finished.left || (resets && finished.completions > 0);
            finished.left = true;
            if resets {
                (finished.completions, finished.failures) = (0, 0);
            }
            // A record without an entry would be observed as a new completion.
            let keep = !resets || record.is_some();
            changed |= !keep;
            keep
        });
        changed
    }

    /// `start --force` wipes the slate.
    pub fn forgive_task(&mut self, task: &TaskId) {
        if let Some(finished) = self.tasks.get_mut(task) {
            (
                finished.completions,
                finished.failures,
                finished.rolled_back,
            ) = (0, 0, false);
        }
    }

    /// A task that failed within a hold is not to blame, and has only the hold to wait for.
    pub fn excuse_held_tasks(&mut self) {
        for task in self.holds.all().flat_map(|(_, streak)| streak.tasks()) {
            if let Some(finished) = self.tasks.get_mut(task)
                && finished.failures > 0
                && finished.excuses_left > 0
            {
                finished.excuses_left -= 1;
                (finished.completions, finished.failures, finished.left) = (0, 0, true);
            }
        }
    }

    /// Why a task that has run before may not run again yet.
    pub(crate) fn restraint(
        &self,
        task: &TaskId,
        listing: &Listing,
        now: Timestamp,
    ) -> Option<Skip> {
        let finished = self.tasks.get(task)?;
        let force = || format!("`crew start {} --force` runs it now", task.quoted());
        if finished.failures >= FAILURES_THAT_HOLD {
            let failures = finished.failures;
            return Some(Skip::naming_force(format!(
                "held after {failures} failures in a row; {}",
                force()
            )));
        }
        if finished.read_only && !finished.left {
            return Some(Skip::naming_force(format!(
                "already completed, and its source is read-only, so it waits until it has left the list; {}",
                force()
            )));
        }
        let doublings = finished
            .failures
            .max(finished.completions.saturating_sub(1));
        if doublings > 0 {
            let minutes = (1_i64 << (doublings - 1).min(6)).min(60);
            let until = finished.at + SignedDuration::from_mins(minutes);
            // A completion in the future means that the clock was set back.
            if (finished.at..until).contains(&now) {
                let after = match finished.failures {
                    0 => "running again and again",
                    _ => "a failure",
                };
                return Some(Skip::naming_force(format!(
                    "backing off after {after}, until {until:.0}; {}",
                    force()
                )));
            }
        }
        match listing.settled.acknowledged(task, finished) {
            _ if finished.left => None,
            Some(true) if listing.is_timed => None,
            Some(false) => Some(Skip::ineligible(
                "already completed, and the writeback that says so is pending",
            )),
            _ => Some(Skip::ineligible(
                "just completed; it runs again if the next poll still lists it",
            )),
        }
    }
}
