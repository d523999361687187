//! What a run's agent has said and signalled, as status and the observer both see it.

use std::time::Duration;

use crew_durable::FileLock;
use crew_protocol::Usage;
use crew_run::{Limits, RunRecord};
use crew_session::{Activity, Observation};
use crew_types::{ProviderError, ProviderErrorKind};
use jiff::Timestamp;

use crate::Context;

#[derive(Clone, Debug, Default)]
pub struct AgentView {
    /// It means something only while the session is alive.
    pub activity: Activity,
    /// The last thing in its transcript, if that is an error.
    pub error: Option<ProviderError>,
    pub last_words: Option<String>,
    /// When its transcript last grew.
    pub spoke_at: Option<Timestamp>,
    pub usage: Option<Usage>,
}

impl Context {
    /// What the agent's CLI says about itself.
    pub(crate) fn observe_agent(&self, record: &RunRecord) -> Observation {
        let home = self.paths.agent_home(record.slug.as_str());
        let profile = self.profile_of(record);
        profile
            .map(|it| crew_session::observe(it, &home))
            .unwrap_or_default()
    }

    pub fn activity_of(&self, record: &RunRecord) -> Activity {
        self.observe_agent(record).activity
    }

    pub fn look_at_agent(&self, record: &RunRecord) -> AgentView {
        // In this order, so that the transcript holds whatever ended the turn.
        let (observation, ledger) = (self.observe_agent(record), self.ledger_of(&record.slug));
        let since = record.usage_counts_from();
        let usage = ledger.usage_since(since).or(record.usage);
        // The ledger outlives runs, and what an earlier one said is not this one's word.
        let is_own = record.follow_up || ledger.moved_at >= Some(since);
        let mut error = ledger.error.filter(|_| is_own);
        // Codex and pi give a limit's reset time beside the error, and not in it.
        if let Some(ProviderError { kind, .. }) = &mut error
            && let Some(reset) = observation.limit_resets_at()
        {
            *kind = match *kind {
                ProviderErrorKind::UsageLimit(None) => ProviderErrorKind::UsageLimit(Some(reset)),
                ProviderErrorKind::Passing if Some(reset) > ledger.moved_at => {
                    ProviderErrorKind::UsageLimit(Some(reset))
                }
                kind => kind,
            };
        }
        AgentView {
            activity: observation.activity,
            error,
            last_words: ledger.last_words.filter(|_| is_own),
            spoke_at: ledger.moved_at.filter(|_| is_own),
            usage,
        }
    }

    pub fn limits(&self) -> Limits {
        let (orchestrator, budget) = (&self.config.orchestrator, &self.config.budget);
        Limits {
            nudge_after: Duration::from_millis(orchestrator.nudge_after_milliseconds),
            stall_after: Duration::from_millis(orchestrator.stall_after_milliseconds),
            maximum_nudges: orchestrator.maximum_nudges,
            task_tokens: budget.task_tokens,
            task_time: budget.task_milliseconds.map(Duration::from_millis),
        }
    }

    /// Whether a watcher runs, and so will nudge and resume.
    pub fn is_watched(&self) -> bool {
        FileLock::is_held(&self.paths.watcher_lock())
    }

    /// Whether the watcher will reopen the run's lost session by itself.
    pub fn will_resume(&self, record: &RunRecord) -> bool {
        record.resumes_at(&self.limits()).is_some() && self.can_resume(record) && self.is_watched()
    }

    /// Whether a watcher with this config could, should the session be lost.
    pub(crate) fn can_resume(&self, record: &RunRecord) -> bool {
        self.profile_of(record).is_ok_and(|it| it.can_resume())
            && self.configured_source(&record.source).is_some()
            && !self.is_foreign(record.config_file.as_deref())
    }
}
