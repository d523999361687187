//! The one policy: from a record and what was seen of its agent to at most one step.

use std::time::Duration;

use crew_protocol::grouped;
use crew_run::{Limits, Nudge, Parked, ParkingCause, RunRecord};
use crew_types::{Activity, LONGEST_USAGE_LIMIT, ProviderError, ProviderErrorKind, Stop};
use jiff::{SignedDuration, Timestamp};

/// These cost no nudge, so they need a bound of their own.
const LIMITS_WAITED_FOR: u32 = 20;
const PARKINGS_UNDONE: usize = 200;

/// Every duration is time awake.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub activity: Activity,
    /// The last thing in the transcript, if that is an error.
    pub error: Option<ProviderError>,
    /// Since the activity last changed, or crew last typed.
    pub waited_for: Duration,
    pub still_for: Duration,
    pub children_idle_for: Duration,
    /// Whether anything has moved since the run was parked.
    pub has_moved: bool,
    pub is_attached: bool,
    pub tokens: u64,
    /// Time at work that the record does not hold yet.
    pub unsaved_work: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Nudge(Nudge),
    Park(Parked),
    Unpark,
    /// It has reached a budget, which this names.
    Pause(String),
}

pub fn next_step(record: &RunRecord, seen: &Seen, limits: &Limits, now: Timestamp) -> Option<Step> {
    if let Some(reason) = exceeded_budget(record, seen, limits) {
        return Some(Step::Pause(reason));
    }
    // A workflow's roles have a timeout, and no terminal.
    record.session()?;
    if record.parked().is_some_and(|it| has_moved_on(it, seen)) && !is_restless(record) {
        return Some(Step::Unpark);
    }
    let case = Case {
        record,
        seen,
        limits,
        now,
    };
    let is_news = |step: &Step| record.parked().is_none() || matches!(step, Step::Nudge(_));
    case.step().filter(is_news)
}

/// Whether the observer sees to an agent that has stopped like this, so that nobody need be told yet.
pub fn will_nudge(record: &RunRecord, activity: Activity, limits: &Limits) -> bool {
    activity.has_ended_turn()
        && record.session().is_some()
        && why_not_type(record, limits).is_none()
}

fn why_not_type(record: &RunRecord, limits: &Limits) -> Option<String> {
    let lost = (record.lease_lost_to()).map(|machine| format!("{machine} has taken the task over"));
    lost.or_else(|| (limits.maximum_nudges == 0).then(|| "maximumNudges is 0".into()))
}

/// When to try again after this error, if it is a usage limit.
pub fn limit_resets_at(error: &ProviderError, limits: &Limits) -> Option<Timestamp> {
    let ProviderErrorKind::UsageLimit(reset) = error.kind else {
        return None;
    };
    // A forged time must not keep a slot for ever.
    let is_credible = |reset: &Timestamp| reset.duration_since(error.at) < LONGEST_USAGE_LIMIT;
    reset
        .filter(is_credible)
        .or_else(|| error.at.checked_add(limits.stall_after).ok())
}

fn exceeded_budget(record: &RunRecord, seen: &Seen, limits: &Limits) -> Option<String> {
    let tokens = seen.tokens.saturating_sub(record.oversight.tokens_forgiven);
    if let Some(limit) = limits.task_tokens.filter(|limit| tokens >= *limit) {
        let (tokens, limit) = (grouped(tokens), grouped(limit));
        let since = (record.oversight.tokens_forgiven > 0).then_some(" since it was resumed");
        let since = since.unwrap_or_default();
        return Some(format!(
            "it has used {tokens} tokens{since}, and budget.taskTokens is {limit}"
        ));
    }
    let worked = Duration::from_millis(record.oversight.worked_milliseconds) + seen.unsaved_work;
    let limit = limits.task_time.filter(|limit| worked >= *limit)?;
    Some(format!(
        "it has worked for {}, which is all that budget.taskMilliseconds allows",
        in_words(limit)
    ))
}

/// Each parking adds to the record, which an agent must not be able to grow without end.
fn is_restless(record: &RunRecord) -> bool {
    record
        .events
        .iter()
        .filter(|it| it.event == "parked")
        .count()
        >= PARKINGS_UNDONE
}

/// An agent that had stopped must take a turn. A server that it left running is not enough.
fn has_moved_on(parked: &Parked, seen: &Seen) -> bool {
    seen.activity.stopped_at() != parked.stopped_at
        || (parked.cause == ParkingCause::Stalled && seen.has_moved)
}

fn in_words(duration: Duration) -> String {
    let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{duration:#}")
}

struct Case<'a> {
    record: &'a RunRecord,
    seen: &'a Seen,
    limits: &'a Limits,
    now: Timestamp,
}

