//! What to start, skip and reap.
