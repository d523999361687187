//! How a task has spent its time, over all its runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Event, RunRecord};

const MARKS_KEPT: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stretch {
    /// In the queue.
    Waiting,
    Working,
    /// Working since a nudge.
    Nudged,
    Verifying,
    Parked,
    Paused,
    Delivered,
    Landed,
    Failed,
    Stopped,
}

/// A stretch lasts from its mark to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub at: Timestamp,
    pub stretch: Stretch,
}

impl Stretch {
    /// The task's time does not go on after these.
    pub fn is_an_end(self) -> bool {
        matches!(self, Self::Landed | Self::Failed | Self::Stopped)
    }
}

impl RunRecord {
    /// Oldest first, with no stretch twice in a row except a nudge.
    pub fn timeline(&self) -> Vec<Mark> {
        let saved = self.marks.iter().map(|it| (it.at, Some(it.stretch)));
        let landed = (self.landing.merged_at).map(|at| (at, Some(Stretch::Landed)));
        let mut moments = Vec::from_iter(
            saved
                .chain(self.events.iter().filter_map(moment))
                .chain(landed),
        );
        moments.sort_by_key(|(at, _)| *at);
        let mut marks: Vec<Mark> = Vec::new();
        for (at, stretch) in moments {
            let mut earlier = marks.iter().rev().map(|it| it.stretch);
            let before_verifying = earlier.find(|it| *it != Stretch::Verifying);
            let is_new = stretch == Some(Stretch::Nudged)
                || marks.last().map(|it| it.stretch) != stretch.or(before_verifying);
            marks.extend(
                stretch
                    .or(before_verifying)
                    .filter(|_| is_new)
                    .map(|stretch| Mark { at, stretch }),
            );
        }
        marks
    }

    pub(crate) fn add_marks(&mut self, marks: impl IntoIterator<Item = Mark>) {
        self.marks.extend(marks);
        self.marks
            .drain(..self.marks.len().saturating_sub(MARKS_KEPT));
    }
}

/// Without a stretch, the one that a verification interrupted goes on.
fn moment(event: &Event) -> Option<(Timestamp, Option<Stretch>)> {
    let outcome = event.detail.as_deref().unwrap_or_default();
    let stretch = match event.event.as_str() {
        "state_provisioning" | "state_running" | "unparked" => Stretch::Working,
        "nudged" => Stretch::Nudged,
        "parked" => Stretch::Parked,
        "state_paused" => Stretch::Paused,
        "state_complete" if outcome.starts_with("delivered") => Stretch::Delivered,
        "state_complete" if outcome.starts_with("failed") => Stretch::Failed,
        "state_complete" => Stretch::Stopped,
        "verification_passed" | "verification_failed" => return Some((event.ts, None)),
        _ => return None,
    };
    Some((event.ts, Some(stretch)))
}

#[cfg(test)]
mod tests {
    use crew_protocol::{Outcome, Verification};

    use super::Stretch::*;
    use super::*;
    use crate::tests::{NOW, after, done};
    use crate::{Change, NewRun, Nudge};

    #[test]
    fn a_timeline_spans_the_queue_a_nudge_a_verification_and_a_follow_up() {
        let minute = |count: i64| NOW + jiff::SignedDuration::from_mins(count);
        let verified = Change::Verified {
            evidence: Verification::default(),
            output: None,
            leftovers: Vec::new(),
        };
        let mut record = after([Change::AgentStarted]);
        let changes = [
            Change::Nudged(Nudge::TurnEnded),
            Change::VerificationBegan,
            verified,
            done(Outcome::Delivered),
            Change::CompletionSettled,
        ];
        for (change, count) in changes.into_iter().zip(1..) {
            record.apply(change, minute(count)).unwrap();
        }
        let again = NewRun {
            waited_since: Some(minute(8)),
            ..NewRun::default()
        };

        let marks = RunRecord::intend(again, Some(record), minute(9)).timeline();

        let expected = [
            (0, Working),
            (1, Nudged),
            (2, Verifying),
            (3, Nudged),
            (5, Delivered),
            (8, Waiting),
            (9, Working),
        ];
        assert_eq!(
            marks,
            expected.map(|(at, stretch)| Mark {
                at: minute(at),
                stretch
            })
        );
    }
}
