//! What an agent CLI's own signals say about it. The agent can write every file read here, so an
//! observation informs a person or the dispatcher and is never grounds for ending anything.

use std::path::Path;

use crew_types::{Activity, Stop};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::agents::home::Home;
use crate::agents::profile::Profile;
use crate::guarded::Directory;

/// In crew's part of the agent home: one word, dated by the file.
pub(crate) const SIGNAL_FILE: &str = "activity";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub activity: Activity,
    pub windows: Vec<UsageWindow>,
}

/// How much is used of one of the provider's limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageWindow {
    pub percentage: f64,
    pub resets_at: Timestamp,
    /// Among a profile's runs, the latest observation is the true one.
    pub observed_at: Timestamp,
}

/// Reads a few small files. The activity means something only while the session is alive.
pub fn observe(profile: &Profile, agent_home: &Path) -> Observation {
    let observed = profile.preset.and_then(|preset| {
        let home = Home::open(agent_home, preset)?;
        Some((preset.observe)(&home))
    });
    observed.unwrap_or_default()
}

/// A person has taken up a session that stayed open, so its ended turn now waits for them.
pub fn note_resumed(profile: &Profile, agent_home: &Path) -> std::io::Result<()> {
    let home = profile.preset.and_then(|it| Home::open(agent_home, it));
    match home.filter(|_| observe(profile, agent_home).activity.has_ended_turn()) {
        Some(home) => home.crew.write(SIGNAL_FILE, "resumed"),
        None => Ok(()),
    }
}

pub(crate) fn from_signal(word: &str, since: Timestamp) -> Activity {
    let why = match word {
        "working" => return Activity::Working,
        "finished" => Stop::Finished,
        "permission" => Stop::AsksPermission,
        "question" => Stop::AsksQuestion,
        "interrupted" => Stop::Interrupted,
        "failed" => Stop::Failed,
        "resumed" => Stop::Resumed,
        _ => return Activity::Unknown,
    };
    Activity::Waiting { since, why }
}

impl Observation {
    /// Of two that are full, the one that resets later is what an agent waits for.
    pub fn fullest_window(&self, now: Timestamp) -> Option<UsageWindow> {
        let open = self.windows.iter().filter(|it| it.resets_at > now);
        open.max_by_key(|it| ((it.percentage * 100.0) as u64, it.resets_at))
            .copied()
    }

    /// When the last of the full windows resets, or did.
    pub fn limit_resets_at(&self) -> Option<Timestamp> {
        let full = self.windows.iter().filter(|it| it.percentage >= 100.0);
        full.map(|window| window.resets_at).max()
    }
}

impl UsageWindow {
    /// From each window's percentage and its reset in Unix seconds.
    pub fn reported(
        windows: impl IntoIterator<Item = (Option<f64>, Option<i64>)>,
        observed_at: Timestamp,
    ) -> Vec<Self> {
        let observed_at = observed_at.min(Timestamp::now());
        // A forged window must not hold a profile for ever.
        let horizon = observed_at + crew_types::LONGEST_USAGE_LIMIT;
        let windows = windows.into_iter().filter_map(|(percentage, reset)| {
            Some(Self {
                percentage: percentage?.clamp(0.0, 100.0),
                resets_at: Timestamp::from_second(reset?).ok()?,
                observed_at,
            })
        });
        windows
            .filter(|window| window.resets_at < horizon)
            .collect()
    }
}

pub(crate) fn written_at(directory: &Directory, name: &str) -> Option<Timestamp> {
    Timestamp::try_from(directory.modified(name)?).ok()
}

/// What the last hook, or the launch, signalled.
pub(crate) fn signalled(home: &Home) -> Activity {
    let signal = home.crew.read(SIGNAL_FILE);
    match signal.zip(written_at(&home.crew, SIGNAL_FILE)) {
        Some((word, since)) => from_signal(word.trim(), since),
        None => Activity::Unknown,
    }
}
