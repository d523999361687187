//! Which of a pull request's feedback goes to the inbox, and when a person is needed instead.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::RunRecord;

/// With no person's word between them.
pub const MOST_ROUNDS: u32 = 3;
/// A launch's message is one argument of a command. What does not fit waits for the next round.
const MOST_BYTES: usize = 40_000;

/// One comment, failed check or conflict, in the words that the agent gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feedback {
    pub repo: String,
    /// The agent gets each once for its pull request.
    pub id: String,
    pub text: String,
    pub origin: FeedbackOrigin,
    /// Unlike a comment, it is gone once it has been mended.
    pub is_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FeedbackOrigin {
    Person,
    /// A bot, a check, or crew itself.
    Machine,
}

impl RunRecord {
    /// Whether crew is yet to give the agent this feedback, so that no person is needed for it.
    pub fn will_hear(&self, repo: &str, id: &str) -> bool {
        let is_coming = !self.has_taken(repo, id) || self.has_waiting_feedback();
        self.pull_request(repo).is_some_and(|it| it.is_open())
            && is_coming
            && !self.forge.is_feedback_held
    }

    pub fn has_waiting_feedback(&self) -> bool {
        (self.waiting_messages().iter()).any(|it| it.feedback.is_some())
    }

    fn has_taken(&self, repo: &str, id: &str) -> bool {
        (self.forge.repos.get(repo)).is_some_and(|it| it.taken.iter().any(|taken| taken == id))
    }

    /// One write puts it in the inbox and marks it as taken, so no crash can repeat or lose it.
    pub(crate) fn take_feedback(&mut self, mut feedback: Vec<Feedback>, now: Timestamp) {
        let is_unmended = self.is_delivered()
            && !self.has_waiting_feedback()
            && (feedback.iter()).any(|it| it.is_fault && self.has_taken(&it.repo, &it.id));
        // A machine's word is about a delivery, so it waits for the next one.
        feedback.retain(|it| {
            !self.has_taken(&it.repo, &it.id)
                && (it.origin == FeedbackOrigin::Person || self.is_delivered())
        });
        feedback.sort_by_key(|it| it.origin);
        let Some(origin) = feedback.first().map(|it| it.origin) else {
            self.forge.is_feedback_held = is_unmended;
            return;
        };
        let rounds = match origin {
            FeedbackOrigin::Person => 0,
            // It joins the round that still waits for its slot.
            FeedbackOrigin::Machine if self.has_waiting_feedback() => self.forge.rounds,
            FeedbackOrigin::Machine => self.forge.rounds + 1,
        };
        // A workflow that has ended has no agent to go back to.
        self.forge.is_feedback_held =
            rounds > MOST_ROUNDS || self.workflow().is_some() || self.takes_no_more_messages();
        let waiting = self.waiting_messages().iter();
        let mut bytes: usize = waiting.map(|it| it.message.text.len()).sum();
        let fitting = feedback.iter().take_while(|it| {
            bytes += it.text.len();
            bytes <= MOST_BYTES
        });
        let fitting = Vec::from_iter(fitting);
        if self.forge.is_feedback_held || fitting.is_empty() {
            return;
        }
        self.forge.rounds = rounds;
        if !self.has_waiting_feedback() {
            (self.forge.repos.values_mut()).for_each(|it| it.heard = it.taken.len());
        }
        for Feedback { repo, id, .. } in &fitting {
            let on_forge = self.forge.repos.entry(repo.clone()).or_default();
            on_forge.taken.push(id.clone());
        }
        let text = Vec::from_iter(fitting.iter().map(|it| it.text.as_str())).join("\n\n");
        self.put_in_inbox(text, origin, now);
    }
}
