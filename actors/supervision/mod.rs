//! What an actor is, how it is reached, and how it is restarted. Nothing here knows a run or a task.

mod actor;
mod handle;
mod health;
mod shared;
mod supervisor;

pub(crate) use actor::{Actor, Myself, Reply, Timer, blocking, blocking_with};
pub(crate) use handle::{Family, Handle, Unavailable};
pub(crate) use health::{Health, backoff};
pub(crate) use shared::Supervision;
