//! Where the contracts say that one task's things are, and what they hold now.

use crate::{Scenario, read_json, wait_for, wait_until};
use serde_json::Value;
use std::path::PathBuf;

/// The slug of a task id that needs no hash.
pub fn slug(task_id: &str) -> String {
    let lower = task_id.to_lowercase();
    let words = lower.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-")
}

/// One task's record, verdict, workspace and session, whether or not they exist yet.
pub struct Run<'a> {
    pub(crate) scenario: &'a Scenario,
    pub task_id: String,
    pub slug: String,
}

impl Scenario {
    /// A task by its canonical id, or by its local id in the source `fixture`.
    pub fn run(&self, task: &str) -> Run<'_> {
        let task_id = match task.contains(':') {
            true => task.to_owned(),
            false => format!("fixture:{task}"),
        };
        Run {
            scenario: self,
            slug: slug(&task_id),
            task_id,
        }
    }

    /// Every task that has a readable record, under its real slug, hashed or not.
    pub fn runs(&self) -> Vec<Run<'_>> {
        let entries = std::fs::read_dir(self.state_directory().join("runs"));
        let describe = |entry: std::fs::DirEntry| {
            let slug = entry.file_name().to_str()?.strip_suffix(".json")?.into();
            let record: Value = serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok()?;
            Some(Run {
                scenario: self,
                task_id: record["taskId"].as_str()?.into(),
                slug,
            })
        };
        let entries = entries.into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.filter_map(describe).collect();
        runs.sort_by(|left, right| left.task_id.cmp(&right.task_id));
        runs
    }

    /// Offers a task, runs `crew start`, and waits until its scripted agent is up.
    #[track_caller]
    pub fn start_task(&self, id: &str, repos: &[&str]) -> Run<'_> {
        self.source().add(crate::task(id, repos));
        self.crew(["start"]).success();
        let run = self.run(id);
        run.agent().wait_for_launch(1);
        // If a watcher's own round took the task, `start` has not waited for the launch.
        run.wait_for_record("its launch", |record| record["state"] != "provisioning");
        run
    }
}

impl Run<'_> {
    pub fn branch(&self) -> String {
        format!("crew/{}", self.slug)
    }

    pub fn session_name(&self) -> String {
        format!("crew-{}", self.slug)
    }

    /// The workspace under the default root.
    pub fn workspace(&self) -> PathBuf {
        self.scenario.worktree_directory().join(&self.slug)
    }

    pub fn worktree(&self, repo: &str) -> PathBuf {
        self.workspace().join(repo)
    }

    /// The private repository of a confined worktree.
    pub fn store(&self, repo: &str) -> PathBuf {
        let name = format!(".{}.store-{}", self.slug, repo.replace('/', "+"));
        self.scenario.worktree_directory().join(name)
    }

    pub fn marker_file(&self) -> PathBuf {
        self.workspace().join(".groundcrew/task.json")
    }

    pub fn record_file(&self) -> PathBuf {
        let runs = self.scenario.state_directory().join("runs");
        runs.join(format!("{}.json", self.slug))
    }

    /// The record, or `Null` if there is none, so that it can always be indexed.
    #[track_caller]
    pub fn record(&self) -> Value {
        read_json(self.record_file()).unwrap_or_default()
    }

    /// The record's `state`, or `absent`.
    #[track_caller]
    pub fn state(&self) -> String {
        self.record()["state"].as_str().unwrap_or("absent").into()
    }

    /// The names of the record's events, oldest first.
    #[track_caller]
    pub fn events(&self) -> Vec<String> {
        let record = self.record();
        let events = record["events"].as_array().into_iter().flatten();
        let names = events.filter_map(|event| event["event"].as_str());
        names.map(String::from).collect()
    }

    /// The saved skip verdict, or `Null`.
    #[track_caller]
    pub fn verdict(&self) -> Value {
        let saved = read_json(self.scenario.state_directory().join("dispatch.json"));
        saved.unwrap_or_default()["verdicts"][&self.task_id].clone()
    }

    pub fn has_session(&self) -> bool {
        self.scenario.tmux().has(&self.session_name())
    }

    pub fn screen(&self) -> String {
        self.scenario.tmux().screen(&self.session_name())
    }

    /// Waits for a state, or for `absent`, and gives the record.
    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        self.wait_for_record(state, |record| {
            record["state"].as_str().unwrap_or("absent") == state
        })
    }

    #[track_caller]
    pub fn wait_for_record(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the record of {}: {what}", self.task_id), || {
            Some(self.record()).filter(&condition)
        })
    }

    /// Waits for a verdict with this `skipReason`.
    #[track_caller]
    pub fn wait_for_verdict(&self, reason: &str) -> Value {
        wait_for(&format!("{} to be {reason}", self.task_id), || {
            Some(self.verdict()).filter(|verdict| verdict["skipReason"] == reason)
        })
    }

    /// Waits until tmux no longer has the session. Its agent may still be ending.
    #[track_caller]
    pub fn wait_for_no_session(&self) {
        wait_until(&format!("{} to close", self.session_name()), || {
            !self.has_session()
        });
    }

    /// Closes the session behind crew's back.
    #[track_caller]
    pub fn kill_session(&self) {
        let target = format!("={}", self.session_name());
        let tmux = self.scenario.tmux();
        tmux.run(["kill-session", "-t", &target]).success();
    }

    /// Asserts that there is no record, workspace or session.
    #[track_caller]
    pub fn assert_absent(&self) {
        let task = &self.task_id;
        assert!(!self.record_file().exists(), "{task} has a record");
        assert!(!self.workspace().exists(), "{task} has a workspace");
        assert!(!self.has_session(), "{task} has a session");
    }
}
