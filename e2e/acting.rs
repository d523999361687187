//! The test's side of `fixtures/acting-agent.sh`, which misbehaves as a real agent CLI does.

use crate::{Run, Scenario, Value, json, task_with};

/// A task for the acting agent. Each turn is shell code, with the functions of that script.
pub fn acted_task(id: &str, repos: &[&str], turns: &[&str]) -> Value {
    let description = format!("TURNS<<{}>>", turns.join(" // "));
    task_with(id, repos, json!({"description": description}))
}

impl Scenario {
    /// Adds the profile `acting`, and makes it the default.
    pub fn use_acting_agents(&self) {
        self.install("acting-agent", include_str!("fixtures/acting-agent.sh"));
        self.configure(
            json!({"agents": {"default": "acting", "profiles": {"acting": {
                "preset": "claude",
                "command": "acting-agent start {{sessionId}} {{prompt}}",
                "resume": "acting-agent resume {{sessionId}}",
            }}}}),
        );
    }

    /// Sets `nudgeAfterMilliseconds` and `stallAfterMilliseconds`.
    pub fn timers(&self, nudge_after: u64, stall_after: u64) {
        self.configure(json!({"orchestrator": {
            "nudgeAfterMilliseconds": nudge_after,
            "stallAfterMilliseconds": stall_after,
        }}));
    }
}

impl Run<'_> {
    /// What the acting agent has been told since its prompt, a line for each message.
    pub fn heard(&self) -> Vec<String> {
        let heard = std::fs::read_to_string(self.workspace().join(".agent/heard"));
        Vec::from_iter(heard.unwrap_or_default().lines().map(String::from))
    }

    /// The run in `crew status <task> --json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let status = self.scenario.crew(["status", &self.task_id, "--json"]);
        status.success().json()["run"].take()
    }

    /// Waits until it is parked, and gives the reason.
    #[track_caller]
    pub fn wait_until_parked(&self) -> String {
        let record = self.wait_for_record("parked", |it| it["oversight"]["parked"].is_object());
        let reason = &record["oversight"]["parked"]["reason"];
        reason.as_str().expect("a reason").to_owned()
    }

    pub fn is_parked(&self) -> bool {
        self.record()["oversight"]["parked"].is_object()
    }
}
