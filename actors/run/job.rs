//! What a job is given. It runs beside the run's actor, and asks the actor for every write.

use std::sync::Arc;
use std::time::Duration;

use crew_context::confinement::OnRefused;
use crew_context::{Context, Saved, SessionLiveness};
use crew_control::SessionFiles;
use crew_dispatch::Subject;
use crew_process::Cancellation;
use crew_run::{Change, Commits, Effect, ForgeChange, RunRecord, Slug};
use crew_workspace::{Workspace, Workspaces};

use super::message::{Caller, JobRequest, Message, Tending};
use super::writer::Edit;
use crate::dispatcher::message::{self as dispatcher, Dispatcher, Health};
use crate::fleet::message::Fleet;
use crate::notifier;
use crate::presenter::{Presenters, Terminal};
use crate::published::Published;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::source::Sources;
use crate::supervision::{Handle, Myself, blocking};

/// How long a command waits for the source. The call itself goes on.
const SOURCE_PATIENCE: Duration = Duration::from_secs(5);
/// The same for the forges, and the pushes to them.
const FORGE_PATIENCE: Duration = Duration::from_secs(30);

/// `log_run!(level module::event, record, fields…, "text")` logs with the record's ids.
macro_rules! log_run {
    ($level:ident $module:ident::$event:ident, $record:expr, $($rest:tt)+) => {
        tracing::$level!(
            module = stringify!($module),
            event = stringify!($event),
            taskId = %$record.task_id,
            runId = %$record.run_id,
            sessionId = $record.session_id.as_deref(),
            source = $record.source,
            $($rest)+
        )
    };
}
pub(super) use log_run;

/// The actors that a run uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub dispatcher: Dispatcher,
    pub fleet: Fleet,
    pub sources: Sources,
    pub presenters: Presenters,
    pub notifier: Handle<notifier::Message>,
    pub published: Published,
}

#[derive(Clone)]
pub(super) struct Job {
    pub slug: Slug,
    pub context: Arc<Context>,
    /// The id of the control request, and the token of the session that made it.
    pub request: Option<String>,
    pub session: Option<String>,
    /// For this job's hook, verification or role, which a person or a shutdown may stop.
    pub slow_work: Cancellation,
    pub actor: Myself<Message>,
    pub peers: Peers,
}

impl Job {
    pub async fn edit(&self, edit: Edit) -> Fallible<(Saved, Vec<Effect>)> {
        self.actor.call(|reply| Message::Edit(edit, reply)).await
    }

    pub async fn saved(&self) -> Fallible<Saved> {
        Ok(self.edit(Edit::Read).await?.0)
    }

    pub async fn record(&self) -> Fallible<Record> {
        self.saved().await?.record.ok_or(Failure::NoRecord)
    }

    pub async fn apply(&self, change: Change) -> Fallible<Record> {
        Ok(self.save(change, None).await?.0)
    }

    /// Applies the change that the caller asked for, unless a retry has done so already.
    pub async fn apply_once(&self, change: Change) -> Fallible<Record> {
        Ok(self.save(change, self.request.clone()).await?.0)
    }

    /// Saves the change and tells the source what follows from it. A rollback is left to the caller.
    pub async fn save(
        &self,
        change: Change,
        request: Option<String>,
    ) -> Fallible<(Record, Vec<Effect>)> {
        if change.ends_work() {
            self.count_usage().await?;
        }
        if change.delivers() && self.context.has_forges() {
            self.write(Change::Forge(ForgeChange::WritebackHeld(true)))
                .await?;
        }
        let (saved, effects) = self.edit(Edit::Apply(Box::new(change), request)).await?;
        let mut record = saved.record.ok_or(Failure::NoRecord)?;
        if effects.contains(&Effect::Settle) {
            record = self.settle(&record).await?;
        } else if effects.contains(&Effect::DeliverWritebacks) {
            self.try_delivery().await;
        }
        Ok((record, effects))
    }

    /// Completes a run whose outcome is saved. Its forges and then its source each get one try first.
    pub async fn settle(&self, record: &RunRecord) -> Fallible<Record> {
        let tend = || JobRequest::TendPullRequests(Tending::Delivery);
        if record.forge.holds_writeback {
            let _ = tokio::time::timeout(FORGE_PATIENCE, self.hand_over(tend())).await;
            self.write(Change::Forge(ForgeChange::WritebackHeld(false)))
                .await?;
        }
        self.try_delivery().await;
        let settled = self.write(Change::CompletionSettled).await?;
        // A reviewer's commits can be taken in only once the run is complete.
        let mut repos = settled.forge.repos.keys();
        if record.forge.holds_writeback && repos.any(|repo| !settled.is_in_pull_request(repo)) {
            self.begin(tend());
        }
        Ok(settled)
    }

    /// Saves a change from which nothing follows.
    async fn write(&self, change: Change) -> Fallible<Record> {
        let (saved, _) = self.edit(Edit::Apply(Box::new(change), None)).await?;
        saved.record.ok_or(Failure::NoRecord)
    }

    pub async fn try_delivery(&self) {
        let delivered = self.actor.call(|reply| Message::Deliver(Some(reply)));
        let _ = tokio::time::timeout(SOURCE_PATIENCE, delivered).await;
    }

    /// In a fleet, fails unless the task is still this machine's.
    pub async fn require_lease(&self) -> Fallible<()> {
        let record = self.record().await?;
        Ok(self
            .peers
            .fleet
            .require_lease(&self.context, &record)
            .await?)
    }