impl Case<'_> {
    fn step(&self) -> Option<Step> {
        let Self { seen, limits, .. } = *self;
        let error = seen
            .error
            .as_ref()
            .filter(|_| seen.activity.has_ended_turn());
        let reset = error.and_then(|error| limit_resets_at(error, limits));
        let step = match (seen.activity.stop(), error) {
            _ if seen.is_attached => None,
            (_, Some(error)) => self.after_error(error),
            (Some(Stop::Failed), None) => self.retry("the agent stopped on an error"),
            (Some(Stop::Finished), None) => self.after_turn(),
            (Some(dialog @ (Stop::AsksPermission | Stop::AsksQuestion)), None) => {
                Some(self.park(ParkingCause::Dialog, format!("the agent {dialog}")))
            }
            (Some(Stop::Interrupted | Stop::Resumed) | None, None) => None,
        };
        let waits_for_limit = reset.is_some_and(|reset| self.now < reset);
        step.or_else(|| self.if_stalled().filter(|_| !waits_for_limit))
    }

    /// An agent may end its turn to wait for a command in the background, but not for ever.
    fn after_turn(&self) -> Option<Step> {
        let Self { seen, limits, .. } = *self;
        let is_idle = seen.children_idle_for >= limits.nudge_after;
        let is_due = seen.waited_for >= limits.nudge_after
            && (is_idle || seen.waited_for >= limits.stall_after);
        is_due.then(|| match self.why_not_nudge() {
            Some(why) => self.park(
                ParkingCause::Stopped,
                format!("the agent stopped without `crew done`, and {why}"),
            ),
            None => Step::Nudge(Nudge::TurnEnded),
        })
    }

    fn after_error(&self, error: &ProviderError) -> Option<Step> {
        let text = error.text.lines().next().unwrap_or_default();
        let what = format!("the agent stopped on an error ({text})");
        match (error.kind, limit_resets_at(error, self.limits)) {
            (_, Some(reset)) => self.after_limit(error, reset, &what),
            (ProviderErrorKind::Passing, _) => self.retry(&what),
            _ => Some(self.park(
                ParkingCause::ProviderError,
                format!("{what}, which trying again would not mend"),
            )),
        }
    }

    fn retry(&self, what: &str) -> Option<Step> {
        let (wait, step) = match self.why_not_nudge() {
            Some(why) => (
                self.limits.nudge_after,
                self.park(ParkingCause::ProviderError, format!("{what}, and {why}")),
            ),
            None => (
                self.limits.backoff(self.record.oversight.nudges),
                Step::Nudge(Nudge::ProviderError),
            ),
        };
        (self.seen.waited_for >= wait).then_some(step)
    }

    fn after_limit(&self, error: &ProviderError, reset: Timestamp, what: &str) -> Option<Step> {
        let oversight = &self.record.oversight;
        let waits = oversight.nudges_after_limits;
        let exhausted = || format!("crew has waited for {LIMITS_WAITED_FOR} limits already");
        let why = why_not_type(self.record, self.limits);
        if let Some(why) = why.or_else(|| (waits >= LIMITS_WAITED_FOR).then(exhausted)) {
            return Some(self.park(ParkingCause::UsageLimit, format!("{what}, and {why}")));
        }
        // A reset that has come and changed nothing says nothing about when to try next.
        let is_doubtful = reset <= error.at || oversight.nudged_at >= Some(reset);
        let is_due = self.now >= reset
            && (!is_doubtful || self.seen.waited_for >= self.limits.backoff(waits));
        is_due.then_some(Step::Nudge(Nudge::LimitReset))
    }

    fn if_stalled(&self) -> Option<Step> {
        let Self { seen, limits, .. } = *self;
        (seen.still_for >= limits.stall_after).then(|| {
            let mut reason = format!("nothing has moved for {}", in_words(limits.stall_after));
            reason.extend(
                seen.activity
                    .stop()
                    .map(|why| format!(", since the agent {why}")),
            );
            if seen.is_attached && seen.activity.has_ended_turn() {
                reason += "; crew does not type while somebody is attached";
            }
            self.park(ParkingCause::Stalled, reason)
        })
    }

    fn why_not_nudge(&self) -> Option<String> {
        let nudges = self.record.oversight.nudges;
        why_not_type(self.record, self.limits).or_else(|| {
            (nudges >= self.limits.maximum_nudges).then(|| match nudges {
                1 => "its 1 nudge is used up".into(),
                _ => format!("its {nudges} nudges are used up"),
            })
        })
    }

    fn park(&self, cause: ParkingCause, reason: String) -> Step {
        Step::Park(Parked {
            since: self.now,
            cause,
            reason,
            stopped_at: self.seen.activity.stopped_at(),
        })
    }
}
