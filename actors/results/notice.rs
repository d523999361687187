//! What a request has brought about.

use std::path::PathBuf;

use crew_control::{Data, Overview};
use crew_dispatch::Skip;
use crew_protocol::Artifact;
use crew_run::{SessionEnd, Slug, TaskId};
use crew_session::Activity;
use crew_workspace::Worktree;

use super::failure::Failure;
use super::landing::LandingResult;

pub(crate) type Record = std::sync::Arc<crew_run::RunRecord>;
/// In the order in which the caller is to hear them.
pub(crate) type Notices = Vec<Notice>;

/// `attach` is how a person reaches the session, and `saved` says where removed work went.
pub(crate) enum Notice {
    /// One part failed, and the rest still counts.
    Failed(Failure),
    Warning(String),
    /// Of work that ran beside the command, and so cannot fail it.
    Aside(Notices),
    /// For a program rather than a person.
    Data(Data),

    Polled {
        overview: Box<Overview>,
        lacks_sandbox: bool,
        did_nothing: bool,
    },
    StartRefused(TaskId, Skip),
    /// A run in the gated workflow has no session to attach to.
    Started {
        record: Record,
        attach: Option<String>,
    },
    Withdrawn(TaskId),
    /// Its set-up failed, or its agent ended at once.
    EndedAtStart(Record),
    StartCollected(TaskId),

    Paused(TaskId),
    SessionGone(TaskId),
    Resumed {
        record: Record,
        attach: String,
    },
    EndedAtResume(Record, SessionEnd),
    AlreadyRunning {
        task: TaskId,
        attach: String,
    },
    MessageSent(TaskId),
    NothingToResume,
    OverSlotLimit(usize),

    ArtifactRecorded(Artifact),
    ProgressNoted,
    RepoAdded(Worktree),
    Completed(Record),
    CompletionMessageUnsent,

    WorkflowGoesOn(TaskId),
    /// A person has answered it, and this is where it has got to since.
    WorkflowAnswered(Record),
    WorkflowRestored(TaskId),

    Landing(Box<LandingResult>),
    NoCommitsToLand(Record),
    ClosedUnlanded(TaskId),
    /// It was merged elsewhere and removed, so no landing will close it.
    LeftOpen(TaskId),
    OwnBranchUnlanded(Record),
    /// With the repo.
    LandsUnverified(String),
    /// To its agent, by `--fix`.
    SentBack(TaskId),
    NothingToLand,

    Removed {
        record: Record,
        saved: Vec<String>,
    },
    RemovedMeanwhile(TaskId),
    Reaped {
        task: TaskId,
        saved: Vec<String>,
    },
    ClosedButDirty(TaskId, String),
    OrphanRemoved {
        directory: PathBuf,
        saved: Vec<String>,
    },
    StrayClosed(String),
    KeptInUse(TaskId, &'static str),
    KeptUnfinished(TaskId, Activity),
    KeptBusy(Slug),
    KeptOrphan {
        slug: Slug,
        directory: PathBuf,
        is_live: bool,
    },
    NothingToCleanUp,
    Restored(Record),
    NotArchived(TaskId),
}
