//! What agents have used: each run's tokens, today's total, and each profile's usage window.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crew_protocol::{Usage, grouped};
use crew_run::{RunRecord, Slug, State};
use crew_session::{Ledger, UsageWindow};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::Context;

/// Long enough for any time zone's today.
const LEDGERS_KEPT: SignedDuration = SignedDuration::from_hours(72);

impl Context {
    /// The task's ledger, brought up to date.
    pub fn ledger_of(&self, slug: &Slug) -> Ledger {
        let (paths, slug) = (&self.paths, slug.as_str());
        Ledger::update(&paths.ledger(slug), &paths.agent_home(slug))
    }

    /// Since local midnight, with the runs that have been removed. The ledgers must be up to date.
    pub fn usage_today(&self) -> Usage {
        let midnight = ZonedDateTime::now().start_of_day();
        let midnight = midnight.map_or(Timestamp::MIN, |it| it.timestamp());
        let ledgers = self
            .ledger_files()
            .filter(|(_, written)| *written >= midnight);
        (ledgers.filter_map(|(file, _)| Ledger::load(&file).usage_since(midnight))).sum()
    }

    /// Why no new task may start today, if `budget.dailyTokens` says so.
    pub(crate) fn spent_budget<'a>(
        &self,
        records: impl Iterator<Item = &'a RunRecord>,
    ) -> Option<String> {
        let limit = self.config.budget.daily_tokens?;
        records.for_each(|record| drop(self.ledger_of(&record.slug)));
        (self.usage_today().tokens() >= limit).then(|| {
            format!(
                "today's tokens have reached budget.dailyTokens, which is {}; new tasks start after midnight, or when it is raised",
                grouped(limit)
            )
        })
    }

    /// A removed run's ledger is kept only for today's total. Its record has the rest.
    pub fn expire_ledgers(&self) {
        let oldest = Timestamp::now() - LEDGERS_KEPT;
        for (file, _) in self.ledger_files().filter(|(_, written)| *written < oldest) {
            let slug = file.file_stem().unwrap_or_default().to_string_lossy();
            if !self.store.has_record(&Slug(slug.into_owned())) {
                let _ = std::fs::remove_file(&file);
            }
        }
    }

    /// Each with the time at which it was last written.
    fn ledger_files(&self) -> impl Iterator<Item = (PathBuf, Timestamp)> + use<> {
        let entries = std::fs::read_dir(self.paths.ledgers_directory());
        entries.into_iter().flatten().flatten().filter_map(|entry| {
            let written = entry.metadata().ok()?.modified().ok()?.try_into().ok()?;
            let file = entry.path();
            (file.extension()? == "json").then_some((file, written))
        })
    }

    /// The latest window of each profile that has reported one, until it resets.
    pub fn usage_windows<'a>(
        &self,
        records: impl IntoIterator<Item = &'a RunRecord>,
    ) -> BTreeMap<String, UsageWindow> {
        let mut latest = self.saved_windows();
        for record in records {
            if let Some(window) = self.window_of(record) {
                let known = latest.entry(record.agent_profile.clone()).or_insert(window);
                if known.observed_at <= window.observed_at {
                    *known = window;
                }
            }
        }
        latest.retain(|_, window| window.resets_at > Timestamp::now());
        latest
    }

    /// An agent that has stopped at a limit fills its profile's window, whatever its CLI last said.
    fn window_of(&self, record: &RunRecord) -> Option<UsageWindow> {
        let (observation, now) = (self.observe_agent(record), Timestamp::now());
        let is_stopped = record.state() == State::Running && observation.activity.has_ended_turn();
        let error = is_stopped
            .then(|| self.look_at_agent(record).error)
            .flatten();
        let limit = error.and_then(|error| {
            let resets_at = crew_observation::limit_resets_at(&error, &self.limits())?;
            UsageWindow::reported([(Some(100.0), Some(resets_at.as_second()))], error.at).pop()
        });
        let reported = observation.fullest_window(now);
        limit.filter(|it| it.resets_at > now).or(reported)
    }

    /// A window outlives the run that reported it.
    pub(crate) fn save_windows(&self, windows: &BTreeMap<String, UsageWindow>) {
        if !windows.is_empty() && *windows != self.saved_windows() {
            let _ = crew_durable::write_json(&self.windows_file(), windows);
        }
    }

    fn saved_windows(&self) -> BTreeMap<String, UsageWindow> {
        (crew_durable::read_json(&self.windows_file()).ok().flatten()).unwrap_or_default()
    }

    fn windows_file(&self) -> PathBuf {
        self.paths.cache_directory().join("usage.json")
    }
}
