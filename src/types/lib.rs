//! Plain values that one crate makes and a run's record keeps. Nothing here touches the machine.

mod activity;
mod credential;
mod git_store;
mod presenter_address;
mod provider_error;
mod stack;
mod worktree;

pub use activity::{Activity, Stop};
pub use credential::names_credential;
pub use git_store::GitStore;
pub use presenter_address::PresenterAddress;
pub use provider_error::{LONGEST_USAGE_LIMIT, ProviderError, ProviderErrorKind};
pub use stack::{BlockerCommits, Restack, RestackStep, Stack};
pub use worktree::{Worktree, spellings};
