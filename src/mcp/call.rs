//! The one path from a workflow request to its result, for the MCP tools and the subcommands alike.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::bail;
use crew_actors::workflow::{Change, Workflows};
use crew_context::{Shipped, workflow_in_repository};
use crew_process::Environment;
use crew_workflow::{Artifact, Document, Host, ROLE_VARIABLE, Recovered, Run, RunId, Store};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

pub enum Call {
    Change(Change),
    Status(Option<RunId>),
    Artifact(Option<RunId>, Artifact),
    Recover(Option<RunId>),
}

pub enum CallResult {
    Run(Box<Run>),
    Document(Document),
    /// Whether a stale lock was removed.
    Recovered(bool),
}

impl CallResult {
    pub fn text(&self) -> String {
        match self {
            Self::Run(run) => run.summary_line(),
            Self::Document(document) => document.content.clone(),
            Self::Recovered(true) => "Removed a stale lock".into(),
            Self::Recovered(false) => "There was no stale lock".into(),
        }
    }

    pub fn structured(&self) -> serde_json::Result<Value> {
        Ok(match self {
            Self::Run(run) => json!({"state": serde_json::to_value(run)?}),
            Self::Document(document) => json!({"artifact": serde_json::to_value(document)?}),
            Self::Recovered(recovered_lock) => json!({"recoveredLock": recovered_lock}),
        })
    }
}

pub struct Caller {
    environment: Environment,
    shipped: Shipped,
    workflows: Workflows,
}

impl Caller {
    pub async fn start(environment: Environment, shipped: Shipped) -> anyhow::Result<Self> {
        Ok(Self {
            environment,
            shipped,
            workflows: Workflows::start().await?,
        })
    }

    pub async fn stop(&self) {
        self.workflows.stop().await;
    }

    /// The one that was named, else `DEVCREW_HOST`, else the MCP client, else Codex.
    pub fn host(&self, named: Option<Host>, client: &str) -> Host {
        let variable = self.environment.get(OsStr::new("DEVCREW_HOST"));
        let of_client = if client.to_lowercase().contains("claude") {
            Host::Claude
        } else {
            Host::Codex
        };
        named
            .or_else(|| variable?.to_str()?.parse().ok())
            .unwrap_or(of_client)
    }

    pub async fn call(
        &self,
        cwd: &Path,
        call: Call,
        progress: UnboundedSender<String>,
    ) -> anyhow::Result<CallResult> {
        let store = Store::in_repository(cwd)?;
        let workflow = |store| workflow_in_repository(store, &self.environment, self.shipped);
        Ok(match call {
            Call::Status(run_id) => CallResult::Run(store.load(run_id.as_ref())?.into()),
            Call::Artifact(run_id, name) => {
                CallResult::Document(store.document(&store.load(run_id.as_ref())?, name)?)
            }
            Call::Change(change) => {
                require_authority(matches!(&change, Change::Command(_, it) if it.is_decision()))?;
                let run = self.workflows.change(workflow(store)?, change, progress);
                CallResult::Run(run.await?.into())
            }
            Call::Recover(run_id) => {
                require_authority(false)?;
                let workflow = workflow(store)?;
                let recover = move || workflow.recover(run_id.as_ref());
                match tokio::task::spawn_blocking(recover).await?? {
                    Recovered { run: Some(run), .. } => CallResult::Run(run.into()),
                    Recovered { recovered_lock, .. } => CallResult::Recovered(recovered_lock),
                }
            }
        })
    }
}

/// The sandbox is what keeps an agent from a workflow's state. This says so in words, and stops an
/// honest one when the sandbox is off.
pub fn require_authority(is_decision: bool) -> anyhow::Result<()> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set(ROLE_VARIABLE) {
        bail!(
            "a role cannot change a workflow; put questions and findings in your reply, and a person will decide"
        );
    }
    if is_decision && (is_set("GROUNDCREW_TASK_ID") || is_set("GROUNDCREW_WORKSPACE")) {
        bail!(
            "an agent's session cannot answer, approve, reject or waive; a person must, from another terminal"
        );
    }
    Ok(())
}

/// Ends at SIGINT, SIGTERM or SIGHUP, so that a role can be stopped and its lock released.
pub async fn interrupted() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    }
}
