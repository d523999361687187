//! What crew saves about a run. Everything after `events` is optional on disk.

use std::collections::BTreeMap;
use std::ops::Not;
use std::path::PathBuf;

use crew_protocol::{Artifact, Brief, Outcome, Reason, Task, Usage, Verification};
use crew_types::{PresenterAddress, Worktree};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Blockers, Driver, ForgeState, Inbox, Landing, Lease, Mark, Oversight, Phase, RunId,
    SessionMark, Slug, Stage, State, TaskId, Undelivered, WorkflowMark,
};

pub(crate) const VERSION: u32 = 1;
const EARLIER_RUNS_KEPT: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    pub version: u32,
    pub task_id: TaskId,
    pub run_id: RunId,
    pub source: String,
    pub agent_profile: String,
    #[serde(flatten)]
    pub phase: Phase,
    pub resume_count: u32,
    pub session_name: String,
    /// The agent CLI's conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    pub workspace_directory: PathBuf,
    pub repos: Vec<String>,
    pub artifacts: Vec<Artifact>,
    pub events: Vec<Event>,

    /// The record's file name, which is not repeated inside it.
    #[serde(skip)]
    pub slug: Slug,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// What its prompt has besides the description.
    #[serde(default, skip_serializing_if = "Brief::is_empty")]
    pub brief: Brief,
    /// A run that an earlier release started has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inbox: Option<Inbox>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The task named the branch, which is the user's own.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub continues_branch: bool,
    /// Those that were open when the task started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub closed_blockers: Vec<TaskId>,
    /// Closed blockers whose work the workspace began without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_blockers: Vec<TaskId>,
    /// The config that dispatched it, for commands typed inside its workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub worktrees: Vec<Worktree>,
    #[serde(flatten)]
    pub driver: Driver,
    /// Saved before the source is told. The phase follows after one try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion: Option<Completion>,
    #[serde(default, skip_serializing_if = "Undelivered::is_empty")]
    pub pending_writebacks: Undelivered,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub read_only_source: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub follow_up: bool,
    /// The latest evidence for each repo, passed or failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verification: Vec<Verification>,
    /// What the last failed verification command printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verification_output: Option<String>,
    /// Files, as `repo/path`, that the commands leave behind even in a checkout of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verification_leftovers: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<String>,
    /// `host:port`s that the sandbox refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_hosts: Vec<String>,
    /// What the agent's CLI had reported when the run last paused, completed or was removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Oversight::is_empty")]
    pub oversight: Oversight,
    #[serde(default, skip_serializing_if = "Landing::is_empty")]
    pub landing: Landing,
    #[serde(default, skip_serializing_if = "ForgeState::is_empty")]
    pub forge: ForgeState,
    /// Only in a fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// What the timeline has besides this run's events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
    /// Where each repo stood when a person last sent the agent a message.
    #[serde(default, skip_serializing_if = "Commits::is_empty")]
    pub changes_asked_at: Commits,
    /// The source lists the task as terminal, yet the run is unfinished or was not reaped.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub task_terminal: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_runs: Vec<EarlierRun>,
    /// Ids of the latest requests, so that a retry acts once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered_requests: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub ts: Timestamp,
    pub event: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Completion {
    pub outcome: Outcome,
    #[cfg_attr(debug_assertions, schemars(with = "String", extend("format" = "date-time")))]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Where each repo stood.
    #[serde(default, skip_serializing_if = "Commits::is_empty")]
    pub commits: Commits,
}

