//! Plain values that one crate makes and a run's record keeps. Nothing here touches the machine.

mod credential;
mod git_store;
mod presenter_address;
mod worktree;

pub use credential::names_credential;
pub use git_store::GitStore;
pub use presenter_address::PresenterAddress;
pub use worktree::{Worktree, spellings};
