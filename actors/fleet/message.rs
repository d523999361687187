//! What the fleet's actor can be told and asked. Outside a fleet, its handle answers by itself.

use std::sync::Arc;

use crew_context::Context;
use crew_context::fleet::Refusal;
use crew_dispatch::{FleetView, Holder, Holders};
use crew_fleet::{Taken, Use};
use crew_run::{RunId, RunRecord, TaskId};
use crew_status::Findings;
use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::supervision::{Handle, Reply};

/// An error says why the database cannot be used.
type Answer<T> = Reply<Result<T, String>>;

pub(crate) enum Message {
    RenewalDue,
    /// A record or the memory of finished tasks has changed, so the next renewal comes early.
    Changed,
    Renew(Look),
    Ask(Arc<Context>, Question),
}

/// The look at the runs' repos and sessions that comes before a renewal.
pub(crate) enum Look {
    Ended(Findings),
    UnderWay(oneshot::Receiver<Findings>),
    Panicked,
}

pub(crate) enum Question {
    Now(Answer<Timestamp>),
    Holders(Vec<TaskId>, Answer<Holders>),
    Holder(TaskId, Answer<Option<Holder>>),
    /// With the revision of any other machine's lease.
    Take(TaskId, Use, Option<i64>, Answer<Option<Taken>>),
    ForgetDisplacedRun(TaskId, RunId, Answer<()>),
    Confirm(TaskId, RunId, Reply<Result<(), Refusal>>),
}

#[derive(Clone)]
pub(crate) struct Fleet(pub Handle<Message>);

/// When a listing began, by the database's clock. It is `None` outside a fleet.
pub(crate) struct ListingStart(Option<Result<Timestamp, String>>);

impl Fleet {
    pub async fn ask<T>(
        &self,
        context: &Arc<Context>,
        question: impl Fn(Answer<T>) -> Question,
    ) -> Result<T, String> {
        let asked = self
            .0
            .insist(|reply| Message::Ask(context.clone(), question(reply)));
        asked.await.map_err(|error| error.to_string())?
    }

    pub fn changed(&self, context: &Context) {
        if context.is_in_fleet() {
            self.0.tell(Message::Changed);
        }
    }

    pub async fn begin_listing(&self, context: &Arc<Context>) -> ListingStart {
        match context.is_in_fleet() {
            true => ListingStart(Some(self.ask(context, Question::Now).await)),
            false => ListingStart(None),
        }
    }

    /// What the other machines have of `listed`.
    pub async fn view(
        &self,
        context: &Arc<Context>,
        start: ListingStart,
        source: &str,
        listed: &[crew_protocol::Task],
    ) -> FleetView {
        let Some(start) = start.0 else {
            return FleetView::Alone;
        };
        let tasks = crew_dispatch::tasks_to_look_up(source, listed);
        let holders = |reply| Question::Holders(tasks.clone(), reply);
        FleetView::of(async { Ok((start?, self.ask(context, holders).await?)) }.await)
    }

    /// The fence before each writeback. The run's record has the answer before this returns.
    pub async fn confirm(
        &self,
        context: &Arc<Context>,
        task: &TaskId,
        run: &RunId,
    ) -> Result<(), Refusal> {
        if !context.is_in_fleet() {
            return Ok(());
        }
        let confirm = |reply| {
            Message::Ask(
                context.clone(),
                Question::Confirm(task.clone(), run.clone(), reply),
            )
        };
        (self.0.insist(confirm).await).map_err(|error| Refusal::Unreachable(error.to_string()))?
    }

    /// The fence before each push. A lost lease stays lost, even if the machine has left its fleet.
    pub async fn require_lease(
        &self,
        context: &Arc<Context>,
        record: &RunRecord,
    ) -> Result<(), Refusal> {
        match record.lease_lost_to() {
            Some(machine) => Err(Refusal::Lost(machine.to_owned())),
            None => self.confirm(context, &record.task_id, &record.run_id).await,
        }
    }
}
