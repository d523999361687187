//! Values that last between calls. Calls run at once and are killed at any moment, so a value is
//! replaced in one step, and one that is damaged counts as absent.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::scratch;

const UNUSED_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// A folder of the scratch directory, with one value for each key.
pub struct Store(pub &'static str);

impl Store {
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let text = fs::read_to_string(self.file(key)?).ok()?;
        let (checksum, json) = text.split_once('\n')?;
        serde_json::from_str(json)
            .ok()
            .filter(|_| checksum == digest(json))
    }

    /// Every reader copes with an absent value, so a failure is only logged.
    pub fn write(&self, key: &str, value: &impl Serialize) {
        let (Some(file), Ok(json)) = (self.file(key), serde_json::to_string(value)) else {
            return;
        };
        // Sandboxed calls can have the same process id.
        let temporary = file.with_extension(format!("{:x}", fastrand::u64(..)));
        let written = fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| fs::write(&temporary, format!("{}\n{json}", digest(&json))))
            .and_then(|()| fs::rename(&temporary, &file));
        if let Err(cause) = written {
            let _ = fs::remove_file(temporary);
            eprintln!("cannot write {}: {cause}", file.display());
        }
    }

    /// Removes the old values of all other keys.
    pub fn prune(&self, keys: &[String]) {
        let kept: Vec<_> = keys.iter().filter_map(|key| self.file(key)).collect();
        let entries = kept
            .first()
            .and_then(|file| fs::read_dir(file.with_file_name("")).ok());
        for entry in entries.into_iter().flatten().flatten() {
            let age = (entry.metadata().ok()).and_then(|it| it.modified().ok()?.elapsed().ok());
            if age > Some(UNUSED_LIFETIME) && !kept.contains(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn file(&self, key: &str) -> Option<PathBuf> {
        Some(
            scratch()
                .ok()?
                .join(self.0)
                .join(digest(&key.to_lowercase())),
        )
    }
}

pub fn digest(text: &str) -> String {
    format!("{:.32x}", Sha256::digest(text))
}
