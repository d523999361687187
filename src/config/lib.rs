//! The config file, paths and secrets.
