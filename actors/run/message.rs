//! What a run's actor can be told and asked, by others and by its own jobs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crew_context::{Context, Saved};
use crew_control::{Action, Report, SessionPlan};
use crew_observation::Step;
use crew_protocol::{Outcome, Task};
use crew_run::{
    Change, Effect, JobKind, Lane, NewRun, Route, RunId, RunRecord, SessionEnd, Slug, TaskId,
};
use crew_session::Activity;
use crew_workflow::Advanced;
use crew_workspace::{FetchCache, Worktree};

use super::writer::Edit;
use crate::results::{Fallible, Notices};
use crate::supervision::{Family, Reply};

pub(crate) enum Message {
    Submit(Box<Submission>),
    /// With why it failed, if it did.
    JobEnded(Lane, Option<String>),
    /// Replies once the lane's job has ended.
    AwaitJob(Lane, Reply<()>),
    Edit(Edit, Reply<Fallible<(Saved, Vec<Effect>)>>),
    /// Stops the hook, verification or role that is under way.
    StopSlowWork,
    HostRefused(String),
    /// Replies once the source has heard everything, or has failed to.
    Deliver(Option<Reply<()>>),
    /// With the writeback's id.
    Sent(String, super::delivery::Sent),
    AwaitHost(PendingLaunch),
    /// Replies whether a launch was waiting for this session's end.
    EndedAtLaunch(Option<String>, SessionEnd, Reply<bool>),
    /// Replies whether a session host has fetched the plan.
    StopAwaitingHost(Reply<bool>),
    /// With the id of the request that asks.
    Verification(Option<String>, Reply<VerificationState>),
}

pub(crate) struct Submission {
    pub request: JobRequest,
    pub caller: Caller,
    pub reply: Option<Reply<Fallible<Notices>>>,
    /// The task that had a record here when the request came.
    pub came_for: Option<TaskId>,
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub context: Arc<Context>,
    /// The id of the control request, which a retry repeats.
    pub request: Option<String>,
    /// The token of the session that asks.
    pub session: Option<String>,
}

pub(crate) enum JobRequest {
    Launch(Box<NewRun>, FetchCache),
    /// By a person, an agent or a session host.
    Asked(Action),
    /// With `--force`.
    CleanUpIfIdle(bool),
    CleanUpIfMerged(bool),
    CleanUpIfDelivered(bool),
    Reconcile,
    /// Reconciles even if it has to wait for that.
    Recover,
    Reap,
    FlagTerminal(bool),
    CloseFinishedSession,
    TendArchive(PathBuf),
    SessionEnded(SessionEnd),
    Intervene(Intervention),
    /// Saves time at work, for `budget.taskMilliseconds`.
    CountWork(Duration),
    /// With the task as its source lists it.
    TakeNews(Box<Task>),
    /// With the most that it may do for them.
    DeliverMessages(Route),
    /// By the watcher.
    ResumeLost,
    /// For `crew resume --all`.
    ResumeIfLost,
    /// A change that a landing has brought about.
    Save(Box<Change>),
    /// With the repo.
    Restack(String),
    TendPullRequests(Tending),
    TakeIn(TakeIn),
    Verify(Vec<Check>),
    RunRoles,
    /// After a crash. The reconciler asks again at each pass.
    RunRolesIfIdle,
    /// Records how far the roles of this run have got, unless they were stopped meanwhile.
    RolesEnded(RunId, Box<Fallible<Advanced>>, crew_process::Cancellation),
}

/// Why a run's pull requests are seen to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tending {
    /// Only this brings the agent feedback.
    Poll,
    /// The delivery has changed, or is about to land.
    Delivery,
    /// A person has named the task to `crew land`, which is leave to push a branch of their own.
    NamedLanding,
}

/// Moves a delivery from the commit `from` to `to`, which has the remote's `tip`.
pub(crate) struct TakeIn {
    pub worktree: Box<Worktree>,
    pub tip: String,
    pub from: String,
    pub to: String,
}

/// A step of the observer's.
pub(crate) struct Intervention {
    pub step: Step,
    /// What the agent was doing when the observer decided.
    pub activity: Activity,
}

