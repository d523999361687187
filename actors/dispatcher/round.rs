//! One round of dispatch: list the sources, reap, decide, launch.

use std::sync::Arc;
use std::time::Duration;

use crew_context::{Context, Facts, ListingRequest};
use crew_dispatch::{Ending, Event, Listing, RoundKind, Skip, SkipReason};
use crew_protocol::GetRequest;
use crew_run::{NewRun, Route, RunRecord, Slug, TaskId};
use crew_workspace::FetchCache;
use futures::future::join_all;
use tokio::task::JoinSet;

use super::message::{Launch, Message, Occasion, RoundStep};
use crate::fleet::message::{Fleet, Question};
use crate::landing::message::{Landings, Upkeep};
use crate::presenter::Presenters;
use crate::published::Published;
use crate::results::{Failure, Fallible, Notice, Notices};
use crate::run::message::{JobRequest, Runs, Tending};
use crate::source::Sources;
use crate::supervision::{Handle, Myself, Reply, blocking};
use crate::{observer, reconciler, settings};

/// How long the quick sources wait for a slow one, so that their tasks can compete by priority.
const GRACE: Duration = Duration::from_secs(3);
const SETBACKS_A_ROUND: usize = 3;
/// Each costs a call to its source, at every poll until some machine has room for it.
const DESERTED_TASKS_A_ROUND: usize = 10;

/// The actors that dispatch uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub fleet: Fleet,
    pub landings: Landings,
    pub runs: Runs,
    pub sources: Sources,
    pub presenters: Presenters,
    pub reconciler: Handle<reconciler::Message>,
    pub observer: Handle<observer::Message>,
    pub settings: Handle<settings::Message>,
    pub published: Published,
}

#[derive(Clone)]
pub(super) struct Round {
    pub dispatcher: Myself<Message>,
    pub peers: Peers,
    pub occasion: Occasion,
    pub context: Arc<Context>,
    pub fetches: FetchCache,
}

impl Round {
    pub async fn ask<T>(&self, step: impl FnOnce(Reply<T>) -> RoundStep) -> T {
        let message = |reply| Message::Round(self.occasion, self.context.clone(), step(reply));
        self.dispatcher.call(message).await
    }

    /// A watcher's round. What it has to say is in the log.
    pub async fn scheduled(mut self, reconciles: bool) {
        let reloaded = self.peers.settings.call(settings::Message::Reload).await;
        if let (Ok(true), Occasion::Scheduled(RoundKind::Refill)) = (reloaded, self.occasion) {
            self.dispatcher.tell(Event::Configured.into());
        }
        self.context = self.peers.published.context();
        if reconciles {
            self.reconcile().await;
        }
        let upkeep = match self.occasion {
            Occasion::Scheduled(RoundKind::Timed) => Upkeep::Poll,
            _ => Upkeep::Refill,
        };
        // A landing can take minutes, and no task waits for that.
        let _ = tokio::join!(self.run(), self.tend_deliveries(upkeep));
    }

    /// `crew start` without a task.
    pub async fn once(self) -> Fallible<Notices> {
        let mut notices = self.reconcile().await;
        notices.extend(self.tend_deliveries(Upkeep::Poll).await);
        let (attempts, facts) = self.run().await?;
        let polled = Notice::Polled {
            overview: Box::new(self.dispatcher.call(Message::Overview).await),
            lacks_sandbox: facts.lacks_sandbox,
            did_nothing: attempts.is_empty(),
        };
        notices.extend(attempts.into_iter().chain([polled]));
        Ok(notices)
    }

    async fn tend_deliveries(&self, upkeep: Upkeep) -> Notices {
        let mut notices = Vec::new();
        if upkeep == Upkeep::Poll && self.context.has_forges() {
            notices = self.tend_pull_requests().await;
        }
        let board = self.peers.published.board();
        notices.extend(
            self.peers
                .landings
                .tend(upkeep, &self.context, &board)
                .await,
        );
        notices
    }

