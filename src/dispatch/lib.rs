//! When to look, and what to start, skip and reap, as pure decisions.
//!
//! `start`, `--dry-run` and `status` all call [`decide`], so they cannot disagree. Facts about
//! disks, sessions and usage come in as arguments; nothing here runs a process or reads a clock.

mod chains;
mod decision;
mod fleet;
mod holds;
mod memory;
mod profiles;
mod reap;
mod room;
mod schedule;
mod slots;
mod verdict;

pub use chains::GivenBranches;
pub use decision::{
    Decision, Decisions, Demand, Listing, Plan, RepoProblem, Runs, Situation, Surroundings, decide,
    decide_one,
};
pub use fleet::{FleetView, Holder, Holders, can_lease, is_offered, tasks_to_look_up};
pub use holds::{Holds, Setback, Streak, Subject};
pub use memory::{Memory, Settled};
pub use profiles::{ProfileFacts, Routing};
pub use reap::{Ending, endings};
pub use schedule::{Command, Event, Moment, RoundKind, Schedule};
pub use slots::Slots;
pub use verdict::{Skip, SkipReason, Verdict, Verdicts};

#[cfg(test)]
mod tests;
