//! Removal is reversible.
