//! Sends a run's writebacks, oldest first, until the source has acknowledged them all.

use std::sync::atomic::Ordering;
use std::time::Duration;

use crew_durable::fault_point;
use crew_protocol::Failure;
use crew_run::{Effect, TaskId, Writeback, WritebackPort};

use crate::board::Saved;
use crate::job::Job;
use crate::record_writer::Edit;
use crate::run::Message;
use crate::source::SourcePort;
use crate::supervisor::backoff;

/// How long a command waits for the source. The call itself goes on.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);

pub(crate) fn next_writeback(saved: &Saved) -> Option<(&TaskId, &Writeback)> {
    let in_record = saved
        .record
        .as_ref()
        .map(|it| (&it.task_id, &it.pending_writebacks));
    let leftover = saved
        .leftover
        .as_ref()
        .map(|(task, writebacks)| (task, writebacks));
    let (task, writebacks) = leftover.or(in_record)?;
    Some((task, writebacks.all().first()?))
}

impl Job {
    pub async fn try_delivery(&self) {
        let (finished, waited) = tokio::sync::oneshot::channel::<()>();
        let job = self.clone();
        self.beside(async move {
            job.deliver().await;
            drop(finished);
        });
        let _ = tokio::time::timeout(PATIENCE, waited).await;
    }

    pub async fn deliver(self) {
        let failed_before = self.desk.failed_deliveries.load(Ordering::Relaxed);
        let mut failures = self.desk.delivering.lock().await;
        // The try that this waited for has just failed, so a hanging source gets no pile of calls.
        if *failures > 0 && self.desk.failed_deliveries.load(Ordering::Relaxed) != failed_before {
            return;
        }
        while let Ok((saved, _)) = self.edit(Edit::Read).await
            && let Some((task, writeback)) = next_writeback(&saved)
        {
            let failure = self.send(task, writeback).await.err();
            fault_point("writeback.sent");
            let error = failure.as_ref().map(|failure| failure.message.clone());
            let (run_id, source) = (writeback.event.run_id(), task.source());
            match &error {
                None => tracing::debug!(
                    module = "run", event = "writeback_delivered", taskId = %task, runId = run_id, source,
                    "{source} acknowledged a writeback"
                ),
                Some(error) if writeback.last_error.as_ref() != Some(error) => tracing::warn!(
                    module = "run", event = "writeback_failed", taskId = %task, runId = run_id, source,
                    "{source} has not heard yet, and will be told again: {error}"
                ),
                Some(_) => {}
            }
            let id = writeback.id.clone();
            let edited = self.edit(Edit::Delivered { id, error }).await;
            if let Ok((
                Saved {
                    record: Some(record),
                    ..
                },
                effects,
            )) = &edited
                && effects.contains(&Effect::ShowStatus)
            {
                self.show_status(record);
            }
            if failure.is_some() || edited.is_err() {
                let asked = failure.and_then(|failure| failure.retry_after_milliseconds);
                let usual = backoff(FIRST_RETRY, *failures, LONGEST_RETRY);
                *failures += 1;
                self.desk.failed_deliveries.fetch_add(1, Ordering::Relaxed);
                self.retry_after(
                    asked.map_or(usual, |it| Duration::from_millis(it).max(FIRST_RETRY)),
                );
                return;
            }
            *failures = 0;
        }
    }

    async fn send(&self, task: &TaskId, writeback: &Writeback) -> Result<(), Failure> {
        let context = self
            .tree
            .context()
            .for_config(writeback.config_file.as_deref());
        let context = context.map_err(|error| Failure {
            message: error.to_string(),
            retry_after_milliseconds: None,
        })?;
        let tree = self.tree.clone();
        SourcePort { tree, context }
            .send(task, writeback.event.clone())
            .await
    }

    /// Without a watcher, the next `crew start` is the retry.
    fn retry_after(&self, delay: Duration) {
        if self.tree.is_watcher {
            let token = self.desk.retry_token.fetch_add(1, Ordering::Relaxed) + 1;
            let actor = self.run.actor.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                actor.nudge(Message::RetryDelivery(token));
            });
        }
    }
}
