//! What a record keeps of its branches and pull requests on forges, and the changes to that.
//! Every later run of the task inherits it.

use std::collections::BTreeMap;
use std::ops::Not;

use crew_protocol::{
    Artifact, CheckState, Event, Inspection, Opened, PullRequestState, ReviewState,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Effect, Feedback, Refusal, RunId, RunRecord};

/// After so many failures in a row, a delivery that is not on its forge needs a person.
const TRIES: u32 = 3;
/// How long the checks of a new commit may take to show.
const CHECKS_STARTING_TIME: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ForgeState {
    pub repos: BTreeMap<String, ForgeRepo>,
    /// The rounds of feedback since a person's last word.
    pub rounds: u32,
    /// There is feedback that crew may not pass on by itself.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_feedback_held: bool,
    /// The source hears of the delivery only once the forge has been tried, so that it gets the addresses.
    #[serde(skip_serializing_if = "Not::not")]
    pub holds_writeback: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ForgeRepo {
    pub branch: RemoteBranch,
    pub pull_request: Option<PullRequest>,
    pub delay: Option<Delay>,
    /// The ids of the feedback that has gone to the inbox, since this pull request was opened.
    pub taken: Vec<String>,
    /// How many of those the agent had when the feedback that waits now arrived.
    pub heard: usize,
}

/// What crew knows of the task branch on the remote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RemoteBranch {
    /// The last tip that crew pushed or the task took in. No other is ever overwritten.
    pub agreed: Option<String>,
    pub agreed_at: Option<Timestamp>,
    /// Saved before a push, so that after a crash this is not taken for a reviewer's commit.
    pub pushing: Option<String>,
    /// Saved before the worktree moves here, so that after a crash this is not taken for new work.
    pub taking: Option<String>,
    /// Each as a digest of its author, date, subject and change, which a rebase keeps.
    pub reviewers_commits: Vec<String>,
    pub times_taken_in: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub state: PullRequestState,
    pub base: String,
    pub head: String,
    pub merge_commit: Option<String>,
    pub review: ReviewState,
    pub checks: CheckState,
    pub warnings: Vec<String>,
    /// The task's newest commit that is known to have reached it while it was open.
    pub delivered: Option<String>,
    pub first_run: RunId,
    /// The run during which it was closed.
    pub closed_in: Option<RunId>,
    /// The base that crew last chose. Any other is a person's choice.
    pub targeted: Option<String>,
    /// A digest of the description that it was last given.
    pub described: Option<String>,
}

/// Why crew could not finish its last look at a repo's pull request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delay {
    pub message: String,
    /// Failures in a row. Waiting for something else is none.
    pub failures: u32,
}

#[derive(Clone, Debug)]
pub enum ForgeChange {
    WritebackHeld(bool),
    /// Each of these begins with the repo.
    Branch(String, RemoteBranch),
    Inspected(String, Box<Inspection>),
    Opened {
        repo: String,
        opened: Opened,
        base: String,
        targeted: String,
        described: Option<String>,
    },
    /// The pull request is over, and later commits get another.
    Superseded(String),
    /// The delivery is now `commit`, which has the remote's `tip`.
    TookIn {
        repo: String,
        tip: Option<String>,
        commit: String,
    },
    Delayed {
        repo: String,
        message: String,
        is_failure: bool,
    },
    Tended(String),
    /// All that stands now, whether or not it is new.
    Feedback(Vec<Feedback>),
}

impl ForgeState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl PullRequest {
    pub fn is_open(&self) -> bool {
        self.state == PullRequestState::Open
    }

    pub fn has(&self, commit: &str) -> bool {
        self.delivered.as_deref() == Some(commit)
    }

    /// Whether `commit`, delivered by this run, needs a new pull request. A person's closing holds
    /// for the rest of the run in which it happened.
    pub fn is_superseded_by(&self, commit: &str, run: &RunId) -> bool {
        !self.is_open() && !self.has(commit) && self.closed_in.as_ref() != Some(run)
    }
}

impl Delay {
    pub fn is_lasting(&self) -> bool {
        self.failures >= TRIES
    }
}

impl RunRecord {
    pub fn pull_request(&self, repo: &str) -> Option<&PullRequest> {
        self.forge.repos.get(repo)?.pull_request.as_ref()
    }

    /// Each with its repo.
    pub fn pull_requests(&self) -> impl Iterator<Item = (&String, &PullRequest)> {
        (self.forge.repos.iter()).filter_map(|(repo, it)| Some((repo, it.pull_request.as_ref()?)))
    }

