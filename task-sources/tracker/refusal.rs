//! The last write that a tracker refused on each ticket, kept in the scratch directory because the
//! ticket itself could not be told.

use std::fs;
use std::path::{Path, PathBuf};

use crew_bundle::scratch;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

/// Each try at a claim is a comment that notifies the ticket's watchers.
const CLAIM_PAUSE: SignedDuration = SignedDuration::from_hours(1);
/// Long enough for a night's refusals to be seen in the morning.
const WARNING_TIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Refused {
    /// The move to in progress.
    Start,
    /// The comment that ends this run, or that says it has landed.
    Completion(String),
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    what: Refused,
    why: String,
    at: Timestamp,
}

impl Refusal {
    pub fn keep(id: &str, what: Refused, why: &str) {
        eprintln!("{why}");
        let (why, at) = (why.to_owned(), Timestamp::now());
        // Without the file, stderr has still said why, and the tracker is merely asked again.
        if let Some(file) = file(id) {
            let _ = fs::create_dir_all(file.with_file_name(""))
                .and_then(|()| fs::write(file, json!(Self { what, why, at }).to_string()));
        }
    }

    pub fn forget(id: &str) {
        let _ = file(id).map(fs::remove_file);
    }

    /// Why the ticket is not worth claiming again yet.
    pub fn of_start(id: &str) -> Option<String> {
        let file = file(id)?;
        let refusal = Self::read(&file)?;
        (refusal.what == Refused::Start && refusal.is_within(CLAIM_PAUSE)).then(|| {
            format!(
                "{}. crew tries once an hour, or as soon as you delete {}",
                refusal.why,
                file.display()
            )
        })
    }

    /// True if the run has ended, although the ticket has no comment to show for it.
    pub fn has_ended(id: &str, run_id: &str) -> bool {
        (file(id).and_then(|file| Self::read(&file)))
            .is_some_and(|refusal| refusal.what == Refused::Completion(run_id.to_owned()))
    }

    /// The recent completions that no ticket shows. A refused start has its verdict instead.
    pub fn warnings() -> Vec<String> {
        let entries = directory().and_then(|directory| fs::read_dir(directory).ok());
        (entries.into_iter().flatten())
            .filter_map(|entry| Self::read(&entry.ok()?.path()))
            .filter(|refusal| refusal.what != Refused::Start && refusal.is_within(WARNING_TIME))
            .map(|refusal| refusal.why)
            .sorted()
            .collect()
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn is_within(&self, time: SignedDuration) -> bool {
        self.at.duration_until(Timestamp::now()).abs() < time
    }
}

fn directory() -> Option<PathBuf> {
    Some(scratch().ok()?.join("refusals"))
}

fn file(id: &str) -> Option<PathBuf> {
    Some(directory()?.join(format!("{:.12x}", Sha256::digest(id))))
}
