//! The supervised actor tree.