    pub fn remote_branch(&self, repo: &str) -> RemoteBranch {
        (self.forge.repos.get(repo))
            .map(|it| it.branch.clone())
            .unwrap_or_default()
    }

    /// Whether a pull request has what the run completed with in this repo.
    pub fn is_in_pull_request(&self, repo: &str) -> bool {
        let commit = self.completion.as_ref().and_then(|it| it.commits.get(repo));
        (self.pull_request(repo)).is_some_and(|it| commit.is_none_or(|commit| it.has(commit)))
    }

    /// Whether a poll has anything to ask a forge about it.
    pub fn concerns_a_forge(&self) -> bool {
        let is_unlanded = self.awaits_landing() && !self.is_merged();
        let is_watched = |(_, it): (_, &PullRequest)| it.is_open() || self.awaits_landing();
        (is_unlanded || self.pull_requests().any(is_watched))
            && self.removal().is_none()
            && !self.task_terminal
    }

    /// Whether this is the event that must wait for the forge.
    pub fn holds_back(&self, event: &Event) -> bool {
        self.forge.holds_writeback
            && matches!(event, Event::Completed { run_id, .. } if *run_id == self.run_id.0)
    }

    pub(crate) fn change_forge(
        &mut self,
        change: ForgeChange,
        now: Timestamp,
    ) -> Result<Vec<Effect>, Refusal> {
        match change {
            ForgeChange::WritebackHeld(is_held) => self.forge.holds_writeback = is_held,
            ForgeChange::Branch(repo, mut branch) => {
                let known = self.remote_branch(&repo);
                if let Some(commit) = branch
                    .agreed
                    .as_ref()
                    .filter(|_| branch.agreed != known.agreed)
                {
                    branch.agreed_at = Some(now);
                    if known.pushing == branch.agreed {
                        self.note("pushed", Some(format!("{repo} at {commit:.8}")), now);
                    }
                }
                self.on_forge(&repo).branch = branch;
            }
            ForgeChange::Inspected(repo, seen) => {
                let effects = self.adopt(&repo, seen.number, &seen.url, "pull_request_found", now);
                self.take_inspection(&repo, *seen, now);
                return Ok(effects);
            }
            ForgeChange::Opened {
                repo,
                opened,
                base,
                targeted,
                described,
            } => {
                let effects = self.adopt(
                    &repo,
                    opened.number,
                    &opened.url,
                    "pull_request_opened",
                    now,
                );
                let known = self.on_forge(&repo).pull_request.get_or_insert_default();
                let is_retargeted = !known.base.is_empty() && known.base != base;
                (known.base, known.targeted) = (base.clone(), Some(targeted));
                known.described = described.or(known.described.take());
                if is_retargeted {
                    self.note(
                        "pull_request_retargeted",
                        Some(format!("{} to {base}", opened.url)),
                        now,
                    );
                }
                return Ok(effects);
            }
            ForgeChange::Superseded(repo) => self.on_forge(&repo).pull_request = None,
            ForgeChange::TookIn { repo, tip, commit } => {
                self.require(self.is_delivered())?;
                self.note(
                    "commits_taken_in",
                    Some(format!("{repo} is at {commit:.8}")),
                    now,
                );
                let on_forge = self.on_forge(&repo);
                if let Some(open) = on_forge.pull_request.as_mut().filter(|it| it.is_open()) {
                    open.delivered = tip.clone();
                }
                let branch = &mut on_forge.branch;
                branch.times_taken_in += u32::from(branch.agreed != tip);
                (branch.agreed, branch.agreed_at, branch.taking) = (tip, Some(now), None);
                self.landing.setback = None;
                if let Some(completion) = &mut self.completion {
                    completion.commits.insert(repo, commit);
                }
            }
            ForgeChange::Delayed {
                repo,
                message,
                is_failure,
            } => {
                let earlier = self.on_forge(&repo).delay.take();
                if earlier.is_none() {
                    self.note(
                        "pull_request_delayed",
                        Some(format!("{repo}: {message}")),
                        now,
                    );
                }
                let failures = earlier.map_or(1, |it| TRIES.min(it.failures + 1));
                let failures = if is_failure { failures } else { 0 };
                self.on_forge(&repo).delay = Some(Delay { message, failures });
            }
            ForgeChange::Tended(repo) => {
                (self.forge.repos.entry(repo)).and_modify(|it| it.delay = None);
            }
            ForgeChange::Feedback(feedback) => self.take_feedback(feedback, now),
        }
        Ok(Vec::new())
    }

