//! Init, doctor and upgrade.
