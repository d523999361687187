//! The actor of one gated workflow.