    fn on_forge(&mut self, repo: &str) -> &mut ForgeRepo {
        self.forge.repos.entry(repo.to_owned()).or_default()
    }

    /// Makes it the repo's pull request, unless it is that already. The source hears of it once.
    fn adopt(
        &mut self,
        repo: &str,
        number: u64,
        url: &str,
        event: &str,
        now: Timestamp,
    ) -> Vec<Effect> {
        if self
            .pull_request(repo)
            .is_some_and(|it| it.number == number)
        {
            return Vec::new();
        }
        self.on_forge(repo).taken.clear();
        self.on_forge(repo).pull_request = Some(PullRequest {
            number,
            url: url.to_owned(),
            first_run: self.run_id.clone(),
            ..PullRequest::default()
        });
        self.note(event, Some(url.to_owned()), now);
        self.list_pull_requests();
        let run_id = self.run_id.0.clone();
        if self.forge.holds_writeback {
            self.pending_writebacks
                .set_artifacts(&run_id, &self.artifacts);
            return Vec::new();
        }
        let note = format!("The pull request for {repo} is {url}");
        self.tell(Event::Progress { run_id, note });
        vec![Effect::DeliverWritebacks]
    }

    /// Puts the pull requests among the artifacts, with which each run starts afresh.
    pub(crate) fn list_pull_requests(&mut self) {
        let own = Vec::from_iter(self.pull_requests().map(|(repo, it)| Artifact {
            kind: "pr".into(),
            locator: it.url.clone(),
            title: None,
            repo: Some(repo.clone()),
            by_crew: true,
        }));
        let is_other =
            |it: &Artifact| !it.by_crew && own.iter().all(|own| own.locator != it.locator);
        self.artifacts.retain(is_other);
        self.artifacts.extend(own);
    }

    /// This run, or the one before it if that time is before this one began.
    fn run_at(&self, time: Option<Timestamp>) -> RunId {
        let began = self.events.first().map(|it| it.ts);
        let is_earlier = time.zip(began).is_some_and(|(time, began)| time < began);
        let earlier = self.earlier_runs.last().filter(|_| is_earlier);
        earlier.map_or(&self.run_id, |it| &it.run_id).clone()
    }

    fn take_inspection(&mut self, repo: &str, seen: Inspection, now: Timestamp) {
        let (branch, closed_in) = (self.remote_branch(repo), self.run_at(seen.closed_at));
        let completed = self
            .completion
            .as_ref()
            .and_then(|it| it.commits.get(repo).cloned());
        let known = self.on_forge(repo).pull_request.get_or_insert_default();
        let before = known.clone();
        let head = Some(seen.head.clone());
        if [&branch.agreed, &branch.pushing, &completed].contains(&&head) {
            known.delivered = head;
        } else if seen.state == PullRequestState::Open && branch.agreed.is_some() {
            known.delivered = branch.agreed;
        }
        if seen.state == PullRequestState::Open {
            let checks = seen
                .checks
                .iter()
                .map(|it| it.state)
                .max()
                .unwrap_or_default();
            let is_fresh = (branch.agreed_at).is_some_and(|at| now < at + CHECKS_STARTING_TIME);
            let are_due = checks == CheckState::None && before.checks != checks && is_fresh;
            known.checks = if are_due { CheckState::Pending } else { checks };
            known.review = seen.review;
        }
        known.closed_in =
            (seen.state == PullRequestState::Closed).then(|| before.closed_in.unwrap_or(closed_in));
        (known.state, known.base, known.head) = (seen.state, seen.base, seen.head);
        (known.merge_commit, known.warnings) = (seen.merge_commit, seen.warnings);
        // What the forge refused to merge, it may take now.
        if (known.review, known.checks) != (before.review, before.checks) {
            self.landing.setback.take_if(|it| it.is_the_forges);
        }
        if seen.state != before.state {
            let event = match seen.state {
                PullRequestState::Open => "pull_request_reopened",
                PullRequestState::Merged => "pull_request_merged",
                PullRequestState::Closed => "pull_request_closed",
            };
            self.note(event, Some(seen.url), now);
        }
        if self.pull_requests().all(|(_, it)| !it.is_open()) {
            self.drop_feedback();
        }
    }
}
