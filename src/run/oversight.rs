//! What crew has done by itself to keep a run going. It is saved with the run, so that no restart
//! gives it a fresh allowance.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Refusal, RunRecord, State};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Oversight {
    /// Those that count against `maximumNudges`, since a person last gave the agent a word.
    pub nudges: u32,
    /// Those that followed a usage limit, over the same time.
    pub nudges_after_limits: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nudged_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<Parked>,
    /// It is paused because it reached a budget.
    pub is_over_budget: bool,
    /// What it had used when a person last resumed it over a budget. The next one counts from there.
    pub tokens_forgiven: u64,
    /// Counted only while `budget.taskMilliseconds` is set.
    pub worked_milliseconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parked {
    pub since: Timestamp,
    pub cause: ParkingCause,
    pub reason: String,
    /// When the agent had stopped, if it had. Any other time shows that it has taken a turn since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum ParkingCause {
    Stopped,
    ProviderError,
    UsageLimit,
    Dialog,
    Stalled,
}

/// Why crew tells an agent to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nudge {
    TurnEnded,
    ProviderError,
    LimitReset,
    SessionLost,
}

impl Nudge {
    /// Each is one line, and holds nothing that a tracker or an agent wrote.
    pub fn message(self) -> &'static str {
        match self {
            Self::TurnEnded => {
                "Your turn ended, but the task is still open. Nobody is watching, so decide any open question yourself and continue. When the work is committed, run `crew done --message \"<summary>\"`. If you cannot finish, run `crew done --outcome failed --message \"<why>\"`."
            }
            Self::ProviderError => {
                "The model provider's error may have passed. Please continue the task where you left off."
            }
            Self::LimitReset => {
                "The usage limit has reset. Please continue the task where you left off."
            }
            Self::SessionLost => {
                "Your session was cut off, and the commands that it was running have ended. Please continue the task where you left off, and end with `crew done`."
            }
        }
    }

    /// For the run's history.
    pub fn occasion(self) -> &'static str {
        match self {
            Self::TurnEnded => "its turn ended without `crew done`",
            Self::ProviderError => "its turn ended on a provider's error",
            Self::LimitReset => "its usage limit was due to have reset",
            Self::SessionLost => "its session was lost, so crew resumes it",
        }
    }
}

impl Oversight {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl RunRecord {
    pub fn parked(&self) -> Option<&Parked> {
        let parked = self.oversight.parked.as_ref();
        parked.filter(|_| self.state() == State::Running)
    }

    pub(crate) fn nudge(&mut self, nudge: Nudge, now: Timestamp) -> Result<(), Refusal> {
        self.require_agent_may_work()?;
        self.require(self.state() == State::Running || nudge == Nudge::SessionLost)?;
        self.unpark(now);
        match nudge {
            Nudge::LimitReset => self.oversight.nudges_after_limits += 1,
            _ => self.oversight.nudges += 1,
        }
        self.oversight.nudged_at = Some(now);
        self.note("nudged", Some(nudge.occasion().into()), now);
        Ok(())
    }

    pub(crate) fn park(&mut self, parked: Parked, now: Timestamp) -> Result<(), Refusal> {
        self.require_agent_may_work()?;
        self.require(self.holds_slot() && self.state() == State::Running)?;
        self.note("parked", Some(parked.reason.clone()), now);
        self.oversight.parked = Some(parked);
        Ok(())
    }

    pub(crate) fn unpark(&mut self, now: Timestamp) {
        if self.oversight.parked.take().is_some() {
            self.note("unparked", None, now);
        }
    }

    /// A person has resumed the run, or sent its agent a message.
    pub(crate) fn renew_allowance(&mut self) {
        (self.forge.rounds, self.forge.is_feedback_held) = (0, false);
        let oversight = &mut self.oversight;
        (oversight.nudges, oversight.nudges_after_limits) = (0, 0);
        if std::mem::take(&mut oversight.is_over_budget) {
            oversight.tokens_forgiven = self.usage.unwrap_or_default().tokens();
            oversight.worked_milliseconds = 0;
        }
    }
}
