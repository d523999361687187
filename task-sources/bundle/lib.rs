//! What every shipped bundle needs, whether its backlog is in a file or on a tracker.

pub mod attachments;
pub mod markdown;
pub mod priority;
mod protocol;
pub mod scratch;

pub use protocol::{
    Bundle, Error, Offer, Result, Wait, answer, pattern, rejected, reply, request, scratch,
    setting, variable,
};
