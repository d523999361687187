//! The shipped bundles.
