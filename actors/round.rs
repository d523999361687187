//! One round of dispatch: list the sources, reap, decide, launch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crew_control::{Answer, Exit, Queued, SessionFiles, Tone};
use crew_dispatch::{Ending, Listing, Skip, SkipReason};
use crew_run::NewRun;
use ractor::ActorRef;
use tokio::task::JoinSet;

use crate::dispatcher::Message;
use crate::facts::Facts;
use crate::handle::{all, blocking};
use crate::job::Outcome;
use crate::job_launch::{Attempt, Order};
use crate::ledger::Ticket;
use crate::run::{self, Chore};
use crate::source::SourcePort;
use crate::tree::{Tree, lock};
use crate::{Context, reconciler};

/// How long the quick sources wait for a slow one, so that their tasks can compete by priority.
const GRACE: Duration = Duration::from_secs(3);
const SKIPS_SHOWN: usize = 10;
const SETBACKS_A_ROUND: usize = 3;

#[derive(Clone)]
pub(crate) struct Round {
    pub tree: Arc<Tree>,
    pub context: Arc<Context>,
    /// Each repo is fetched once for all of the round's tasks.
    fetches: crew_workspace::Round,
    /// The dispatcher that waits to hear of this round's decision.
    watcher: Option<ActorRef<Message>>,
}

/// Tells the dispatcher however the round ends, so that its timer always goes on.
struct Deciding(Option<ActorRef<Message>>);

impl Drop for Deciding {
    fn drop(&mut self) {
        if let Some(dispatcher) = &self.0 {
            let _ = dispatcher.cast(Message::RoundDecided);
        }
    }
}

struct ListingUnderWay(Arc<Tree>, String);

impl Drop for ListingUnderWay {
    fn drop(&mut self) {
        let was_passed_over = lock(&self.0.listings).end(&self.1);
        if was_passed_over {
            self.0.dispatcher().nudge(Message::ListAgain);
        }
    }
}

impl Round {
    pub fn new(tree: &Arc<Tree>, context: Arc<Context>) -> Self {
        Self {
            tree: tree.clone(),
            context,
            fetches: crew_workspace::Round::new(),
            watcher: None,
        }
    }

    pub async fn watch(
        tree: Arc<Tree>,
        dispatcher: ActorRef<Message>,
        is_timed: bool,
        is_first: bool,
    ) {
        if tree.reload() && !is_timed {
            let _ = dispatcher.cast(Message::Reconfigured);
        }
        let mut round = Self::new(&tree, tree.context());
        round.watcher = Some(dispatcher);
        if is_first {
            round.reconcile().await;
        }
        // What it has to say is in the log.
        let _ = round.run(is_timed, true).await;
    }

    pub async fn reconcile(&self) -> Answer {
        let pass = |reply| reconciler::Message::Pass(self.context.clone(), reply);
        self.tree.reconciler().call(pass).await.unwrap_or_default()
    }

    /// `crew start` without a task.
    pub async fn once(self) -> Outcome {
        let mut answer = self.reconcile().await;
        let (attempts, lacks_sandbox) = self.run(true, true).await?;
        let is_quiet = attempts.lines.is_empty();
        answer.merge(attempts);
        let overview = self.tree.dispatcher().call(Message::Overview).await?;
        for source in &overview.sources {
            for warning in &source.warnings {
                answer = answer.and(Tone::Warning, format!("{}: {warning}", source.name));
            }
            if let Some(error) = &source.error {
                answer = answer.and(
                    Tone::Warning,
                    format!("the source {} is unavailable: {error}", source.name),
                );
            }
        }
        if !overview.sources.is_empty() && overview.sources.iter().all(|it| it.error.is_some()) {
            answer = answer
                .exit(Exit::Failure)
                .hint("`crew source doctor` checks each source");
        }
        let mut waiting: Vec<_> = overview.queue.iter().collect();
        if let Some(impediment) = &overview.impediment {
            let count = waiting.len();
            let detail = |queued: &Queued| queued.verdict.as_ref()?.skip.detail.clone();
            waiting.retain(|queued| detail(queued).as_ref() != Some(impediment));
            let text = format!("nothing can start: {impediment}");
            match lacks_sandbox || waiting.len() < count {
                true => answer.merge(Answer::failure(text)),
                false => answer = answer.and(Tone::Warning, text),
            }
        }
        if is_quiet && overview.queue.is_empty() && answer.is_success() {
            answer = answer.and(Tone::Said, "No task is ready to start");
        }
        answer.merge(describe_skips(waiting, "Skipped"));
        Ok(answer)
    }

