//! The supervised actor tree, and the only user of ractor.
//!
//! Each actor is a struct that holds its state and the handles that it uses. Its handler only
//! updates that state; anything slow is a task that messages back. Actors know each other only
//! through their `message` modules, and `host::tree` alone wires them together.

mod control;
mod dispatcher;
mod fleet;
mod host;
mod landing;
mod notifier;
mod observer;
mod presenter;
mod published;
mod reconciler;
mod results;
mod run;
mod settings;
mod source;
mod supervision;
pub mod workflow;

pub use host::{serve_temporarily, watch};

#[cfg(panic = "abort")]
compile_error!("supervision needs panics to unwind");
