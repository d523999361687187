//! Tracker sources.