    /// `crew status --refresh`: lists the sources and starts nothing.
    pub async fn refresh(self) -> Outcome<()> {
        self.run(false, false).await.map(drop)
    }

    /// Returns what came of it, and whether the sandbox is unavailable.
    async fn run(&self, is_timed: bool, starts_tasks: bool) -> Outcome<(Answer, bool)> {
        let mut deciding = Some(Deciding(self.watcher.clone()));
        let dispatcher = self.tree.dispatcher();
        let mut listings = JoinSet::new();
        let mut awaited = HashMap::new();
        for source in &self.context.config.sources {
            let name = source.name.clone();
            let under_way = match self.watcher {
                Some(_) if !lock(&self.tree.listings).begin(&name) => continue,
                Some(_) => Some(ListingUnderWay(self.tree.clone(), name.clone())),
                None => None,
            };
            let ticket = dispatcher
                .call(|reply| Message::Ticket(name.clone(), is_timed, reply))
                .await?;
            awaited.insert(name.clone(), ticket.clone());
            let round = self.clone();
            listings.spawn(async move {
                let _under_way = under_way;
                (name, round.list(ticket).await)
            });
        }
        let mut work = JoinSet::new();
        let mut lacks_sandbox;
        let deadline = tokio::time::Instant::now() + GRACE;
        let mut facts = Some(tokio::spawn(self.clone().facts()));
        loop {
            // All that answer within the grace decide together; each latecomer then decides alone.
            loop {
                let next = match deciding {
                    Some(_) => tokio::time::timeout_at(deadline, listings.join_next())
                        .await
                        .ok()
                        .flatten(),
                    None => listings.join_next().await,
                };
                let Some(next) = next else { break };
                let (name, listing) = next.map_err(|error| Answer::failure(error.to_string()))?;
                awaited.remove(&name);
                if let Some(listing) = listing.filter(|_| starts_tasks) {
                    self.end_runs(&listing, &mut work);
                }
                if deciding.is_none() {
                    break;
                }
            }
            for (_, ticket) in awaited.drain() {
                dispatcher.nudge(Message::Overdue(ticket));
            }
            let facts = match facts.take() {
                Some(gathering) => gathering
                    .await
                    .map_err(|error| Answer::failure(error.to_string()))?,
                None => self.clone().facts().await,
            };
            lacks_sandbox = facts.lacks_sandbox;
            if self.watcher.is_some() && !is_timed {
                let _ = tokio::time::timeout_at(deadline, self.freeing_slot()).await;
            }
            let orders = self.decide(&facts, starts_tasks).await?;
            work.spawn(self.clone().launch_all(orders, facts));
            deciding = None;
            if listings.is_empty() {
                break;
            }
        }
        let mut answer = Answer::default();
        work.join_all()
            .await
            .into_iter()
            .for_each(|part| answer.merge(part));
        if starts_tasks {
            self.close_surplus_sessions().await;
        }
        Ok((answer, lacks_sandbox))
    }

    /// Returns once a decision need not wait for a run that is about to free the only slot.
    async fn freeing_slot(&self) {
        let slots = self.context.config.orchestrator.maximum_in_progress;
        let is_full = || self.tree.board().slot_holders().count() >= slots;
        let mut changes = self.tree.changes.subscribe();
        while is_full() && !self.tree.finishing.is_empty() {
            tokio::select! {
                _ = changes.changed() => {}
                () = self.tree.finishing.wait() => {}
            }
        }
    }

    async fn list(&self, ticket: Ticket) -> Option<Arc<Listing>> {
        let result = self
            .port()
            .list(&ticket.source)
            .await
            .map_err(|failure| failure.message);
        let listed = |reply| Message::Listed(ticket, result, self.context.clone(), reply);
        self.tree.dispatcher().call(listed).await.ok()?
    }

    pub fn port(&self) -> SourcePort {
        SourcePort {
            tree: self.tree.clone(),
            context: self.context.clone(),
        }
    }

    pub async fn facts(self) -> Arc<Facts> {
        let sessions = self.tree.sessions(&self.context).await;
        let board = self.tree.board().clone();
        blocking(move || {
            let facts = Facts::gather(&self.context, &board, &sessions);
            facts.save_usage(&self.context);
            Arc::new(facts)
        })
        .await
    }

