//! The process between a presenter and its agent.
