//! The config's bounds on what crew does by itself, and the resume that they allow.

use std::time::Duration;

use jiff::Timestamp;

use crate::{RunRecord, SessionEnd, State};

/// With the default timer, the longest backoff is about two hours.
const MOST_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub nudge_after: Duration,
    pub stall_after: Duration,
    pub maximum_nudges: u32,
    pub task_tokens: Option<u64>,
    pub task_time: Option<Duration>,
}

impl Limits {
    /// The wait that follows this many tries.
    pub fn backoff(&self, tries: u32) -> Duration {
        self.nudge_after
            .saturating_mul(1 << tries.min(MOST_DOUBLINGS))
    }

    pub fn after_backoff(&self, since: Timestamp, tries: u32) -> Timestamp {
        since
            .checked_add(self.backoff(tries))
            .unwrap_or(Timestamp::MAX)
    }
}

impl RunRecord {
    /// From when a watcher may resume it, if ever. The first try comes at once, unless the agent gave
    /// up as it started, which it would only do again.
    pub fn resumes_at(&self, limits: &Limits) -> Option<Timestamp> {
        let (end, nudges) = (self.session_end()?, self.oversight.nudges);
        if !end.is_accidental || !self.is_wanted() || nudges >= limits.maximum_nudges {
            return None;
        }
        let mut events = self.events.iter();
        let last = events.rfind(|it| matches!(&*it.event, "state_paused" | "resume_failed"))?;
        let is_repeat = last.event == "resume_failed" || (nudges > 0 && end.is_early());
        Some(match end.has_given_up() || is_repeat {
            true => limits.after_backoff(last.ts, nudges),
            false => Timestamp::MIN,
        })
    }

    /// When its session will have lived long enough to show that its profile works.
    pub fn proves_profile_at(&self) -> Option<Timestamp> {
        let is_at_work = self.state() == State::Running && self.holds_slot();
        let launched_at = self.session().filter(|_| is_at_work)?.launched_at;
        launched_at.checked_add(SessionEnd::EARLY).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{NOW, after};
    use crate::{Change, Nudge};

    #[test]
    fn only_an_accident_is_resumed_and_a_repeat_waits() {
        let limits = Limits {
            nudge_after: Duration::from_secs(10),
            maximum_nudges: 2,
            ..Limits::default()
        };
        let (at_once, second) = (Some(Timestamp::MIN), |it| {
            Some(NOW + Duration::from_secs(it))
        });
        for (status, lived, nudges, expected) in [
            (1, 60, 0, at_once),
            (137, 1, 0, at_once),
            (137, 60, 1, at_once),
            (1, 1, 0, second(10)),
            (137, 1, 1, second(20)),
            (137, 60, 2, None),
            (0, 60, 0, None),
            (130, 60, 0, None),
            (143, 60, 0, None),
        ] {
            let end = SessionEnd::exited(Some(status), Duration::from_secs(lived));
            let mut changes = vec![Change::AgentStarted];
            changes.extend(vec![Change::Nudged(Nudge::TurnEnded); nudges]);
            changes.push(Change::SessionEnded { token: None, end });
            assert_eq!(
                after(changes).resumes_at(&limits),
                expected,
                "{status} {lived} {nudges}"
            );
        }
    }
}