    fn end_runs(&self, listing: &Listing, work: &mut JoinSet<Answer>) {
        let runs = self.tree.board().runs.clone();
        for ending in crew_dispatch::endings(listing, &runs) {
            let (task, chore) = match ending {
                Ending::Reap(task) => (task, Chore::Reap),
                Ending::Flag { task, terminal } => (task, Chore::FlagTerminal(terminal)),
            };
            // Another config's source of the same name is another backlog.
            let Some(record) = runs
                .get(&task)
                .filter(|it| !self.context.is_foreign(it.config_file.as_deref()))
            else {
                continue;
            };
            let tended = self
                .tree
                .run(&record.slug)
                .tend(chore, self.context.clone());
            work.spawn(async move { reconciler::as_warning(&task.0, tended.await) });
        }
    }

    async fn decide(&self, facts: &Arc<Facts>, starts_tasks: bool) -> Outcome<Vec<NewRun>> {
        let decide =
            |reply| Message::Decide(facts.clone(), self.context.clone(), starts_tasks, reply);
        self.tree
            .dispatcher()
            .call(decide)
            .await?
            .map_err(Answer::failure)
    }

    /// A slot that a rejected claim frees goes to the next task at once. A source that fails its
    /// claims gets only a few of them.
    async fn launch_all(self, mut orders: Vec<NewRun>, facts: Arc<Facts>) -> Answer {
        let mut answer = Answer::default();
        let mut setbacks = 0;
        while !orders.is_empty() {
            let mut is_slot_free = false;
            for attempt in all(orders.drain(..).map(|new| self.clone().launch(new))).await {
                match attempt {
                    Attempt::Made(made) => answer.merge(made),
                    Attempt::Skipped(skip) => {
                        is_slot_free = true;
                        setbacks += usize::from(skip.skip_reason != SkipReason::ClaimRejected);
                    }
                }
            }
            if is_slot_free {
                match self.decide(&facts, setbacks < SETBACKS_A_ROUND).await {
                    Ok(more) => orders = more,
                    Err(refusal) => answer.merge(refusal),
                }
            }
        }
        answer
    }

    pub async fn launch(self, new: NewRun) -> Attempt {
        let (task, run) = (new.task_id.clone(), self.tree.run(&new.slug));
        let run_id = || {
            self.tree
                .board()
                .runs
                .get(&task)
                .map(|run| run.run_id.clone())
        };
        let earlier = run_id();
        let order = Box::new(Order {
            new,
            round: self.fetches,
        });
        let attempt = run
            .actor
            .call(|reply| run::Message::Begin(order, self.context, reply))
            .await;
        let attempt = attempt.unwrap_or_else(|unavailable| Attempt::Made(unavailable.into()));
        let skip = match &attempt {
            Attempt::Skipped(skip) => Some(skip.clone()),
            // It failed before it could be recorded, so only a verdict can say why.
            Attempt::Made(answer) if !answer.is_success() && run_id() == earlier => {
                Some(Skip::ineligible(answer.text()))
            }
            Attempt::Made(_) => None,
        };
        let _ = self
            .tree
            .dispatcher()
            .call(|reply| Message::Attempted(task, skip, reply))
            .await;
        attempt
    }

    async fn close_surplus_sessions(&self) {
        let mut finished = self.tree.records();
        finished.retain(|run| {
            run.is_complete() && SessionFiles::new(&self.context.paths, &run.slug).is_live(false)
        });
        finished.sort_by_key(|run| run.completed_at());
        let surplus = finished
            .len()
            .saturating_sub(self.context.config.orchestrator.maximum_in_progress);
        for record in &finished[..surplus] {
            self.tree
                .run(&record.slug)
                .tend(Chore::CloseFinishedSession, self.context.clone())
                .await;
        }
    }
}

pub(crate) fn describe_skips<'a>(
    queue: impl IntoIterator<Item = &'a Queued>,
    verb: &str,
) -> Answer {
    let skip = |queued: &'a Queued| Some((&queued.task_id, &queued.verdict.as_ref()?.skip));
    let mut skips = queue.into_iter().filter_map(skip);
    let mut answer = Answer::default();
    for (task, skip) in skips.by_ref().take(SKIPS_SHOWN) {
        answer = answer.and(Tone::Said, format!("{verb} {task}: {skip}"));
    }
    match skips.count() {
        0 => answer,
        more => answer.and(
            Tone::Said,
            format!("{verb} {more} more; `crew status <task>` says why"),
        ),
    }
}
