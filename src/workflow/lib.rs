//! The gated role workflow and verification.
