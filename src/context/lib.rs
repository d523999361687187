//! What a config resolves to, and what can be learnt with it from the disk. There is no runtime
//! here, so `crew status` and the actors share one view of the machine.

mod agent_view;
mod board;
mod chains;
pub mod confinement;
mod context;
mod conversation;
pub mod delivered;
mod dispatch_state;
mod expiry;
mod facts;
pub mod feedback;
pub mod fleet;
mod forges;
mod holds;
mod landing_checkout;
mod lookup;
mod needs;
mod prefix;
mod publication;
pub mod pull_requests;
mod rehearsal;
mod session_plan;
mod sessions;
mod survey;
mod throttle;
mod typing;
mod usage;
mod words;
mod workflow_tools;
mod workspace_state;

pub use agent_view::AgentView;
pub use board::{Board, Saved};
pub use chains::Chains;
pub use context::{Context, Shipped};
pub use conversation::workflow_request;
pub use dispatch_state::{DispatchState, ListingRequest, StartRequest};
pub use expiry::{KEPT, is_due_to_expire};
pub use facts::Facts;
pub use forges::OnForge;
pub use holds::Health;
pub use lookup::{NameError, candidates, choose, find_run, only_match};
pub use needs::{Need, completion, failure, needs, still_refused};
pub use prefix::{Purpose, expand_prefix};
pub use publication::{publish, publish_for_session};
pub use rehearsal::Finding;
pub use session_plan::{Prompting, plan_session};
pub use sessions::{SessionLiveness, Sessions};
pub use survey::{dry_run, survey};
pub use throttle::Throttle;
pub use typing::type_ordered_messages;
pub use words::{
    describe_missing_blocker, describe_orphan, describe_refused_start, describe_skips,
    describe_unreadable,
};
pub use workflow_tools::workflow_in_repository;
pub use workspace_state::{observe_run, orphans, uncommitted, workspace_is_gone};