impl JobRequest {
    pub fn kind(&self) -> JobKind {
        use JobRequest::*;
        match self {
            Asked(Action::Pause { .. }) => JobKind::Pause,
            Intervene(intervention) => match intervention.step {
                Step::Pause(_) => JobKind::Pause,
                Step::Unpark => JobKind::Report,
                Step::Nudge(_) | Step::Park(_) => JobKind::Oversee,
            },
            CountWork(_) | Save(_) | TakeNews(_) => JobKind::Report,
            DeliverMessages(Route::ByReopening) => JobKind::Waits(Lane::Lifecycle),
            Restack(_) | TakeIn(_) | DeliverMessages(Route::Directly) => JobKind::Oversee,
            TendPullRequests(Tending::Poll) => JobKind::IfIdle(Lane::Forge),
            TendPullRequests(_) => JobKind::Waits(Lane::Forge),
            Asked(Action::CleanUp { force }) => JobKind::CleanUp { force: *force },
            Asked(Action::Report(Report::Done { outcome, .. }))
                if *outcome != Outcome::Delivered =>
            {
                JobKind::GiveUp
            }
            Asked(Action::Report(Report::AddArtifact { .. } | Report::Progress { .. }))
            | Asked(Action::SessionOpened | Action::AgentEnded(_) | Action::HostRefused { .. }) => {
                JobKind::Report
            }
            Asked(_) | Launch(..) | Recover | ResumeLost | ResumeIfLost | SessionEnded(_)
            | RolesEnded(..) => JobKind::Waits(Lane::Lifecycle),
            Reconcile | FlagTerminal(_) | TendArchive(_) => JobKind::IfIdle(Lane::Lifecycle),
            CleanUpIfIdle(_)
            | CleanUpIfMerged(_)
            | CleanUpIfDelivered(_)
            | Reap
            | CloseFinishedSession => JobKind::Tidy,
            Verify(_) => JobKind::Waits(Lane::Verification),
            RunRolesIfIdle => JobKind::IfIdle(Lane::Roles),
            RunRoles => JobKind::Waits(Lane::Roles),
        }
    }

    pub fn action(&self) -> Option<&Action> {
        match self {
            Self::Asked(action) => Some(action),
            _ => None,
        }
    }

    /// Whether it is a report from a session that the run no longer has.
    pub fn is_stale(&self, session: &Option<String>, record: &RunRecord) -> bool {
        let is_current = |token| record.session().is_some_and(|it| it.token == token);
        matches!(self, Self::Asked(Action::Report(_))) && !session.as_deref().is_none_or(is_current)
    }

    /// Whether it sets an agent to work on an earlier run, with no person at this machine asking.
    pub fn resumes_unasked(&self) -> bool {
        matches!(
            self,
            Self::ResumeLost | Self::DeliverMessages(Route::ByReopening) | Self::RunRolesIfIdle
        )
    }

    pub fn is_cleanup(&self) -> bool {
        matches!(
            self,
            Self::Asked(Action::CleanUp { .. })
                | Self::CleanUpIfIdle(_)
                | Self::CleanUpIfMerged(_)
                | Self::CleanUpIfDelivered(_)
        )
    }
}

/// A launch between the presenter's `open` and its session host's report.
pub(crate) struct PendingLaunch {
    pub token: String,
    /// It goes out once, so no second host can start the agent.
    pub plan: Option<Box<SessionPlan>>,
    /// Hears of the agent's start, or of its end if that comes first.
    pub report: Reply<Option<SessionEnd>>,
}

/// One repo's commands, to be run on one commit.
#[derive(Clone)]
pub(crate) struct Check {
    pub worktree: Worktree,
    pub commit: String,
    pub commands: Vec<String>,
}

pub(crate) enum VerificationState {
    Idle,
    UnderWay,
    /// The one that this request was waiting for gathered no evidence.
    CouldNotRun(String),
    /// This request began on a run that an unfinished one has replaced since.
    RunChanged,
}

impl Caller {
    pub fn nobody(context: Arc<Context>) -> Self {
        Self {
            context,
            request: None,
            session: None,
        }
    }
}

impl Message {
    pub fn submit(
        request: JobRequest,
        caller: Caller,
        reply: Option<Reply<Fallible<Notices>>>,
    ) -> Self {
        Self::Submit(Box::new(Submission {
            request,
            caller,
            reply,
            came_for: None,
        }))
    }
}

/// The handle on every run's actor.
#[derive(Clone)]
pub(crate) struct Runs(pub Family<Slug, Message>);

impl Runs {
    pub async fn ask(&self, slug: &Slug, request: JobRequest, caller: Caller) -> Fallible<Notices> {
        let submit = |reply| Message::submit(request, caller, Some(reply));
        self.0.get(slug.clone()).call(submit).await?
    }

    /// For work that no person asked of this run by name.
    pub async fn tend(
        &self,
        slug: &Slug,
        request: JobRequest,
        context: &Arc<Context>,
    ) -> Fallible<Notices> {
        self.ask(slug, request, Caller::nobody(context.clone()))
            .await
    }
}
