//! The part of a run's actor that sends its writebacks, one at a time and oldest first, until the
//! source has acknowledged them all.

use std::time::Duration;

use crew_acquisition::Failure;
use crew_context::Saved;
use crew_context::fleet::Refusal;
use crew_durable::fault_point;
use crew_run::{RunId, TaskId, Writeback};

use super::job::Peers;
use super::message::Message;
use super::writer::Edit;
use crate::supervision::{Myself, Reply, Timer, backoff, blocking};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);

pub(crate) type Sent = Result<Fate, Failure>;

pub(crate) enum Fate {
    Acknowledged,
    /// For good, because another machine has the task.
    Withheld,
}

pub(super) struct Delivery {
    actor: Myself<Message>,
    peers: Peers,
    is_sending: bool,
    /// They share the try that is under way, so a hanging source gets no pile of calls.
    awaited_by: Vec<Reply<()>>,
    failures_in_a_row: u32,
    retry: Option<Timer>,
}

impl Delivery {
    pub fn new(actor: Myself<Message>, peers: Peers) -> Self {
        Self {
            actor,
            peers,
            is_sending: false,
            awaited_by: Vec::new(),
            failures_in_a_row: 0,
            retry: None,
        }
    }

    pub fn deliver(&mut self, reply: Option<Reply<()>>, saved: &Saved) {
        self.awaited_by.extend(reply);
        if self.is_sending {
            return;
        }
        let Some((task, writeback)) = saved.next_writeback() else {
            return self.stop();
        };
        self.is_sending = true;
        let (task, writeback) = (task.clone(), writeback.clone());
        let (actor, peers) = (self.actor.clone(), self.peers.clone());
        self.actor.spawn(async move {
            let id = writeback.id.clone();
            let result = send(&peers, &task, writeback).await;
            fault_point("writeback.sent");
            actor.tell(Message::Sent(id, result));
        });
    }

    /// Logs the source's answer, and returns the edit that saves it.
    pub fn sent(&self, id: String, result: &Sent, saved: &Saved) -> Edit {
        let error = result.as_ref().err().map(|failure| failure.message.clone());
        let is_withheld = matches!(result, Ok(Fate::Withheld));
        if let Some((task, writeback)) = saved.next_writeback().filter(|_| !is_withheld) {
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
        }
        Edit::Delivered { id, error }
    }

    pub fn go_on(&mut self, result: Sent, is_saved: bool, saved: &Saved) {
        self.is_sending = false;
        if result.is_ok() && is_saved {
            (self.failures_in_a_row, self.retry) = (0, None);
            return self.deliver(None, saved);
        }
        let usual = backoff(FIRST_RETRY, self.failures_in_a_row, LONGEST_RETRY);
        let asked = result.err().and_then(|failure| failure.retry_after);
        self.failures_in_a_row += 1;
        // Without a watcher, the next `crew start` is the retry.
        if self.actor.life.supervision.is_watcher {
            let delay = asked.map_or(usual, |asked| asked.max(FIRST_RETRY));
            self.retry = Some(self.actor.after(delay, Message::Deliver(None)));
        }
        self.stop();
    }

    fn stop(&mut self) {
        self.awaited_by.drain(..).for_each(|reply| reply.send(()));
    }
}

async fn send(peers: &Peers, task: &TaskId, writeback: Writeback) -> Sent {
    let (context, file) = (peers.published.context(), writeback.config_file);
    let context = blocking(move || context.for_config(file.as_deref()));
    let context = context.await.map_err(Failure::refusal)?;
    let run = RunId(writeback.event.run_id().to_owned());
    match peers.fleet.confirm(&context, task, &run).await {
        Ok(()) => {}
        Err(Refusal::Lost(_)) => return Ok(Fate::Withheld),
        Err(unreachable) => return Err(Failure::refusal(unreachable)),
    }
    // Only a claim can be rejected; any other answer means that the source has heard.
    peers
        .sources
        .update(&context, task, writeback.event)
        .await?;
    Ok(Fate::Acknowledged)
}