    /// A dependent's pull request targets its blocker's, so the stacked ones come last and in order.
    async fn tend_pull_requests(&self) -> Notices {
        let board = self.peers.published.board();
        let (stacked, plain): (Vec<_>, Vec<_>) = (board.records())
            .filter(|it| {
                it.concerns_a_forge() && !self.context.is_foreign(it.config_file.as_deref())
            })
            .partition(|it| it.worktrees.iter().any(|it| it.stack.is_some()));
        let tend = async |record: &RunRecord| {
            let request = JobRequest::TendPullRequests(Tending::Poll);
            let tended = self.peers.runs.tend(&record.slug, request, &self.context);
            // The run has been removed meanwhile, or its record cannot be written.
            tended.await.unwrap_or_default()
        };
        let mut notices = join_all(plain.into_iter().map(tend)).await;
        for record in crew_landing::blockers_first(stacked, |it| (&it.task_id, &it.blockers)) {
            notices.push(tend(record).await);
        }
        notices.into_iter().flatten().collect()
    }

    pub async fn reconcile(&self) -> Notices {
        let pass = |reply| reconciler::Message::Pass(self.context.clone(), reply);
        self.peers.reconciler.call(pass).await.unwrap_or_default()
    }

    /// All sources that answer within the grace decide together; each latecomer then decides alone.
    /// Returns also the facts of the last decision.
    pub async fn run(&self) -> Fallible<(Notices, Arc<Facts>)> {
        let requests = self.ask(RoundStep::BeginListings).await;
        let mut overdue = requests.clone();
        let mut listings = JoinSet::from_iter(requests.into_iter().map(|it| self.clone().list(it)));
        let mut work = JoinSet::new();
        let in_time = tokio::time::timeout(GRACE, async {
            while let Some(source) = self.next_listing(&mut listings, &mut work).await {
                overdue.retain(|request| request.source != source);
            }
        });
        let (mut facts, _) = tokio::join!(self.facts(), in_time);
        for request in overdue {
            let step = RoundStep::Overdue(request);
            self.dispatcher
                .tell(Message::Round(self.occasion, self.context.clone(), step));
        }
        let mut decided = self.decide_and_launch(&facts, &mut work).await;
        if let Occasion::Scheduled(_) = self.occasion {
            self.dispatcher.tell(Event::Decided.into());
        }
        while self.next_listing(&mut listings, &mut work).await.is_some() {
            facts = self.facts().await;
            decided = decided.and(self.decide_and_launch(&facts, &mut work).await);
        }
        if self.occasion != Occasion::Refresh {
            work.spawn(self.clone().deliver_messages());
        }
        let notices = work.join_all().await.into_iter().flatten().collect();
        decided?;
        if self.occasion != Occasion::Refresh {
            self.close_surplus_sessions().await;
        }
        if self.occasion == Occasion::Start {
            self.peers.fleet.changed(&self.context);
        }
        Ok((notices, facts))
    }

    async fn list(self, mut request: ListingRequest) -> (String, Option<Arc<Listing>>) {
        let (source, fleet) = (request.source.clone(), &self.peers.fleet);
        let start = fleet.begin_listing(&self.context).await;
        let mut result = self.list_source(&source).await;
        let tasks = result.as_ref().map_or(&[][..], |it| &it.tasks);
        request.fleet = fleet.view(&self.context, start, &source, tasks).await;
        if let Ok(listed) = &mut result {
            let deserted = request.fleet.deserted(&source, &listed.tasks);
            listed.tasks.extend(self.get_some_of(deserted).await);
        }
        let started = (result.as_mut()).map(|it| std::mem::take(&mut it.started));
        let started = started.unwrap_or_default();
        let listing = self.ask(|reply| RoundStep::Listed(request, result, reply));
        let listing = listing.await;
        // Before this round decides, so that a run which must be reopened gets its slot.
        if let Some(listing) = listing
            .as_ref()
            .filter(|_| self.occasion != Occasion::Refresh)
        {
            let board = self.peers.published.board();
            let news = (started.iter().chain(&listing.tasks)).filter_map(|task| {
                let record = board.runs.get(&TaskId::new(&source, &task.id))?;
                record.news_in(task)?;
                let take = JobRequest::TakeNews(Box::new(task.clone()));
                Some(self.tend_messages(record, take))
            });
            join_all(news).await;
        }
        (source, listing)
    }

