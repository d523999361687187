//! The merge queue's decisions: the order of deliveries, which of them stay out, and what is pushed.
//! Also whether a dependent is restacked, and what a push may overwrite.
//!
//! Nothing here touches the machine. Whoever calls [`land`] supplies the [`Repositories`].

mod batch;
mod order;
mod port;
mod pull_request;
mod queue;
mod restack;

pub use order::blockers_first;
pub use port::{
    Combined, Delivery, Obstacle, Pushed, Report, Repositories, Staleness, Verdict, Withdrawal,
};
pub use pull_request::{Divergence, Hindrance, PushAction, hindrance, next_push};
pub use queue::{land, plan};
pub use restack::{Occupant, RestackAction, next_restack};

#[cfg(test)]
mod tests;
