//! What can be asked of a record, and what can come of it.

use std::time::Duration;

use crew_protocol::{Artifact, Outcome, Reason, Usage, Verification};
use crew_types::Worktree;

use crate::{
    Commits, ForgeChange, InboxChange, LandingChange, Nudge, Parked, Removal, RunId, SessionEnd,
    SessionMark, State, TaskId,
};

#[derive(Clone, Debug)]
pub enum Change {
    /// With the run, and its fencing token.
    Leased(RunId, i64),
    /// With the run, and why the database could not say.
    LeaseUnconfirmed(RunId, String),
    /// With the run, and the machine that has its task now.
    LeaseLost(RunId, String),
    ClaimAccepted,
    /// The workspace is ready. A run in the gated workflow gets no session.
    Provisioned {
        worktrees: Vec<Worktree>,
        session: Option<SessionMark>,
        session_id: Option<String>,
    },
    AgentStarted,
    SetUpFailed {
        reason: Reason,
        message: String,
    },
    /// With the worktrees that are left: those of an earlier run.
    RolledBack(Vec<Worktree>),
    /// A person ended it before its agent started. With the worktrees that the rollback left.
    Withdrawn {
        worktrees: Vec<Worktree>,
        message: String,
    },
    Paused {
        reason: Option<String>,
    },
    Resumed {
        session: Option<SessionMark>,
        session_id: Option<String>,
        /// Set if crew resumes it by itself.
        nudge: Option<Nudge>,
    },
    /// Without a token, the session is whichever the run has now.
    SessionEnded {
        token: Option<String>,
        end: SessionEnd,
    },
    SessionIdCaptured(String),
    WorktreesChanged {
        repos: Vec<String>,
        worktrees: Vec<Worktree>,
    },
    ArtifactReported(Artifact),
    Progress(String),
    MessageSent,
    Messages(InboxChange),
    /// A person resumes the run or sends a message, which renews what crew may do by itself.
    PersonSteppedIn,
    /// Saved before the agent is told, so that no crash can repeat it.
    Nudged(Nudge),
    /// crew's own attempt, which costs a nudge all the same.
    ResumeFailed(String),
    Parked(Parked),
    Unparked,
    /// A pause, with the budget that was reached.
    OverBudget(String),
    Worked(Duration),
    UsageCounted(Usage),
    HostRefused(String),
    /// With where each repo stands.
    ChangesAskedFor(Commits),
    VerificationBegan,
    Verified {
        evidence: Verification,
        output: Option<String>,
        leftovers: Vec<String>,
    },
    WorkflowWaits {
        question: String,
        gate: Option<String>,
    },
    /// A role or the sandbox failed; the workflow is ready to try that step again.
    WorkflowFailed(String),
    CompletionRequested(Conclusion),
    /// A follow-up that only reports later commits completes as soon as it is claimed. It keeps
    /// the artifacts of the run before it, and the evidence that is about those commits.
    FollowUpCompleted(Conclusion),
    /// The source has been tried once, whatever came of it.
    CompletionSettled,
    WritebackAcknowledged(String),
    WritebackFailed {
        id: String,
        error: String,
    },
    BlockersMissing(Vec<TaskId>),
    /// The worktree's base or its restack has changed. With its branch's tip, if crew has moved that.
    StackChanged {
        worktree: Box<Worktree>,
        head: Option<String>,
    },
    /// With the run whose delivery it is about.
    Landing(RunId, LandingChange),
    Forge(ForgeChange),
    TaskTerminal(bool),
    ReapSkipped {
        why: String,
        gives_up: bool,
    },
    RemovalBegan(Removal),
    RemovalAbandoned,
}

impl Change {
    pub fn delivers(&self) -> bool {
        matches!(
            self,
            Self::CompletionRequested(it) | Self::FollowUpCompleted(it) if it.outcome == Outcome::Delivered
        )
    }

    /// Whether the record should first be told what the agent has used.
    pub fn ends_work(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Paused { .. }
                | OverBudget(_)
                | SessionEnded { .. }
                | CompletionRequested(_)
                | FollowUpCompleted(_)
                | RemovalBegan(_)
        )
    }
}

/// How an agent, a person or a workflow ends a run.
#[derive(Clone, Debug)]
pub struct Conclusion {
    pub outcome: Outcome,
    pub message: Option<String>,
    pub waiver: Option<String>,
    pub commits: Commits,
}

impl Conclusion {
    pub fn new(outcome: Outcome, message: Option<String>) -> Self {
        let (waiver, commits) = (None, Commits::new());
        Self {
            outcome,
            message,
            waiver,
            commits,
        }
    }
}

/// What the record's owner must do once the new record is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    DeliverWritebacks,
    /// Undo what this attempt created, then apply [`Change::RolledBack`].
    RollBack,
    /// Try the source once, then apply [`Change::CompletionSettled`].
    Settle,
    ShowStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the run is still being provisioned")]
    StillProvisioning,
    #[error("the run has already completed as {0}")]
    AlreadyComplete(Outcome),
    #[error("the run is {0}")]
    WrongState(State),
    #[error("a run holds at most {limit} {things}")]
    Limit { limit: usize, things: &'static str },
}