    /// They are chosen at random, so that those which no machine can run keep no others waiting.
    async fn get_some_of(&self, tasks: Vec<TaskId>) -> Vec<crew_protocol::Task> {
        let mut found = Vec::new();
        for task in fastrand::choose_multiple(tasks, DESERTED_TASKS_A_ROUND) {
            let request = GetRequest {
                id: task.local_id().to_owned(),
                is_takeover: true,
            };
            let got = (self.peers.sources).get_as(&self.context, task.source(), request);
            found.extend(
                got.await
                    .ok()
                    .flatten()
                    .filter(|it| it.id == task.local_id()),
            );
        }
        found
    }

    /// Those whose runs need no slot for them.
    async fn deliver_messages(self) -> Notices {
        let board = self.peers.published.board();
        let due = (board.records()).filter(|it| it.message_route() == Some(Route::Directly));
        let deliver = |it| self.tend_messages(it, JobRequest::DeliverMessages(Route::Directly));
        join_all(due.map(deliver))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn tend_messages(&self, record: &RunRecord, request: JobRequest) -> Notices {
        // Another config's source of the same name is another backlog.
        if self.context.is_foreign(record.config_file.as_deref()) {
            return Vec::new();
        }
        let tended = self.peers.runs.tend(&record.slug, request, &self.context);
        tended.await.unwrap_or_else(|failure| {
            let text = format!("a message for {} waits: {}", record.task_id, failure.text());
            tracing::debug!(module = "dispatch", event = "message_waits", taskId = %record.task_id, "{text}");
            vec![Notice::Warning(text)]
        })
    }

    pub async fn list_source(&self, source: &str) -> Result<crew_acquisition::Listing, String> {
        let lingering = self.peers.published.board().lingering(source);
        let listed = self.peers.sources.list(&self.context, source, lingering);
        listed.await.map_err(|failure| failure.message)
    }

    /// Waits for a source to answer, and begins to reap or flag the runs whose tasks it has closed.
    async fn next_listing(
        &self,
        listings: &mut JoinSet<(String, Option<Arc<Listing>>)>,
        work: &mut JoinSet<Notices>,
    ) -> Option<String> {
        let joined = listings.join_next().await?;
        let (source, listing) =
            joined.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic()));
        let board = self.peers.published.board();
        let endings = listing.filter(|_| self.occasion != Occasion::Refresh);
        let endings = endings.map(|it| crew_dispatch::endings(&it, &board.runs));
        for ending in endings.into_iter().flatten() {
            let (task, request) = match ending {
                Ending::Reap(task) => (task, JobRequest::Reap),
                Ending::Flag { task, terminal } => (task, JobRequest::FlagTerminal(terminal)),
            };
            // Another config's source of the same name is another backlog.
            let (round, record) = (self.clone(), board.runs[&task].clone());
            if self.context.is_foreign(record.config_file.as_deref()) {
                continue;
            }
            work.spawn(async move {
                let tended = round.peers.runs.tend(&record.slug, request, &round.context);
                // Housekeeping that fails must not fail the command beside which it ran.
                tended.await.unwrap_or_else(|failure| {
                    let text = format!("{task} was left as it is: {}", failure.text());
                    tracing::warn!(module = "dispatch", event = "reap_failed", taskId = %task, "{text}");
                    vec![Notice::Warning(text)]
                })
            });
        }
        Some(source)
    }

    pub async fn facts(&self) -> Arc<Facts> {
        let (context, published) = (self.context.clone(), &self.peers.published);
        let sessions = (self.peers.presenters.sessions(&context, &published.board())).await;
        let board = published.board();
        blocking(move || {
            let facts = Facts::gather(&context, &board, &sessions);
            facts.save_windows(&context);
            Arc::new(facts)
        })
        .await
    }

    async fn decide(&self, facts: &Arc<Facts>, starts_tasks: bool) -> Fallible<Vec<Launch>> {
        let facts = facts.clone();
        let decided = self.ask(|reply| RoundStep::Decide {
            facts,
            starts_tasks,
            reply,
        });
        decided.await.map_err(Failure::Other)
    }

    async fn decide_and_launch(
        &self,
        facts: &Arc<Facts>,
        work: &mut JoinSet<Notices>,
    ) -> Fallible<()> {
        let starts = self
            .decide(facts, self.occasion != Occasion::Refresh)
            .await?;
        work.spawn(self.clone().launch_all(starts, facts.clone()));
        Ok(())
    }

    /// A slot that a rejected claim frees goes to the next task at once. A source that fails its
    /// claims gets only a few of them.
    async fn launch_all(self, mut starts: Vec<Launch>, facts: Arc<Facts>) -> Notices {
        let (mut notices, mut setbacks) = (Vec::new(), 0);
        while !starts.is_empty() {
            let mut is_slot_free = false;
            let attempt = async |launch| match launch {
                Launch::New(new) => self.launch(*new).await,
                Launch::Resume(task, slug) => self.resume(task, slug).await,
            };
            for attempt in join_all(starts.drain(..).map(attempt)).await {
                match attempt {
                    Ok(more) => notices.extend(more),
                    Err(Failure::Skipped(skip)) => {
                        is_slot_free = true;
                        setbacks += usize::from(skip.skip_reason != SkipReason::ClaimRejected);
                    }
                    Err(failure) => notices.push(Notice::Failed(failure)),
                }
            }
            if is_slot_free {
                self.look_up_leases_again().await;
                match self.decide(&facts, setbacks < SETBACKS_A_ROUND).await {
                    Ok(more) => starts = more,
                    Err(failure) => notices.push(Notice::Failed(failure)),
                }
            }
        }
        notices
    }

    /// A crew that has lost one race has probably lost the next, and should not download the
    /// comments and files of task after task.
    async fn look_up_leases_again(&self) {
        if !self.context.is_in_fleet() {
            return;
        }
        let tasks = self.ask(RoundStep::ListedTasks).await;
        let holders = |reply| Question::Holders(tasks.clone(), reply);
        // If the database fails here, it fails the next lease too, whose verdict says why.
        if let Ok(holders) = self.peers.fleet.ask(&self.context, holders).await {
            self.ask(|reply| RoundStep::LookedUp(holders, reply)).await;
        }
    }

    pub async fn launch(&self, new: NewRun) -> Fallible<Notices> {
        let (task, slug) = (new.task_id.clone(), new.slug.clone());
        let run_id = || Some(self.peers.published.board().runs.get(&task)?.run_id.clone());
        let earlier = run_id();
        let launch = JobRequest::Launch(Box::new(new), self.fetches.clone());
        let attempt = self.peers.runs.tend(&slug, launch, &self.context).await;
        let skip = match &attempt {
            Err(Failure::Skipped(skip)) => Some(skip.clone()),
            // It failed before it could be recorded, so only a verdict can say why.
            Err(failure) if run_id() == earlier => Some(Skip::ineligible(failure.text())),
            _ => None,
        };
        self.ask(|reply| RoundStep::Attempted(task, skip, reply))
            .await;
        attempt
    }

    /// One that fails stands until the next timed poll, so that it cannot go round and round.
    async fn resume(&self, task: TaskId, slug: Slug) -> Fallible<Notices> {
        let board = self.peers.published.board();
        let route = board.run(&slug).and_then(|it| it.message_route());
        let request = route.map_or(JobRequest::ResumeLost, JobRequest::DeliverMessages);
        let attempt = self.peers.runs.tend(&slug, request, &self.context).await;
        let skip = attempt.as_ref().err().map(|it| Skip::ineligible(it.text()));
        self.ask(|reply| RoundStep::Attempted(task, skip.clone(), reply))
            .await;
        skip.map_or(attempt, |skip| Err(Failure::Skipped(skip)))
    }

    async fn close_surplus_sessions(&self) {
        let (context, board) = (self.context.clone(), self.peers.published.board());
        let surplus = blocking(move || {
            let mut open = Vec::from_iter(board.runs.values().cloned());
            open.retain(|run| run.is_complete() && context.session_files(&run.slug).has_host());
            open.sort_by_key(|run| run.completed_at());
            let slots = context.config.orchestrator.maximum_in_progress;
            open.truncate(open.len().saturating_sub(slots));
            open
        });
        for record in surplus.await {
            let (runs, close) = (&self.peers.runs, JobRequest::CloseFinishedSession);
            let _ = runs.tend(&record.slug, close, &self.context).await;
        }
    }
}
