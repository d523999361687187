//! The JSON-lines log.
