//! What the observer does about a running run, as pure decisions: nudge it, park it, or pause it.
//!
//! What was seen of the agent comes in as arguments; nothing here runs a process or reads a clock.

mod policy;
mod stillness;

pub use policy::{Seen, Step, limit_resets_at, next_step, will_nudge};
pub use stillness::{Due, Signs, Stillness, look_interval};

#[cfg(test)]
mod tests;
