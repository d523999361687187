//! Which claims this machine made. Two machines can share an account, so the author does not tell.

use std::fs;

use super::history::{Claim, History};
use crew_bundle::scratch;
use crew_bundle::scratch::{Store, digest};

/// For each ticket, the runs of this machine whose claims were accepted.
pub const RUNS: Store = Store("runs");

pub fn runs(id: &str) -> Vec<String> {
    RUNS.read(id).unwrap_or_default()
}

pub fn remember(id: &str, run_id: &str) {
    let mut runs = runs(id);
    if !runs.iter().any(|other| other == run_id) {
        runs.push(run_id.to_owned());
        RUNS.write(id, &runs);
    }
}

/// A claim names its machine by this, which is known again after the scratch directory is lost.
pub fn machine() -> String {
    let mut host = [0_u8; 256];
    // SAFETY: the call writes at most the buffer's length, and a failure leaves the buffer usable.
    unsafe { libc::gethostname(host.as_mut_ptr().cast(), host.len()) };
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let facts = format!("{host:?} {id} {:?}", scratch().ok());
    format!("{:.8}", digest(&facts))
}

/// Whether the latest claim on a ticket that this machine holds is its own. `None` if nothing says.
pub fn is_own(history: &History, runs: &[String], machine: &str) -> Option<bool> {
    let Some(winner) = history.winner() else {
        return Some(true);
    };
    let is_recorded = |claim: &Claim| runs.contains(&claim.run_id);
    let names_this_machine = |claim: &Claim| claim.machine.as_deref() == Some(machine);
    if history
        .standing()
        .any(|claim| claim.turn == winner.turn && is_recorded(claim))
    {
        Some(true)
    } else if history.standing().any(is_recorded) {
        // The record is intact and wins, since copies of one machine all have the same name.
        Some(false)
    } else if winner.machine.is_some() || history.standing().any(names_this_machine) {
        Some(names_this_machine(winner))
    } else {
        // Earlier versions named no machine, but one of the claims must be this machine's.
        history
            .standing()
            .all(|claim| claim.turn == winner.turn)
            .then_some(true)
    }
}
