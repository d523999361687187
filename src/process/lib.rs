//! Child processes with a deadline.
