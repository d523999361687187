//! What a run needs a person for, and telling the person once.
//!
//! Status shows the same [`needs`], so a notification never names something that status lacks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crew_config::{Config, Paths};
use crew_durable::FileLock;
use crew_logging::printable;
use crew_process::{Cancellation, Environment, Invocation, Overflow, find_program};
use crew_protocol::{Outcome, Reason};
use crew_run::{RunId, RunRecord, Slug, State};
use crew_session::Activity;
use serde::{Deserialize, Serialize};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(10);
const CAUSES_KEPT: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub kind: &'static str,
    pub message: String,
    /// What to type or change.
    pub hint: String,
    /// Tells this need from an earlier one of its kind.
    occasion: String,
}

/// Most pressing first. `activity` counts only while the run is running.
pub fn needs(record: &RunRecord, activity: &Activity, config: &Config) -> Vec<Need> {
    let task = record.task_id.quoted();
    let mut needs = Vec::new();
    let mut add = |kind, occasion: String, message: String, hint: String| {
        needs.push(Need {
            kind,
            message,
            hint,
            occasion,
        });
    };
    if record.is_decided() {
        return needs;
    }
    let pauses = record.events.iter().filter(|it| it.event == "state_paused");
    let pause = pauses.count().to_string();
    if let Some(workflow) = &record.workflow
        && let Some(question) = workflow.waiting.clone()
    {
        let (kind, hint) = match &workflow.gate {
            Some(gate) => (
                "gate-pending",
                format!("crew workflow approve {task} --gate {gate}"),
            ),
            None => ("question", format!("crew workflow answer {task} TEXT")),
        };
        add(kind, pause.clone(), question, hint);
    }
    if record.session_end.is_some() {
        let message = record.reason.as_deref().unwrap_or("the session is gone");
        let hint = format!("crew resume {task}");
        add("session-gone", pause, message.to_owned(), hint);
    }
    if let (State::Running, Activity::Waiting { since, why }) = (record.state, activity) {
        let message = format!("waiting for input: the agent {why}");
        let hint = format!("crew resume {task} --attach");
        add("waiting-for-input", since.to_string(), message, hint);
    }
    for evidence in record.verification.iter().filter(|it| !it.passed()) {
        let mut commands = evidence.commands.iter();
        let failed = commands.find(|command| command.exit_code != 0);
        let command = failed.map_or("", |failed| &failed.command);
        let message = format!("verification failed in {}: {command}", evidence.repo);
        let hint = format!("crew status {task}");
        // Not by commit: an agent may try many times before it passes.
        add("verification-failed", evidence.repo.clone(), message, hint);
    }
    for host in still_refused(record, config) {
        let message = format!("the sandbox refused {host}");
        let hint = crew_sandbox::allowing_line(host);
        add("host-refused", host.clone(), message, hint);
    }
    needs
}

/// The run's refused hosts that the config has not allowed since.
pub fn still_refused<'a>(record: &'a RunRecord, config: &Config) -> Vec<&'a String> {
    let mut allowed = config.sandbox.additional_network.clone();
    allowed.extend(config.sandbox.network.iter().flatten().cloned());
    let refused = record.refused_hosts.iter();
    refused
        .filter(|host| !crew_sandbox::allows(&allowed, host))
        .collect()
}

fn completion(record: &RunRecord) -> Option<Need> {
    let outcome = record.outcome.filter(|_| record.is_complete())?;
    let completion = record.completion.as_ref();
    let interrupted = completion.is_some_and(|it| it.reason == Some(Reason::Interrupted));
    // The person who stopped it with `cleanup` knows, and an interrupted run starts again.
    if interrupted || (outcome == Outcome::Stopped && record.removal.is_some()) {
        return None;
    }
    Some(Need {
        kind: "completed",
        message: match completion.and_then(|it| it.message.as_ref()) {
            Some(message) => format!("{outcome}: {message}"),
            None => outcome.to_string(),
        },
        hint: format!("crew status {}", record.task_id.quoted()),
        occasion: String::new(),
    })
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Told {
    run_id: RunId,
    causes: Vec<String>,
}

/// Holds no state of its own, so any number may exist, in any process.
#[derive(Clone, Copy)]
pub struct Notifier<'a> {
    pub config: &'a Config,
    pub paths: &'a Paths,
    pub environment: &'a Environment,
}

