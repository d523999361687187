//! One run's session as the tree sees it: its presenter, its name and its host's files.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crew_context::{Context, SessionLiveness};
use crew_control::SessionFiles;
use crew_run::{RunRecord, SessionMark, Slug};
use crew_session::{PresenterAddress, PresenterError, ProbedSession};

use super::actor::{Call, Message, PresenterReply, Presenters};
use crate::supervision::blocking;

/// How long a session host may take to end its agent.
const CLOSING_TIME: Duration = Duration::from_secs(15);
/// How long a session host may take to notice that its terminal has closed.
const NOTICING_TIME: Duration = Duration::from_secs(2);
const PROBE_EVERY: Duration = Duration::from_millis(50);
const STILL_RUNNING: &str = "its agent is still running; exit it in its terminal, and try again. \
    If tmux has lost its socket, `kill -USR1` on its server makes a new one";

pub(crate) struct Terminal {
    presenters: Presenters,
    pub address: PresenterAddress,
    pub name: String,
    pub files: SessionFiles,
}

impl Terminal {
    /// Where the run's latest session is, or else where a new one would go.
    pub async fn find(
        presenters: &Presenters,
        context: &Arc<Context>,
        slug: &Slug,
        record: Option<&RunRecord>,
    ) -> Result<Self, PresenterError> {
        let (files, context) = (context.session_files(slug), context.clone());
        let address = match record.and_then(RunRecord::presenter) {
            Some(address) => address,
            None => blocking(move || context.presenter()).await?,
        };
        Ok(Self {
            presenters: presenters.clone(),
            address,
            name: record.map_or_else(|| slug.session_name(), |it| it.session_name.clone()),
            files,
        })
    }

    async fn ask<T>(&self, call: impl Fn(PresenterReply<T>) -> Call) -> Result<T, PresenterError> {
        let message = |reply| Message::Call(self.name.clone(), call(reply));
        self.presenters.ask(&self.address, message).await
    }

    async fn probe(&self) -> Result<Vec<ProbedSession>, PresenterError> {
        self.presenters.ask(&self.address, Message::Probe).await
    }

    /// Waits for an agent whose terminal has just closed, so that no command takes it for working.
    /// A host that goes on serving has only been lost by its presenter, and counts as live.
    pub async fn liveness(&self) -> Result<SessionLiveness, PresenterError> {
        let sessions = self.probe().await?;
        let look = || SessionLiveness::of(&self.name, &self.files, &sessions);
        if look().ending && wait_until(NOTICING_TIME, || !self.files.agent_is_running()).await {
            wait_until(CLOSING_TIME, || !self.files.has_host()).await;
        }
        Ok(look())
    }

    pub async fn is_attached(&self) -> bool {
        let sessions = self.probe().await.unwrap_or_default();
        sessions
            .iter()
            .any(|it| it.name == self.name && it.attached)
    }

    /// For a launch whose report never came. Its host either marks the start or leaves, and a
    /// session that is listed may have a host that is yet to take its lock.
    pub async fn agent_did_start(&self, mark: &SessionMark) -> bool {
        let is_listed = async || {
            let sessions = self.probe().await;
            sessions.is_ok_and(|all| all.iter().any(|it| it.name == self.name && it.alive))
        };
        let began = Instant::now();
        while !self.files.has_started(&mark.token)
            && began.elapsed() < CLOSING_TIME
            && (self.files.has_host() || is_listed().await)
        {
            tokio::time::sleep(PROBE_EVERY).await;
        }
        self.files.has_started(&mark.token)
    }

    /// Clears away the remains of a dead session of the same name, but never a live one.
    pub async fn open(
        &self,
        directory: &Path,
        command: Vec<OsString>,
    ) -> Result<(), PresenterError> {
        let open = |reply| Call::Open(directory.to_owned(), command.clone(), reply);
        match self.ask(open).await {
            Err(PresenterError::AlreadyOpen { .. }) if !self.liveness().await?.live => {
                self.close().await?;
                self.ask(open).await
            }
            opened => opened,
        }
    }

    /// Returns once the agent and its children have ended, so that its files can be touched.
    pub async fn close(&self) -> Result<(), PresenterError> {
        self.ask(Call::Close).await?;
        if wait_until(CLOSING_TIME, || !self.files.has_host()).await {
            return Ok(());
        }
        Err(PresenterError::Failed {
            presenter: self.address.name(),
            action: format!("close {}", self.name),
            cause: STILL_RUNNING.into(),
        })
    }

    pub async fn close_if(&self, liveness: SessionLiveness) -> Result<(), PresenterError> {
        match liveness.exists() {
            true => self.close().await,
            false => Ok(()),
        }
    }

    pub async fn show_status(&self, record: &RunRecord) {
        let state = record
            .outcome()
            .map_or(record.state().to_string(), |it| it.to_string());
        let note = record.progress().map(str::to_owned);
        let status = |reply| Call::SetStatus(state.clone(), note.clone(), reply);
        if let Err(error) = self.ask(status).await {
            tracing::debug!(module = "session", event = "status_not_shown", taskId = %record.task_id, "{error}");
        }
    }

    pub async fn screen(&self) -> Result<String, PresenterError> {
        self.ask(Call::ReadScreen).await
    }

    pub async fn last_lines(&self) -> Option<String> {
        const LINES: usize = 12;
        let screen = self.screen().await.ok()?;
        let lines: Vec<_> = screen
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(LINES)..].join("\n"))
    }

    pub async fn send_text(&self, text: &str) -> Result<(), PresenterError> {
        self.ask(|reply| Call::SendText(text.to_owned(), reply))
            .await
    }

    pub fn access_hint(&self, context: &Context) -> String {
        crew_session::connect(&self.address, &context.environment).access_hint(&self.name)
    }
}

/// For conditions on other processes' files, which announce nothing.
async fn wait_until(patience: Duration, condition: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    let mut pause = Duration::from_millis(2);
    while !condition() {
        if began.elapsed() > patience {
            return false;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
    true
}
