//! Events that the source has not acknowledged, in the order in which it must hear them.

use std::path::PathBuf;

use crew_protocol::{Artifact, Event, Outcome, Reason};
use serde::{Deserialize, Serialize};

use crate::{RunId, RunRecord};

/// The writeback that hands back a run's claim with no outcome, so that its task is ready again.
pub fn release(run_id: &RunId, message: &str) -> Event {
    Event::Completed {
        run_id: run_id.0.clone(),
        outcome: Outcome::Stopped,
        artifacts: Vec::new(),
        message: Some(message.to_owned()),
        reason: Some(Reason::Interrupted),
        verification: Vec::new(),
        waiver: None,
        usage: None,
    }
}

impl RunRecord {
    /// For a claim on which no agent worked.
    pub fn release(&self, message: &str) -> Option<Event> {
        (!self.read_only_source).then(|| release(&self.run_id, message))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Writeback {
    pub id: String,
    pub event: Event,
    /// Another config may use the same source name for another backlog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

impl Writeback {
    pub fn why_pending(&self) -> &str {
        self.last_error.as_deref().unwrap_or("it is slow to answer")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Undelivered(Vec<Writeback>);

impl Undelivered {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Oldest first.
    pub fn all(&self) -> &[Writeback] {
        &self.0
    }

    pub fn push(&mut self, event: Event, config_file: Option<PathBuf>) {
        self.0.push(Writeback {
            id: format!("{:016x}", fastrand::u64(..)),
            event,
            config_file,
            last_error: None,
        });
    }

    /// Appends `later`. A crash while they move between files leaves some in both.
    pub fn absorb(&mut self, later: Undelivered) {
        for writeback in later.0 {
            if self.0.iter().all(|known| known.id != writeback.id) {
                self.0.push(writeback);
            }
        }
    }

    /// Only for a completion that has not been sent.
    pub(crate) fn set_artifacts(&mut self, run: &str, all: &[Artifact]) {
        for writeback in &mut self.0 {
            if let Event::Completed {
                run_id, artifacts, ..
            } = &mut writeback.event
                && run_id == run
            {
                *artifacts = all.to_vec();
            }
        }
    }

    pub(crate) fn drop_those_of(&mut self, run: &RunId) {
        self.0.retain(|it| it.event.run_id() != run.0);
    }

    pub fn acknowledge(&mut self, id: &str) -> Option<Writeback> {
        let position = self.0.iter().position(|writeback| writeback.id == id)?;
        Some(self.0.remove(position))
    }

    /// Whether the error is news.
    pub fn fail(&mut self, id: &str, error: &str) -> bool {
        let writeback = self.0.iter_mut().find(|writeback| writeback.id == id);
        writeback.is_some_and(|writeback| {
            writeback.last_error.replace(error.to_owned()).as_deref() != Some(error)
        })
    }
}