impl Notifier<'_> {
    /// Tells the person whatever is new about the run. Blocks for as long as the notifier runs,
    /// at most ten seconds for each cause; a failure is only logged.
    pub fn notify(&self, record: &RunRecord, activity: &Activity, cancellation: &Cancellation) {
        let mut causes = needs(record, activity, self.config);
        causes.extend(completion(record));
        if causes.is_empty() || !self.config.notifications.enabled {
            return;
        }
        let failed = |cause: &dyn std::fmt::Display| {
            tracing::warn!(
                module = "run",
                event = "notification_failed",
                taskId = %record.task_id,
                "no notification was shown: {cause}"
            );
        };
        match self.remember(record, causes) {
            Ok(news) => {
                for need in news {
                    if let Err(cause) = self.send(record, &need, cancellation) {
                        failed(&cause);
                    }
                }
            }
            Err(cause) => failed(&cause),
        }
    }

    fn memory_file(&self) -> PathBuf {
        self.paths.state_directory.join("notifications.json")
    }

    /// Returns the causes that are new. They are saved before they are sent, so that a notifier
    /// that always fails is not run again at every change.
    fn remember(
        &self,
        record: &RunRecord,
        mut causes: Vec<Need>,
    ) -> Result<Vec<Need>, crew_durable::Error> {
        let file = self.memory_file();
        let _lock = FileLock::acquire(&file.with_extension("lock"))?;
        // A damaged memory costs one repeat of each standing cause.
        let saved = crew_durable::read_json(&file).ok().flatten();
        let mut memory: BTreeMap<Slug, Told> = saved.unwrap_or_default();
        let mut told = (memory.remove(&record.slug))
            .filter(|told| told.run_id == record.run_id)
            .unwrap_or_default();
        let key = |need: &Need| format!("{} {}", need.kind, need.occasion);
        let standing: Vec<String> = causes.iter().map(key).collect();
        causes.retain(|need| !told.causes.contains(&key(need)));
        if !causes.is_empty() {
            told.run_id = record.run_id.clone();
            told.causes.retain(|cause| !standing.contains(cause));
            told.causes.splice(..0, standing);
            told.causes.truncate(CAUSES_KEPT);
            memory.retain(|slug, _| self.paths.run_record(slug.as_str()).exists());
            memory.insert(record.slug.clone(), told);
            crew_durable::write_json(&file, &memory)?;
        }
        Ok(causes)
    }

    fn send(
        &self,
        record: &RunRecord,
        need: &Need,
        cancellation: &Cancellation,
    ) -> Result<(), String> {
        let invocation = match &self.config.notifications.command {
            Some(command) => {
                let mut event = json!({
                    "version": 1,
                    "ts": jiff::Timestamp::now(),
                    "kind": need.kind,
                    "taskId": record.task_id,
                    "runId": record.run_id,
                    "message": need.message,
                    "hint": need.hint,
                });
                let outcome = record.outcome.map(|outcome| outcome.to_string());
                for (name, value) in [
                    ("title", &record.title),
                    ("url", &record.url),
                    ("outcome", &outcome),
                ] {
                    if let Some(value) = value {
                        event[name] = json!(value);
                    }
                }
                Invocation::shell(command, self.environment).input(format!("{event}\n"))
            }
            None => match self.desktop(record, need) {
                Some(invocation) => invocation,
                None => return Ok(()),
            },
        };
        let output = invocation
            .directory(self.config.directory())
            .timeout(TIMEOUT)
            .output_limit(4096, Overflow::KeepEnd)
            .run(cancellation)
            .map_err(|error| error.to_string())?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(format!(
            "the notifier failed ({}) {:?}; fix notifications.command, or set notifications.enabled to false",
            output.status,
            said.trim().lines().next_back().unwrap_or_default()
        ))
    }

    /// `None` on a machine with no desktop notifier.
    fn desktop(&self, record: &RunRecord, need: &Need) -> Option<Invocation> {
        let short = |text: &str| printable(text).chars().take(200).collect::<String>();
        let name = record.title.as_deref().unwrap_or(record.task_id.as_str());
        // The prefix also keeps a title that starts with `-` from being read as an option.
        let summary = format!("crew: {}", short(name));
        let body = short(&format!("{}: {}", record.task_id, need.message));
        if cfg!(target_os = "macos") {
            let script = "on run texts\ndisplay notification (item 2 of texts) with title (item 1 of texts)\nend run";
            let program = find_program("osascript", self.environment)?;
            return Some(
                Invocation::new(program, self.environment)
                    .arguments(["-e", script, &summary, &body]),
            );
        }
        // notify-send reads backslash escapes in the body, and the desktop reads markup.
        let escapes = [("\\", "\\\\"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
        let body = (escapes.iter()).fold(body, |body, (from, to)| body.replace(from, to));
        let program = find_program("notify-send", self.environment)?;
        Some(Invocation::new(program, self.environment).arguments([
            "--app-name=crew",
            "--",
            &summary,
            &body,
        ]))
    }
}
