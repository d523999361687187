//! A run's record and the pure rules about it: its state machine, its recovery and the order of its
//! jobs. Only the store touches the disk, and nothing here knows git, a presenter or a source.

mod artifact_kind;
mod blockers;
mod change;
mod driver;
mod feedback;
mod forge;
mod gate_reply;
mod inbox;
mod job_order;
mod landing;
mod lease;
mod limits;
mod machine;
mod names;
mod oversight;
mod phase;
mod record;
mod recovery;
mod store;
mod timeline;
mod writeback;

pub use artifact_kind::guess_artifact_kind;
pub use blockers::Blockers;
pub use change::{Change, Conclusion, Effect, Refusal};
pub use driver::{Driver, SessionMark, WorkflowMark};
pub use feedback::{Feedback, FeedbackOrigin, MOST_ROUNDS};
pub use forge::{Delay, ForgeChange, ForgeRepo, ForgeState, PullRequest, RemoteBranch};
pub use gate_reply::GateReply;
pub use inbox::{Handed, Inbox, InboxChange, MOST_MESSAGES, News, Obstacle, Route, WaitingMessage};
pub use job_order::{Admission, JobKind, JobOrder, Lane};
pub use landing::{Landed, Landing, LandingChange, Setback};
pub use lease::{LAST_MACHINE_TO_TRY, Lease, LeaseState, describe_lease_loss};
pub use limits::Limits;
pub use machine::ARTIFACT_LIMIT;
pub use names::{RunId, Slug, TaskId, shell_word};
pub use oversight::{Nudge, Oversight, Parked, ParkingCause};
pub use phase::{Phase, Removal, RemovalCause, SessionEnd, Stage, State};
pub use record::{Commits, Completion, EarlierRun, Event, NewRun, RunRecord};
pub use recovery::{Observed, ObservedSession, Repair, repair};
pub use store::{ArchivedRun, Records, Store, Unreadable};
pub use timeline::{Mark, Stretch};
pub use writeback::{Undelivered, Writeback, release};

#[cfg(test)]
mod forge_tests;
#[cfg(test)]
mod inbox_tests;
#[cfg(test)]
mod tests;
