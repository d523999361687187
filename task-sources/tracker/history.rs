//! A ticket's history as crews wrote it: each of their comments ends in a mark.
//!
//! Trackers have no compare-and-swap, but they do put comments in one order. So a claim names a
//! turn, one past the highest that its crew saw, and the first comment to name a turn wins it. A
//! slow crew names a turn that is already taken, and loses even if the winner has since finished.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex_lite::Regex;

use super::{Comment, Stage};

pub const COMPLETED: &str = "completed";
pub const LANDED: &str = "landed";

const ORIGINS: [(Stage, &str); 3] = [
    (Stage::Ready, "ready"),
    (Stage::InProgress, "progress"),
    (Stage::InReview, "review"),
];

pub struct Claim {
    pub run_id: String,
    pub turn: u32,
    /// Where the ticket was, and where it returns if no agent ever works on it.
    pub origin: Stage,
    pub comment_id: String,
    pub created: Timestamp,
}

#[derive(Default)]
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

impl History {
    pub fn read(comments: Vec<Comment>) -> Self {
        // Only the end of a comment counts, so an agent's message cannot pass for a mark.
        static MARK: LazyLock<Regex> = LazyLock::new(|| {
            crate::bundle::pattern(r"(?:^|\n)[`{]*groundcrew:([\w-]+):([a-z0-9:]+)[`}]*$")
        });
        let mut history = Self::default();
        for comment in comments {
            let text = comment.body.trim_end().replace('\\', "");
            let Some((_, [run_id, kind])) = MARK.captures(&text).map(|found| found.extract())
            else {
                continue;
            };
            history.marks.push((run_id.to_owned(), kind.to_owned()));
            if let ["claimed", turn, origin] = kind.split(':').collect::<Vec<_>>()[..]
                && let Ok(turn) = turn.parse()
                && let Some((origin, _)) = ORIGINS.into_iter().find(|(_, name)| *name == origin)
            {
                history.claims.push(Claim {
                    run_id: run_id.to_owned(),
                    turn,
                    origin,
                    comment_id: comment.id,
                    created: comment.created_at,
                });
            }
        }
        history
    }

    pub fn has(&self, run_id: &str, kind: &str) -> bool {
        self.marks
            .iter()
            .any(|mark| mark.0 == run_id && mark.1 == kind)
    }

    pub fn claim_of(&self, run_id: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.run_id == run_id)
    }

    /// The first claim of the latest turn.
    pub fn winner(&self) -> Option<&Claim> {
        self.claims.iter().rev().max_by_key(|claim| claim.turn)
    }

    /// The winner, until its run completes.
    pub fn holder(&self) -> Option<&Claim> {
        self.winner()
            .filter(|claim| !self.has(&claim.run_id, COMPLETED))
    }
}
