//! A commit's statuses, and the jobs of GitHub's and Gitea's Actions with the ends of their logs.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use crew_bundle::scratch::Store;
use crew_bundle::{Result, pattern};
use crew_protocol::{Check, CheckState};
use itertools::Itertools;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::Repository;
use crate::tracker::clock::is_late;

/// A finished job's log never changes.
const LOGS: Store = Store("logs");
const LOG_LINES: usize = 50;
const LONGEST_LOG: u64 = 64 << 20;

#[derive(Deserialize)]
struct Status {
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

/// A job of Actions, or a check run of GitHub's.
#[derive(Deserialize)]
pub struct Job {
    pub id: u64,
    pub name: String,
    conclusion: Option<String>,
    pub html_url: Option<String>,
    #[serde(default)]
    pub app: Value,
    #[serde(default)]
    pub output: Value,
}

impl Job {
    pub fn state(&self) -> CheckState {
        state(self.conclusion.as_deref().unwrap_or_default())
    }
}

/// One that was cancelled or awaits a person has not passed, yet gives the agent nothing to mend.
fn state(word: &str) -> CheckState {
    match word {
        "success" | "neutral" | "skipped" | "warning" => CheckState::Passed,
        "failure" | "error" | "timed_out" | "startup_failure" => CheckState::Failed,
        _ => CheckState::Pending,
    }
}

impl Repository {
    pub fn statuses(&self, commit: &str) -> Result<Vec<Check>> {
        let url = self.url(&["commits", commit, "status"], &[]);
        let statuses =
            (self.client).all_under(Some("statuses"), url, "read a commit's statuses")?;
        let check = |status: Status| Check {
            name: status.context,
            state: state(&status.state),
            url: status.target_url.filter(|url| !url.is_empty()),
            log: status.description,
        };
        Ok(statuses.into_iter().map(check).collect())
    }

    /// Those of each workflow's latest run on the commit.
    pub fn jobs(&self, commit: &str) -> Result<Vec<Job>> {
        let (client, action) = (&self.client, "list the jobs of Actions");
        let url = self.url(&["actions", "runs"], &[("head_sha", commit)]);
        let runs: Vec<Value> = client.all_under(Some("workflow_runs"), url, action)?;
        let newest_first = runs.iter().sorted_by_key(|run| run["id"].as_u64()).rev();
        let mut jobs = Vec::new();
        for run in newest_first.unique_by(|run| format!("{} {}", run["path"], run["event"])) {
            let url = self.url(&["actions", "runs", &run["id"].to_string(), "jobs"], &[]);
            jobs.extend(client.all_under(Some("jobs"), url, action)?);
        }
        Ok(jobs)
    }

    /// A failed check is worth reporting even without its log, so this gives the reason instead.
    pub fn log_of(&self, job: &Job, is_storage: impl Fn(&Url) -> bool) -> String {
        let url = self.url(&["actions", "jobs", &job.id.to_string(), "logs"], &[]);
        let key = url.to_string();
        let download = || {
            if is_late() {
                return Err("there was no time left to download it".to_owned());
            }
            let log = self.client.open_file(url, true, is_storage)?.into_reader();
            let end = end_of(log).map_err(|cause| cause.to_string())?;
            LOGS.write(&key, &end);
            LOGS.prune(std::slice::from_ref(&key));
            Ok(end)
        };
        (LOGS.read(&key).map_or_else(download, Ok))
            .unwrap_or_else(|why| format!("crew has no log of it, because {why}"))
    }
}

/// The lines up to the last error, since a job's log goes on with its cleaning up.
fn end_of(log: impl Read) -> io::Result<String> {
    static NOISE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\x{feff}?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*[A-Za-z]"));
    let (mut latest, mut up_to_error) = (VecDeque::new(), None);
    for line in BufReader::new(log.take(LONGEST_LOG)).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        // GitHub's runner, and Gitea's.
        let is_error = line.contains("##[error]") || line.contains("❌  Failure");
        latest.push_back(line);
        if latest.len() > LOG_LINES {
            latest.pop_front();
        }
        if is_error {
            up_to_error = Some(latest.clone());
        }
    }
    let lines = up_to_error.unwrap_or(latest);
    Ok((lines.iter())
        .map(|it| format!("{:.500}", NOISE.replace_all(it, "")))
        .join("\n"))
}
