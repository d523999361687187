//! Source protocol 1.
