//! Runs real commands in the real sandbox. Sessions need crew's executable, so the scenarios in `e2e` cover those.
#![cfg(target_os = "linux")]

mod files;
mod fixture;
mod git;
mod network;
