//! Why a request was not carried out, and what to type next.

use std::path::PathBuf;

use crew_context::NameError;
use crew_control::{Answer, Exit, Tone, VERSION};
use crew_dispatch::Skip;
use crew_run::{Refusal, Slug, State, TaskId, Unreadable};

use crate::supervision::Unavailable;

pub(crate) type Fallible<T> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the running crew {VERSION} cannot talk to crew {0}; stop it, and start it again")]
    OtherProtocol(String),
    #[error("crew is shutting down; try again in a moment")]
    ShuttingDown,
    #[error("nothing was started or landed, because the watcher would use its own config")]
    OtherConfig,
    #[error("{0} was started with the config {1}, so land it with that one")]
    ForeignRun(TaskId, PathBuf),
    #[error("that request is for a session host")]
    ForSessionHost,
    #[error("{0}. crew leaves it and its workspace alone; repair the file, or move it away")]
    Unreadable(#[from] Unreadable),
    #[error("the run has been removed")]
    NoRecord,

    /// No run came of the attempt.
    #[error("{0}")]
    Skipped(Skip),
    #[error("{0} did not start: {cause}", cause = .1.text())]
    DidNotStart(TaskId, Box<Failure>),
    #[error("the follow-up of {0} did not start: {1}")]
    FollowUpSkipped(TaskId, Skip),
    #[error("it was interrupted, and its claim is released")]
    Interrupted,
    #[error(
        "{0} opened the session, but crew's session host did not start in it; check that it can run {1}"
    )]
    HostDidNotStart(&'static str, PathBuf),
    #[error("crew is no longer launching this session")]
    NotLaunching,
    #[error("the message was not sent, because the agent is showing a dialog")]
    DialogIsOpen(TaskId),
    #[error("the message was not sent: {1}")]
    MessageNotSent(TaskId, crew_session::PresenterError),

    #[error("cannot pause {0}: {1}")]
    CannotPause(TaskId, Refusal),
    #[error("{0} was not resumed: {cause}", cause = .1.text())]
    NotResumed(TaskId, Box<Failure>),
    #[error("{0} has no workspace at {1}")]
    NoWorkspace(TaskId, PathBuf),
    #[error("{0} is running, and --fresh would end its conversation")]
    FreshWhileRunning(TaskId),
    #[error("the archive holds no workspace of {0}")]
    NothingArchived(Slug),
    #[error("{0} was not removed, because {cause}", cause = .1.text())]
    NotRemoved(TaskId, Box<Failure>),
    #[error("a `crew shell` is open in it; close that, or add --force")]
    ShellIsOpen,
    #[error("{0} was not removed, because {1}")]
    DirtyRun(TaskId, String),
    #[error("{1} was not removed, because {2}")]
    DirtyOrphan(Slug, PathBuf, String),
    #[error("{1} has no run record, so crew cannot tell whose it is")]
    Unrecorded(Slug, String),
    #[error("cannot move {0} to {1}: {2}")]
    NotMoved(PathBuf, PathBuf, std::io::Error),

    #[error(transparent)]
    Fleet(#[from] crew_context::fleet::Refusal),

    #[error("this session no longer belongs to the task's run")]
    StaleSession,
    /// A report to a run that has completed.
    #[error("{0}")]
    TooLate(Refusal),
    #[error(transparent)]
    RepoNotCloned(crew_workspace::Error),
    #[error("only a person, outside the session, can waive verification")]
    WaiverFromSession,
    #[error("not completed, because {0}")]
    Dirty(String),
    #[error("{0} has no commit to verify")]
    NothingToVerify(String),
    #[error(
        "not completed, because verification failed in {repo} at commit {commit:.12}\n{output}"
    )]
    VerificationFailed {
        repo: String,
        commit: String,
        output: String,
    },
    #[error("not completed, because verification could not run: {0}")]
    VerificationCouldNotRun(String),
    #[error("not completed, because another run of {0} began while its commits were verified")]
    RunChanged(TaskId),
    #[error("the new commits were not reported, because their follow-up did not start: {0}")]
    LaterCommitsNotReported(Skip),

    #[error("a run in the gated workflow has exactly one repo")]
    OneRepoInWorkflow,
    #[error("{0} completes at its workflow's last gate")]
    CompletesAtGate(TaskId),
    #[error("{0} is not in the gated workflow")]
    NotInWorkflow(TaskId),
    #[error("{0} waits for nobody: it is {1}")]
    WaitsForNobody(TaskId, State),
    #[error(
        "nothing was done, because {0} has moved on from what you had on screen; reload, and look again"
    )]
    NotAsSeen(TaskId),
    #[error("{0} waits for you: {1}")]
    WaitsForYou(TaskId, String),
    #[error("{0} went through the gated workflow, so it has no conversation to reopen")]
    WorkflowHasEnded(TaskId),
    #[error("a role takes no messages; give feedback at its gate with `crew workflow reject`")]
    RoleTakesNoMessage,

    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Config(#[from] crew_config::Error),
    #[error(transparent)]
    Disk(#[from] crew_durable::Error),
    #[error(transparent)]
    Presenter(#[from] crew_session::PresenterError),
    #[error(transparent)]
    Workspace(#[from] crew_workspace::Error),
    /// Another crate's error, which no caller tells from others.
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }

    /// An agent that reports too late is told how the task can go on.
    pub fn of_report(cause: impl Into<Self>) -> Self {
        match cause.into() {
            Self::Refused(refusal @ Refusal::AlreadyComplete(_)) => Self::TooLate(refusal),
            failure => failure,
        }
    }

    /// Its words and its hint, for a record, a verdict or the log.
    pub fn text(&self) -> String {
        self.answer().text()
    }

    pub fn answer(&self) -> Answer {
        let answer = Answer::failure(self).with_each(Tone::Hint, self.hint());
        match self {
            Self::RepoNotCloned(_) => answer.exit(Exit::RepoNotCloned),
            _ => answer,
        }
    }

    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::OtherConfig => "stop the watcher, or give this config its own XDG_STATE_HOME".into(),
            Self::DialogIsOpen(task) => format!("answer it with `crew resume {0} --attach`, or `crew pause {0}` and send the message again", task.quoted()),
            Self::MessageNotSent(task, _) => format!("type it in the session, or `crew pause {}` and send it with `crew resume` again", task.quoted()),
            Self::NoWorkspace(task, _) => format!("`crew resume {0} --restore` brings back an archived one; `crew start {0} --force` makes a new one", task.quoted()),
            Self::FreshWhileRunning(task) => format!("`crew pause {}` first", task.quoted()),
            Self::DirtyRun(task, _) => format!("`crew cleanup {} --force` archives them and removes it", task.quoted()),
            Self::DirtyOrphan(slug, ..) | Self::Unrecorded(slug, _) => orphan_hint(slug),
            Self::TooLate(_) => "a person can start a follow-up with `crew resume <task>`, outside the session".into(),
            Self::Dirty(_) => "commit or discard them and run `crew done` again, or add --allow-dirty".into(),
            Self::VerificationFailed { .. } => "commit a fix and run `crew done` again (an empty commit runs the commands again), or give up with `crew done --outcome failed`".into(),
            Self::LaterCommitsNotReported(_) => "the commits are kept; run `crew done` again once that has changed".into(),
            Self::CompletesAtGate(_) => "`crew status <task>` shows what it waits for, and `crew cleanup <task>` aborts it".into(),
            Self::WaitsForNobody(task, _) | Self::RunChanged(task) => format!("`crew status {}` shows how far it is", task.quoted()),
            Self::WorkflowHasEnded(task) => run_again_hint(task),
            Self::Name(error) => return error.hint(),
            _ => return None,
        })
    }
}

pub(super) fn orphan_hint(slug: &Slug) -> String {
    let slug = slug.quoted();
    format!("`crew cleanup {slug} --force` archives what is there and removes it")
}

pub(super) fn run_again_hint(task: &TaskId) -> String {
    format!(
        "To run it again in the same workspace, reopen the task at its source, then `crew start {} --force`",
        task.quoted()
    )
}