    fn caller(&self) -> Caller {
        Caller {
            context: self.context.clone(),
            request: self.request.clone(),
            session: self.session.clone(),
        }
    }

    /// Another job of this run, which goes on after this one has answered.
    pub fn begin(&self, request: JobRequest) {
        self.actor
            .tell(Message::submit(request, self.caller(), None));
    }

    /// Waits for another job of this run, which must be in another lane than this one.
    pub async fn hand_over(&self, request: JobRequest) -> Fallible<Notices> {
        self.actor
            .call(|reply| Message::submit(request, self.caller(), Some(reply)))
            .await
    }

    pub fn stop_slow_work(&self) {
        self.actor.tell(Message::StopSlowWork);
    }

    pub async fn terminal(&self, record: &RunRecord) -> Fallible<Terminal> {
        self.terminal_of(Some(record)).await
    }

    /// Without a record, where a new session would go.
    pub async fn terminal_of(&self, record: Option<&RunRecord>) -> Fallible<Terminal> {
        Ok(Terminal::find(&self.peers.presenters, &self.context, &self.slug, record).await?)
    }

    pub async fn activity_of(&self, record: &Record) -> crew_session::Activity {
        let record = record.clone();
        self.on_disk(move |job| job.context.activity_of(&record))
            .await
    }

    /// The run's session as it is now.
    pub async fn look_at(&self, record: &RunRecord) -> Fallible<(Terminal, SessionLiveness)> {
        let terminal = self.terminal(record).await?;
        let liveness = terminal.liveness().await?;
        Ok((terminal, liveness))
    }

    pub fn session_files(&self) -> SessionFiles {
        self.context.session_files(&self.slug)
    }

    /// Has the actor record each host that the sandbox refuses.
    pub fn on_refused(&self) -> OnRefused {
        let actor = self.actor.clone();
        Arc::new(move |host| actor.tell(Message::HostRefused(host)))
    }

    /// Runs work on the disk or in git off the runtime's thread.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let job = self.clone();
        blocking(move || work(&job)).await
    }

    /// For [`Self::on_disk`].
    pub fn workspaces(&self) -> Workspaces {
        self.context.workspaces_telling(self.on_refused())
    }

    /// For a fetch, a hook or a verification.
    pub fn stoppable_workspaces(&self) -> Workspaces {
        self.workspaces().with_cancellation(&self.slow_work)
    }

    pub async fn workspace(&self, record: &Record) -> Result<Workspace, crew_workspace::Error> {
        let record = record.clone();
        self.on_disk(move |job| job.context.workspace_of(&record))
            .await
    }

    /// Where each repo stands, as far as git can say.
    pub async fn heads(&self, record: &Record) -> Commits {
        let worktrees = self
            .workspace(record)
            .await
            .map(|it| it.worktrees)
            .unwrap_or_default();
        self.on_disk(move |job| {
            let observed = job.workspaces().observe_each(&worktrees);
            let heads = worktrees.into_iter().zip(observed);
            heads
                .filter_map(|(worktree, seen)| Some((worktree.repo, seen.ok()?.head?)))
                .collect()
        })
        .await
    }

    /// A person who is heard by `telling` will want to see what has changed since just before.
    pub async fn asking_for_changes<T>(
        &self,
        record: &Record,
        telling: impl Future<Output = Fallible<T>>,
    ) -> Fallible<T> {
        let heads = self.heads(record).await;
        let told = telling.await?;
        // The agent has the message by now, so a failure here must not look like a refusal.
        let _ = self.write(Change::ChangesAskedFor(heads)).await;
        Ok(told)
    }

    /// Why the workspace is not clean, if it is not.
    pub async fn uncommitted(&self, workspace: &Workspace, excused: &[String]) -> Option<String> {
        let (workspace, excused) = (workspace.clone(), excused.to_vec());
        self.on_disk(move |job| crew_context::uncommitted(&job.workspaces(), &workspace, &excused))
            .await
    }

    /// For a run that is about to take a slot, which a person may do even if none is free.
    pub fn slot_notice(&self) -> Option<Notice> {
        let maximum = self.context.config.orchestrator.maximum_in_progress;
        let slots =
            crew_dispatch::Slots::count(self.peers.published.board().records(), [], maximum);
        (slots.free() == 0).then_some(Notice::OverSlotLimit(maximum))
    }

    pub async fn tell_of_profile(&self, record: &RunRecord, health: Health) {
        let profile = Subject::Profile(record.agent_profile.clone());
        self.tell_dispatcher(vec![profile], health).await;
    }

    /// Returns once the dispatcher knows, so that a hold stands before this run's slot frees.
    pub async fn tell_dispatcher(&self, subjects: Vec<Subject>, health: Health) {
        let message = |reply| dispatcher::Message::Health(subjects, health, Some(reply));
        let _ = self.peers.dispatcher.call(message).await;
    }

    /// Saves what the agent has used so far in the record.
    async fn count_usage(&self) -> Fallible<()> {
        let counted = self.on_disk(|job| {
            let record = job.peers.published.board().run(&job.slug)?.clone();
            let ledger = job.context.ledger_of(&job.slug);
            ledger.usage_since(record.usage_counts_from())
        });
        if let Some(usage) = counted.await {
            self.write(Change::UsageCounted(usage)).await?;
        }
        Ok(())
    }
}