/// The id of a commit for each repo.
pub type Commits = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct EarlierRun {
    pub run_id: RunId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion: Option<Completion>,
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What is decided before a run exists.
#[derive(Clone, Debug, Default)]
pub struct NewRun {
    pub task_id: TaskId,
    pub task: Task,
    pub brief: Brief,
    pub slug: Slug,
    pub agent_profile: String,
    pub repos: Vec<String>,
    pub branch: String,
    pub workspace_directory: PathBuf,
    pub config_file: Option<PathBuf>,
    pub read_only_source: bool,
    pub follow_up: bool,
    pub workflow: Option<WorkflowMark>,
    /// Since when its last verdict had stood.
    pub waited_since: Option<Timestamp>,
    /// Of another machine's lease, which this one has decided that it may take.
    pub lease_revision: Option<i64>,
}

impl RunRecord {
    /// The intent to run, saved before the claim. It takes over the workspace of `previous`.
    pub fn intend(new: NewRun, previous: Option<RunRecord>, now: Timestamp) -> Self {
        let Blockers { open, closed } = Blockers::of(new.task_id.source(), &new.task);
        let mut record = Self {
            blockers: open,
            closed_blockers: closed,
            version: VERSION,
            source: new.task_id.source().to_owned(),
            task_id: new.task_id,
            run_id: RunId::generate(),
            agent_profile: new.agent_profile,
            session_name: new.slug.session_name(),
            slug: new.slug,
            workspace_directory: new.workspace_directory,
            repos: new.repos,
            title: Some(new.task.title),
            description: new.task.description,
            url: new.task.url,
            continues_branch: new.task.branch.is_some(),
            branch: new.task.branch.or(Some(new.branch)),
            config_file: new.config_file,
            read_only_source: new.read_only_source,
            follow_up: new.follow_up,
            driver: new.workflow.map(Driver::Workflow).unwrap_or_default(),
            ..Self::default()
        };
        record.note("state_provisioning", None, now);
        record.phase = Phase::Provisioning {
            stage: Some(Stage::Claiming),
            previous: previous.map(|previous| record.inherit(previous)),
        };
        let stretch = crate::Stretch::Waiting;
        record.add_marks(new.waited_since.map(|at| Mark { at, stretch }));
        if !record.follow_up {
            record.open_inbox(new.brief, new.task.messages, now);
        }
        record
    }

    fn inherit(&mut self, mut previous: RunRecord) -> Box<RunRecord> {
        self.workspace_directory = previous.workspace_directory.clone();
        self.worktrees = previous.worktrees.clone();
        let designated = std::mem::take(&mut self.repos);
        // A run that was rolled back made no worktree for the repos it names.
        if previous.rolled_back().is_none() || !previous.worktrees.is_empty() {
            self.repos = previous.repos.clone();
            self.branch = previous.branch.clone().or(self.branch.take());
            self.continues_branch = previous.continues_branch;
            self.missing_blockers = previous.missing_blockers.clone();
            let earlier = previous
                .blockers
                .iter()
                .filter(|it| !self.blockers.contains(it));
            self.blockers.extend(Vec::from_iter(earlier.cloned()));
        }
        for repo in designated {
            if !self.repos.contains(&repo) {
                self.repos.push(repo);
            }
        }
        self.inbox = previous.inbox.clone();
        if self.follow_up {
            self.brief = previous.brief.clone();
            self.changes_asked_at = previous.changes_asked_at.clone();
            self.session_id = previous.session_id.clone();
            self.driver = previous.driver.clone();
            self.resume_count = previous.resume_count + 1;
        }
        self.landing = previous.landing.for_next_run();
        self.add_marks(previous.timeline());
        self.forge = previous.forge.clone();
        // A person has put the task back in the queue.
        if !self.follow_up {
            self.renew_allowance();
        }
        self.pending_writebacks = std::mem::take(&mut previous.pending_writebacks);
        self.earlier_runs = previous.earlier_runs.clone();
        self.earlier_runs.push(EarlierRun {
            run_id: previous.run_id.clone(),
            completion: previous.completion.clone(),
            artifacts: previous.artifacts.clone(),
            usage: previous.usage,
        });
        let excess = self.earlier_runs.len().saturating_sub(EARLIER_RUNS_KEPT);
        self.earlier_runs.drain(..excess);
        Box::new(previous)
    }

    /// Whether an agent is at work on it or about to be, even if it is parked.
    pub fn is_live(&self) -> bool {
        matches!(self.state(), State::Provisioning | State::Running)
    }

    /// Its source has not closed the task, and no other machine has taken it over.
    pub fn is_wanted(&self) -> bool {
        !self.task_terminal && self.lease_lost_to().is_none()
    }

    pub fn holds_slot(&self) -> bool {
        self.is_live() && self.parked().is_none()
    }

    /// From when its task's usage is this run's. What an agent does after it has completed one run
    /// belongs to the next.
    pub fn usage_counts_from(&self) -> Timestamp {
        let earlier = self
            .earlier_runs
            .last()
            .and_then(|it| it.completion.as_ref());
        let began = self.events.first().map(|event| event.ts);
        earlier.map(|it| it.at).or(began).unwrap_or_default()
    }

    pub fn session(&self) -> Option<&SessionMark> {
        match &self.driver {
            Driver::Agent(session) => session.as_ref(),
            Driver::Workflow(_) => None,
        }
    }

    pub fn workflow(&self) -> Option<&WorkflowMark> {
        match &self.driver {
            Driver::Agent(_) => None,
            Driver::Workflow(workflow) => Some(workflow),
        }
    }

    /// The address of the presenter that its latest session was opened in.
    pub fn presenter(&self) -> Option<PresenterAddress> {
        Some(self.session()?.presenter.clone())
    }

    pub fn is_sandboxed(&self) -> bool {
        match &self.driver {
            Driver::Agent(session) => session.as_ref().is_some_and(|it| it.sandboxed),
            Driver::Workflow(workflow) => workflow.sandboxed,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.state() == State::Complete
    }

    /// Complete, or certain to be once the source has been tried.
    pub fn is_decided(&self) -> bool {
        self.is_complete() || self.completion.is_some()
    }

    pub fn completion_message(&self) -> Option<&str> {
        self.completion.as_ref()?.message.as_deref()
    }

    pub fn completed_at(&self) -> Option<Timestamp> {
        let last_event = || self.events.last().map(|event| event.ts);
        let completion = self.completion.as_ref().map(|completion| completion.at);
        self.is_complete().then(|| completion.or_else(last_event))?
    }

    /// Whether `repo`, now at `head`, has left the commit at which the run completed.
    /// `committed_at` is the time of its newest commit, if it has any of its own.
    pub fn has_moved(&self, repo: &str, head: &str, committed_at: Option<Timestamp>) -> bool {
        let Some(completed_at) = self.completed_at() else {
            return false;
        };
        if let Some(commit) = self.completion.as_ref().and_then(|it| it.commits.get(repo)) {
            return commit != head;
        }
        // An earlier release saved no commits, so the evidence and the times have to tell.
        let mut evidence = self.verification.iter().filter(|it| it.repo == repo);
        self.was_verified_after_completion()
            || (evidence.any(|it| it.passed() && it.commit != head))
            || committed_at.is_some_and(|at| at > completed_at)
    }

    /// Whether the latest evidence is about commits that came after the run completed.
    pub fn was_verified_after_completion(&self) -> bool {
        let events = self.events.iter().rev();
        let mut later = events.take_while(|it| it.event != "state_complete");
        self.completion.is_some()
            && self.is_complete()
            && later.any(|it| matches!(&*it.event, "verification_passed" | "verification_failed"))
    }

    /// Tells one wait of a workflow from every other, even at the same gate.
    pub fn pause_occasion(&self) -> String {
        let pauses = self.events.iter().filter(|it| it.event == "state_paused");
        format!("{} {}", self.run_id, pauses.count())
    }

    /// The latest `crew progress` note.
    pub fn progress(&self) -> Option<&str> {
        let mut events = self.events.iter().rev();
        events
            .find(|event| event.event == "progress")?
            .detail
            .as_deref()
    }

    pub fn has_answered(&self, request: &str) -> bool {
        self.answered_requests.iter().any(|id| id == request)
    }

    pub fn remember_request(&mut self, request: &str) {
        const KEPT: usize = 64;
        self.answered_requests.push(request.to_owned());
        let excess = self.answered_requests.len().saturating_sub(KEPT);
        self.answered_requests.drain(..excess);
    }

    pub(crate) fn note(&mut self, event: &str, detail: Option<String>, now: Timestamp) {
        self.events.push(Event {
            ts: now,
            event: event.to_owned(),
            detail,
        });
    }
}
