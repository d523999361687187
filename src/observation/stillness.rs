//! How long one session has been still, from the signs that each look finds.
//!
//! It adds up the time that it is given, and so never counts time asleep.

use std::time::Duration;

use crew_run::Limits;

/// A screen on which only this many lines change in place shows a spinner or a clock.
const SPINNER_LINES: usize = 3;
/// Children that use less than a twentieth of a core, or only a few ticks, are polling.
const IDLE_SHARE: u32 = 20;
const IDLE_ALLOWANCE: Duration = Duration::from_millis(20);

/// The time between looks at the signs that cost next to nothing.
pub fn look_interval(limits: &Limits) -> Duration {
    let shortest = limits.nudge_after.min(limits.stall_after);
    (shortest / 10).clamp(Duration::from_millis(50), Duration::from_secs(5))
}

/// What one look found. A sign that was not looked at, or could not be read, is `None`.
#[derive(Clone, Debug, Default)]
pub struct Signs {
    /// Changes when a turn begins or ends, and when a message is typed.
    pub turn: u64,
    /// Changes when the transcript grows, and when the agent reports.
    pub speech: u64,
    pub screen: Option<String>,
    /// What the agent's children have used so far.
    pub processor_time: Option<Duration>,
    /// Changes when a file in the workspace does.
    pub files: Option<u64>,
}

/// Which of the costlier signs the next look should read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Due {
    pub screen_and_children: bool,
    pub files: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Stillness {
    /// Since the turn last changed.
    pub waited_for: Duration,
    pub still_for: Duration,
    pub children_idle_for: Duration,
    known: Option<Signs>,
    since_screen: Duration,
    since_children: Duration,
    since_files: Duration,
}

impl Stillness {
    /// The costly signs are read only while a session is still, and all of them as it stalls.
    pub fn due(&self, elapsed: Duration, limits: &Limits) -> Due {
        let still_for = self.still_for + elapsed;
        let stalls_now = self.still_for < limits.stall_after && still_for >= limits.stall_after;
        let is_due = |since: Duration, interval: Duration| {
            stalls_now || still_for.min(since + elapsed) >= interval
        };
        let shortest = limits.nudge_after.min(limits.stall_after);
        Due {
            screen_and_children: is_due(self.since_screen, shortest / 4),
            files: is_due(self.since_files, limits.stall_after / 6),
        }
    }

    /// Returns whether anything has moved.
    pub fn advance(&mut self, elapsed: Duration, due: Due, signs: Signs) -> bool {
        let Some(known) = &mut self.known else {
            self.known = Some(signs);
            return false;
        };
        // A first reading cannot show that nothing moved before it.
        let is_first_reading = (known.screen.is_none() && signs.screen.is_some())
            || (known.files.is_none() && signs.files.is_some());
        let has_turned = std::mem::replace(&mut known.turn, signs.turn) != signs.turn;
        let has_spoken = std::mem::replace(&mut known.speech, signs.speech) != signs.speech;
        let has_printed = differs(&mut known.screen, signs.screen, |old, new| {
            has_scrolled(old, new)
        });
        let has_written = differs(&mut known.files, signs.files, |old, new| old != new);
        let idle = IDLE_ALLOWANCE + (self.since_children + elapsed) / IDLE_SHARE;
        let has_computed = differs(
            &mut known.processor_time,
            signs.processor_time,
            |old, new| new.saturating_sub(*old) > idle,
        );
        if has_turned && !due.screen_and_children {
            // What the children did during the turn says nothing about the time after it.
            known.processor_time = None;
        }
        let has_moved = has_turned || has_spoken || has_printed || has_written || has_computed;
        for (duration, starts_again) in [
            (&mut self.waited_for, has_turned),
            (&mut self.still_for, has_moved || is_first_reading),
            (&mut self.children_idle_for, has_computed),
            (&mut self.since_screen, due.screen_and_children),
            (&mut self.since_children, signs.processor_time.is_some()),
            (&mut self.since_files, due.files),
        ] {
            *duration = if starts_again {
                Duration::ZERO
            } else {
                *duration + elapsed
            };
        }
        has_moved
    }
}

/// Keeps the new sign, if there is one, for the next comparison.
fn differs<T>(known: &mut Option<T>, new: Option<T>, is_change: impl Fn(&T, &T) -> bool) -> bool {
    let is_change = known
        .as_ref()
        .zip(new.as_ref())
        .is_some_and(|(old, new)| is_change(old, new));
    *known = new.or(known.take());
    is_change
}

fn has_scrolled(old: &str, new: &str) -> bool {
    let [old, new] =
        [old, new].map(|it| Vec::from_iter(it.lines().filter(|line| !line.trim().is_empty())));
    let changed = old.iter().zip(&new).filter(|(old, new)| old != new);
    old.len() != new.len() || changed.count() > SPINNER_LINES
}
