//! Agent presets.
