//! Keeps a run's login and the user's the same login.
//!
//! Refresh tokens rotate, so a copy that fell behind would log the other side out. The file cannot
//! simply be mounted: a rename drops the mount, and pi runs commands that it finds there. So the
//! newer side wins, and from the run's side only new values for existing tokens are taken.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::guarded::Directory;

const INTERVAL: Duration = Duration::from_millis(500);

/// What a refresh changes, in the login files of claude, codex and pi.
const REFRESHED: &[&str] = &[
    "access",
    "accessToken",
    "access_token",
    "expires",
    "expiresAt",
    "id_token",
    "last_refresh",
    "refresh",
    "refreshToken",
    "refreshTokenExpiresAt",
    "refresh_token",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Login {
    pub user_home: PathBuf,
    pub agent_home: PathBuf,
    pub cli: String,
    pub file: String,
}

/// While this lives, a token refreshed on either side reaches the other within a second.
#[must_use = "the login is shared only until this is dropped"]
pub struct LoginSharing(Option<(Sender<()>, JoinHandle<()>)>);

impl LoginSharing {
    pub(crate) fn start(login: Option<Login>) -> Self {
        Self(login.map(|login| {
            let (stop, stopped) = mpsc::channel();
            let thread = std::thread::spawn(move || {
                let mut failing = false;
                let mut last_round = false;
                while !last_round {
                    last_round = stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
                    let result = login.synchronize();
                    if let (Err(error), false) = (&result, failing) {
                        tracing::warn!(
                            module = "session",
                            event = "login_not_shared",
                            "a refreshed {} login could not be shared: {error}",
                            login.cli
                        );
                    }
                    failing = result.is_err();
                }
            });
            (stop, thread)
        }))
    }
}

impl Drop for LoginSharing {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Login {
    /// Takes what the last session refreshed, then drops whatever else it left in its copy.
    pub(crate) fn start_afresh(&self) -> io::Result<()> {
        self.synchronize()?;
        if self.user_home.join(&self.file).exists() {
            self.run_directory()?.remove(&self.file);
        }
        self.synchronize()
    }

    fn run_directory(&self) -> io::Result<Directory> {
        Directory::open(&self.agent_home)?.child(&self.cli)
    }

    fn synchronize(&self) -> io::Result<()> {
        let run = self.run_directory()?;
        let Ok(user_file) = self.user_home.join(&self.file).canonicalize() else {
            return Ok(());
        };
        let user_modified = user_file.metadata()?.modified()?;
        // A file that does not parse is being written; the next round sees all of it.
        let Ok(user) = serde_json::from_slice::<Value>(&std::fs::read(&user_file)?) else {
            return Ok(());
        };
        let run_modified = run.modified(&self.file);
        let run_login = run
            .read(&self.file)
            .and_then(|text| serde_json::from_str::<Value>(&text).ok());
        if run_login.as_ref() == Some(&user) {
            return Ok(());
        }
        if run_modified <= Some(user_modified) {
            run.write(&self.file, user.to_string())?;
            // Dated like its original, so that a refresh on the user's side is always the newer.
            let copy = run.file(&self.file);
            return copy.map_or(Ok(()), |copy| copy.set_modified(user_modified));
        }
        let mut refreshed = user.clone();
        take_tokens(&mut refreshed, &run_login.unwrap_or_default());
        if refreshed == user {
            return Ok(());
        }
        let mut replacement = tempfile::NamedTempFile::new_in(user_file.with_file_name(""))?;
        replacement.write_all(refreshed.to_string().as_bytes())?;
        File::sync_all(replacement.as_file())?;
        replacement.persist(user_file)?;
        Ok(())
    }
}

fn take_tokens(user: &mut Value, run: &Value) {
    let Some(fields) = user.as_object_mut() else {
        return;
    };
    // A CLI blanks its tokens when a refresh fails, and that must not log the user out.
    let is_token = |value: &Value| match value {
        Value::String(text) => text.starts_with(|first: char| first.is_ascii_alphanumeric()),
        other => other.is_number(),
    };
    let names = || {
        REFRESHED
            .iter()
            .filter(|name| run.get(name).is_some_and(|value| !value.is_null()))
    };
    if names().all(|name| is_token(&run[name])) {
        for name in names() {
            if let Some(value) = fields.get_mut(*name) {
                *value = run[name].clone();
            }
        }
    }
    for (name, value) in fields {
        take_tokens(value, &run[name]);
    }
}
