//! Holds on repos and profiles that keep failing. Each lets one task through after a backoff, as a
//! probe, and ends when anything works.

use std::collections::BTreeMap;

use crew_run::{Limits, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const FAILURES_THAT_HOLD: usize = 3;
const FAILURES_KEPT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Repo(String),
    Profile(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holds {
    profiles: BTreeMap<String, Streak>,
    repos: BTreeMap<String, Streak>,
}

/// Failures with no success in between.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Streak {
    /// Changes when the subject's definition does, which ends the streak.
    fingerprint: String,
    /// What failed, named so that each counts once.
    #[serde(rename = "sessions")]
    occasions: Vec<String>,
    tasks: Vec<TaskId>,
    pub cause: Option<String>,
    /// The time of the latest failure or probe. An earlier release saved none.
    tried_at: Option<Timestamp>,
    probes: u32,
    pub probe: Option<TaskId>,
}

#[derive(Clone, Debug)]
pub struct Setback {
    pub task: TaskId,
    pub occasion: String,
    pub cause: Option<String>,
}

impl Streak {
    pub fn is_hold(&self) -> bool {
        self.occasions.len() >= FAILURES_THAT_HOLD
    }

    pub fn tasks(&self) -> &[TaskId] {
        &self.tasks
    }

    pub fn probes_at(&self, limits: &Limits) -> Timestamp {
        limits.after_backoff(self.tried_at.unwrap_or_default(), self.probes)
    }

    /// Whether only one other task has failed, which says little about this one.
    pub(crate) fn spares(&self, task: &TaskId) -> bool {
        self.tasks
            .first()
            .is_some_and(|first| first != task && self.tasks.iter().all(|failed| failed == first))
    }
}

impl Holds {
    fn streaks<'a>(&mut self, subject: &'a Subject) -> (&mut BTreeMap<String, Streak>, &'a String) {
        match subject {
            Subject::Repo(name) => (&mut self.repos, name),
            Subject::Profile(name) => (&mut self.profiles, name),
        }
    }

    /// Returns whether this failure began a hold.
    pub fn failed(
        &mut self,
        subject: &Subject,
        fingerprint: &str,
        setback: Setback,
        now: Timestamp,
    ) -> bool {
        let (streaks, name) = self.streaks(subject);
        let streak = streaks.entry(name.clone()).or_default();
        if streak.fingerprint != fingerprint {
            *streak = Streak::default();
            fingerprint.clone_into(&mut streak.fingerprint);
        }
        let was_hold = streak.is_hold();
        if !was_hold && !streak.occasions.contains(&setback.occasion) {
            streak.occasions.push(setback.occasion);
        }
        streak.probe.take_if(|probe| *probe == setback.task);
        streak.tasks.push(setback.task);
        streak
            .tasks
            .drain(..streak.tasks.len().saturating_sub(FAILURES_KEPT));
        (streak.cause, streak.tried_at) = (setback.cause, Some(now));
        !was_hold && streak.is_hold()
    }

    /// It has been seen to work, or a person wants it tried. Returns whether that ended a hold.
    pub fn lift(&mut self, subject: &Subject) -> bool {
        let (streaks, name) = self.streaks(subject);
        streaks.remove(name).is_some_and(|streak| streak.is_hold())
    }

    /// Notes that `task` is starting, which makes it the probe if the subject is held.
    pub fn begin_probe(&mut self, subject: &Subject, task: &TaskId, now: Timestamp) {
        let (streaks, name) = self.streaks(subject);
        if let Some(streak) = streaks.get_mut(name).filter(|it| it.is_hold()) {
            (streak.probe, streak.tried_at) = (Some(task.clone()), Some(now));
            streak.probes += 1;
        }
    }

    /// The task did not start after all.
    pub fn end_probes(&mut self, task: &TaskId) {
        for streak in self.repos.values_mut().chain(self.profiles.values_mut()) {
            streak.probe.take_if(|probe| probe == task);
        }
    }

    /// Ends the streaks of whatever a person has changed since. A backoff that has no time, or one in
    /// the future because the clock was set back, begins now.
    pub fn review(&mut self, fingerprint: impl Fn(&Subject) -> String, now: Timestamp) {
        for streak in self.repos.values_mut().chain(self.profiles.values_mut()) {
            streak.tried_at = Some(streak.tried_at.map_or(now, |at| at.min(now)));
        }
        let is_same = |subject, streak: &Streak| fingerprint(&subject) == streak.fingerprint;
        (self.repos).retain(|name, it| is_same(Subject::Repo(name.clone()), it));
        (self.profiles).retain(|name, it| is_same(Subject::Profile(name.clone()), it));
    }

    pub fn get(&self, subject: &Subject) -> Option<&Streak> {
        let streak = match subject {
            Subject::Repo(name) => self.repos.get(name),
            Subject::Profile(name) => self.profiles.get(name),
        };
        streak.filter(|streak| streak.is_hold())
    }

    pub fn all(&self) -> impl Iterator<Item = (Subject, &Streak)> {
        let repos = (self.repos.iter()).map(|(name, it)| (Subject::Repo(name.clone()), it));
        let profiles =
            (self.profiles.iter()).map(|(name, it)| (Subject::Profile(name.clone()), it));
        repos.chain(profiles).filter(|(_, streak)| streak.is_hold())
    }

    /// How often the task has failed within the holds that stand.
    pub(crate) fn failures_of(&self, task: &TaskId) -> usize {
        let failed = self.all().flat_map(|(_, streak)| &streak.tasks);
        failed.filter(|failed| *failed == task).count()
    }
}

impl Subject {
    /// Why it is held, and how the hold ends.
    pub fn describe_hold(&self, streak: &Streak, limits: &Limits) -> String {
        let cause = streak.cause.as_ref().map(|cause| format!(" ({cause})"));
        let cause = cause.unwrap_or_default();
        let what = match self {
            Self::Repo(name) => {
                format!("repo {name} is held: preparing it failed three times in a row{cause}")
            }
            Self::Profile(name) => format!(
                "profile {name} is held: three of its sessions in a row failed right after launch{cause}. Check its login and command"
            ),
        };
        let next = match &streak.probe {
            Some(probe) => format!("crew is trying it with {probe}"),
            None => format!(
                "crew tries one task in the first free slot after {:.0}",
                streak.probes_at(limits)
            ),
        };
        format!("{what}. Meanwhile {next}; `crew start <task> --force` tries one now")
    }
}
