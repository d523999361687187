//! A ticket's history as crews wrote it: each of their comments ends in a mark.
//!
//! Trackers have no compare-and-swap, but they do put comments in one order. So a claim names a
//! turn, one past the highest that its crew saw, and the first comment to name a turn wins it. A
//! slow crew names a turn that is already taken, and loses even if the winner has since finished.

use std::sync::LazyLock;

use crew_bundle::pattern;
use jiff::Timestamp;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::{Comment, Stage};

pub const COMPLETED: &str = "completed";
pub const LANDED: &str = "landed";
/// A claim that lost, and whose comment could not be deleted.
pub const WITHDRAWN: &str = "withdrawn";
/// A claim that lost after it had moved the ticket.
pub const MOVED_AND_WITHDRAWN: &str = "withdrawn:moved";

const ORIGINS: [(Stage, &str); 3] = [
    (Stage::Ready, "ready"),
    (Stage::InProgress, "progress"),
    (Stage::InReview, "review"),
];

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub run_id: String,
    pub turn: u32,
    /// Where the ticket was, and where it returns if no agent ever works on it.
    pub origin: Stage,
    pub comment_id: String,
    pub created: Timestamp,
    pub machine: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    claims: Vec<Claim>,
    /// Run id and kind.
    marks: Vec<(String, String)>,
}

pub fn mark(run_id: &str, kind: &str) -> String {
    format!("groundcrew:{run_id}:{kind}")
}

pub fn claim_kind(turn: u32, origin: Stage) -> String {
    let origin = ORIGINS.iter().find(|(stage, _)| *stage == origin);
    format!("claimed:{turn}:{}", origin.unwrap_or(&ORIGINS[0]).1)
}

/// The run id and kind with which a comment ends. An agent's message is never at the end.
pub fn mark_of(body: &str) -> Option<(String, String)> {
    static MARK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[`{]*groundcrew:([\w-]+):([a-z0-9:]+)[`}]*$"));
    let line = body.trim_end().lines().next_back()?.replace('\\', "");
    let (_, [run_id, kind]) = MARK.captures(&line)?.extract();
    Some((run_id.to_owned(), kind.to_owned()))
}

impl History {
    /// Takes the next comment, which must be from somebody whose marks count.
    pub fn add(&mut self, comment: &Comment) {
        static MACHINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"on machine ([0-9a-f]{8})"));
        let Some((run_id, kind)) = mark_of(&comment.body) else {
            return;
        };
        if let ["claimed", turn, origin] = kind.split(':').collect::<Vec<_>>()[..]
            && let Ok(turn) = turn.parse()
            && let Some((origin, _)) = ORIGINS.into_iter().find(|(_, name)| *name == origin)
        {
            self.claims.push(Claim {
                run_id: run_id.clone(),
                turn,
                origin,
                comment_id: comment.id.clone(),
                created: comment.created_at,
                machine: MACHINE
                    .captures(&comment.body)
                    .map(|found| found[1].to_owned()),
            });
        }
        self.marks.push((run_id, kind));
    }

    pub fn has(&self, run_id: &str, kind: &str) -> bool {
        self.marks
            .iter()
            .any(|mark| mark.0 == run_id && mark.1 == kind)
    }

    pub fn claim_of(&self, run_id: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.run_id == run_id)
    }

    pub fn turn_of(&self, run_id: &str) -> Option<u32> {
        self.claim_of(run_id).map(|claim| claim.turn)
    }

    pub fn next_turn(&self) -> u32 {
        let highest = self.claims.iter().map(|claim| claim.turn).max();
        highest.unwrap_or(0).saturating_add(1)
    }

    pub fn has_withdrawn(&self, run_id: &str) -> bool {
        self.has(run_id, WITHDRAWN) || self.has(run_id, MOVED_AND_WITHDRAWN)
    }

    /// The claims that have not been withdrawn.
    pub fn standing(&self) -> impl DoubleEndedIterator<Item = &Claim> {
        (self.claims.iter()).filter(|claim| !self.has_withdrawn(&claim.run_id))
    }

    pub fn has_rival(&self, run_id: &str) -> bool {
        let turn = self.turn_of(run_id);
        self.standing()
            .any(|claim| Some(claim.turn) == turn && claim.run_id != run_id)
    }

    fn mover_that_left(&self, turn: u32) -> Option<&Claim> {
        (self.claims.iter()).find(|it| it.turn == turn && self.has(&it.run_id, MOVED_AND_WITHDRAWN))
    }

    pub fn was_moved_and_left(&self, turn: u32) -> bool {
        self.mover_that_left(turn).is_some()
    }

    /// Where the ticket came from, if a claim of this turn moved it and no run has it now.
    pub fn deserted_origin(&self, turn: u32) -> Option<Stage> {
        let is_deserted = self.standing().all(|claim| claim.turn < turn);
        (self.mover_that_left(turn).filter(|_| is_deserted)).map(|claim| claim.origin)
    }

    /// When a run last took the ticket from the queue.
    pub fn taken_at(&self) -> Option<Timestamp> {
        let from_queue = self.standing().filter(|claim| claim.origin == Stage::Ready);
        from_queue.map(|claim| claim.created).max()
    }

    /// The first claim of the latest turn, unless a later one's run has gone on to do the work.
    pub fn winner(&self) -> Option<&Claim> {
        let has_worked = |claim: &Claim| {
            (self.marks.iter())
                .any(|(run_id, kind)| *run_id == claim.run_id && !kind.starts_with("claimed"))
        };
        self.standing()
            .rev()
            .max_by_key(|claim| (claim.turn, has_worked(claim)))
    }

    /// The winner, until its run completes.
    pub fn holder(&self) -> Option<&Claim> {
        self.winner()
            .filter(|claim| !self.has(&claim.run_id, COMPLETED))
    }
}
