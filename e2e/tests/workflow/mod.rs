//! The gated workflow.
