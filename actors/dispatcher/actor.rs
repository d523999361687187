//! The actor that owns the schedule, the slots and ports, the verdicts and the re-listing memory.
//!
//! Rounds run beside it and may overlap. Only their decisions pass through its mailbox, and that is
//! what keeps two rounds from giving away one task or one slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crew_context::{Board, Context, DispatchState, Facts, StartRequest};
use crew_dispatch::{Command, Event, Moment, RoundKind, Schedule, Skip};
use crew_run::{NewRun, Slug, TaskId};
use crew_sandbox::PortBlock;
use crew_workspace::FetchCache;
use jiff::Timestamp;

use super::message::{Launch, Message, Occasion, RoundStep};
use super::round::{Peers, Round};
use super::start_one::start_one;
use crate::observer;
use crate::supervision::{Actor, Myself, Timer, blocking, blocking_with};

/// How many new verdicts one decision shows on the console. The log file gets them all.
const VERDICTS_SHOWN: usize = 8;
const LONGEST_WAIT_AWAKE: Duration = Duration::from_secs(6 * 3600);

pub(crate) struct DispatcherActor {
    myself: Myself<Message>,
    peers: Peers,
    schedule: Schedule,
    next_poll: Option<Timer>,
    /// For the end of a backoff, or the reset of a usage limit.
    next_change: Option<Timer>,
    state: DispatchState,
    /// The blocks that were handed out, which records show only a moment later.
    ports: HashMap<Slug, PortBlock>,
}

impl Actor for DispatcherActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let context = self.peers.published.context();
        match message {
            Message::Load => {
                self.state = blocking(move || DispatchState::load(&context)).await;
                self.follow_schedule(Event::Configured);
            }
            Message::Happened(event) => self.follow_schedule(event),
            Message::Start(task, context, reply) => {
                let round = self.round(Occasion::Start, context);
                self.myself.spawn(async move {
                    reply.send(match task {
                        Some(task) => start_one(round, task).await,
                        None => round.once().await,
                    });
                });
            }
            Message::Refresh(reply) => {
                let round = self.round(Occasion::Refresh, context);
                self.myself.spawn(async move {
                    let _ = round.run().await;
                    reply.send(());
                });
            }
            Message::Overview(reply) => {
                let overview =
                    self.with_state(context, |it, context, board| it.overview(context, board));
                reply.send(overview.await);
            }
            Message::Health(subjects, health, reply) => {
                let has_lifted = self.with_state(context, move |state, context, _| {
                    let noted = subjects
                        .iter()
                        .map(|it| state.note_health(context, it, health.clone()));
                    let has_lifted = Vec::from_iter(noted).contains(&true);
                    let _ = state.save(context);
                    has_lifted
                });
                if has_lifted.await {
                    self.follow_schedule(Event::WaitEnded);
                }
                reply.into_iter().for_each(|reply| reply.send(()));
            }
            Message::Remember(reply) => {
                reply.send(self.with_state(context, DispatchState::remember).await)
            }
            Message::Ports(slug, own, reply) => reply.send(self.hand_out_ports(slug, own)),
            Message::Round(occasion, context, step) => {
                self.take_step(occasion, context, step).await
            }
        }
    }
}

impl DispatcherActor {
    pub fn new(myself: Myself<Message>, peers: Peers) -> Self {
        myself.tell(Message::Load);
        Self {
            myself,
            peers,
            schedule: Schedule::default(),
            next_poll: None,
            next_change: None,
            state: DispatchState::default(),
            ports: HashMap::new(),
        }
    }

    fn round(&self, occasion: Occasion, context: Arc<Context>) -> Round {
        Round {
            dispatcher: self.myself.clone(),
            peers: self.peers.clone(),
            occasion,
            context,
            fetches: FetchCache::new(),
        }
    }

    /// Off the runtime's thread, since the state reads and saves its own files.
    async fn with_state<T: Send + 'static>(
        &mut self,
        context: Arc<Context>,
        work: impl FnOnce(&mut DispatchState, &Context, &Board) -> T + Send + 'static,
    ) -> T {
        let board = self.peers.published.board();
        blocking_with(&mut self.state, move |it| work(it, &context, &board)).await
    }

    fn follow_schedule(&mut self, event: Event) {
        let supervision = &self.myself.life.supervision;
        if !supervision.is_watcher || supervision.draining.is_cancelled() {
            return;
        }
        let (context, now) = (self.peers.published.context(), Instant::now());
        let slots = self.state.slots(&context, &self.peers.published.board());
        let poll_interval = context.poll_interval();
        let moment = Moment {
            now,
            poll_interval,
            slots,
        };
        for command in self.schedule.step(event, moment) {
            match command {
                Command::WakeAt(time) => {
                    self.next_poll = Some(self.myself.after(time - now, Event::Woke.into()));
                }
                Command::BeginRound { kind, reconciles } => {
                    let round = self.round(Occasion::Scheduled(kind), context.clone());
                    self.myself.spawn(round.scheduled(reconciles));
                }
            }
        }
    }

    /// The machine must not fall asleep over a wait that ends tonight.
    fn wait_until(&mut self, next_change: Option<Timestamp>) {
        if !self.myself.life.supervision.is_watcher {
            return;
        }
        let wait = next_change.map(|time| Timestamp::now().duration_until(time));
        let wait = wait.map(|wait| Duration::try_from(wait).unwrap_or_default());
        self.next_change = wait.map(|wait| self.myself.after(wait, Event::WaitEnded.into()));
        let work_waits = wait.is_some_and(|wait| wait <= LONGEST_WAIT_AWAKE);
        self.peers
            .observer
            .tell(observer::Message::WorkWaits(work_waits));
    }

    async fn take_step(&mut self, occasion: Occasion, context: Arc<Context>, step: RoundStep) {
        let is_scheduled = matches!(occasion, Occasion::Scheduled(_));
        match step {
            RoundStep::BeginListings(reply) => {
                let is_timed =
                    [Occasion::Scheduled(RoundKind::Timed), Occasion::Start].contains(&occasion);
                let mut sources = context.source_names();
                sources.retain(|source| !is_scheduled || self.schedule.begin_listing(source));
                let requests = self.with_state(context, move |state, context, board| {
                    state.observe(context, board);
                    let request = |it: &String| state.request_listing(it, is_timed, board);
                    sources.iter().map(request).collect()
                });
                reply.send(requests.await);
            }
            RoundStep::Overdue(request) => self.state.overdue(&request),
            RoundStep::Listed(request, result, reply) => {
                let source = request.source.clone();
                let trouble = result.as_ref().map_or("is unavailable", |_| "warns");
                let board = self.peers.published.board();
                let (listing, news) = self.state.listed(request, result, &context, &board);
                for said in news {
                    tracing::warn!(
                        module = "acquisition",
                        event = "source_trouble",
                        source,
                        "{source} {trouble}: {said}"
                    );
                }
                reply.send(listing);
                if is_scheduled {
                    self.follow_schedule(Event::Listed(source));
                }
            }
            RoundStep::ListedTasks(reply) => reply.send(self.state.listed_tasks()),
            RoundStep::LookedUp(holders, reply) => {
                self.state.looked_up(&holders);
                reply.send(());
            }
            RoundStep::Decide {
                facts,
                starts_tasks,
                reply,
            } => {
                crew_durable::fault_point("actor.dispatcher");
                let starts_tasks =
                    starts_tasks && !self.myself.life.supervision.draining.is_cancelled();
                let decided = self.with_state(context, move |state, context, board| {
                    decide_all(state, context, board, &facts, starts_tasks)
                });
                let (launches, next_change) = decided.await;
                self.wait_until(next_change);
                reply.send(launches);
                self.myself.life.supervision.announce_change();
            }
            RoundStep::DecideOne(request, facts, reply) => {
                let decide = move |state: &mut _, context: &_, board: &_| {
                    decide_one(state, request, context, board, &facts)
                };
                reply.send(self.with_state(context, decide).await);
            }
            RoundStep::Attempted(task, skip, reply) => {
                let has_ended = self.with_state(context, move |state, context, board| {
                    if let (true, Some(skip)) = (state.attempted(&task, skip.as_ref()), &skip) {
                        log_verdicts(&[(task.clone(), skip.clone())]);
                    }
                    let _ = state.save(context);
                    skip.is_none() && !board.runs.get(&task).is_some_and(|it| it.holds_slot())
                });
                // A run that ended this quickly freed its slot while it was still reserved.
                let event = if has_ended.await {
                    Event::SlotFreed
                } else {
                    Event::LaunchEnded
                };
                self.follow_schedule(event);
                reply.send(());
            }
        }
    }

    /// A run keeps its ports from session to session.
    fn hand_out_ports(&mut self, slug: Slug, own: Option<PortBlock>) -> Option<PortBlock> {
        let board = self.peers.published.board();
        self.ports.retain(|slug, _| board.run(slug).is_some());
        let recorded = board.records().filter_map(|it| it.session()?.first_port);
        let mut held = Vec::from_iter(recorded.map(|first| PortBlock { first }));
        held.extend(self.ports.values());
        let ports = own.or_else(|| PortBlock::pick(&held))?;
        self.ports.insert(slug, ports);
        Some(ports)
    }
}

/// Returns also when time alone will change the decision.
fn decide_all(
    state: &mut DispatchState,
    context: &Context,
    board: &Board,
    facts: &Facts,
    starts_tasks: bool,
) -> (Result<Vec<Launch>, String>, Option<Timestamp>) {
    let decided = state.decide(context, board, facts);
    log_verdicts(&decided.news);
    let launches = state.save(context).map(|()| {
        let mut launches = Vec::new();
        for task in decided.resumes.into_iter().filter(|_| starts_tasks) {
            let slug = state.reserve_resume(&task, board);
            launches.extend(slug.map(|slug| Launch::Resume(task, slug)));
        }
        let starts = decided.starts.into_iter().filter(|_| starts_tasks);
        launches.extend(starts.map(|it| Launch::New(Box::new(state.reserve(it, context, board)))));
        launches
    });
    (launches, decided.next_change)
}

fn decide_one(
    state: &mut DispatchState,
    mut request: StartRequest,
    context: &Context,
    board: &Board,
    facts: &Facts,
) -> Result<NewRun, Skip> {
    let task_id = request.task_id();
    let judged = state.judge(&request, context, board, facts);
    let is_queued = !board.is_unfinished(&task_id);
    match &judged {
        Ok(plan) if request.force => {
            state.memory.forgive_task(&task_id);
            for subject in plan.subjects() {
                state.memory.holds.lift(&subject);
            }
        }
        Err(skip) if is_queued && state.skip(&task_id, skip) => {
            log_verdicts(&[(task_id.clone(), skip.clone())]);
        }
        _ => {}
    }
    state.save(context).map_err(Skip::ineligible)?;
    let start = (task_id, request.listing.tasks.remove(0), judged?);
    Ok(state.reserve(start, context, board))
}

fn log_verdicts(news: &[(TaskId, Skip)]) {
    for (position, (task, skip)) in news.iter().enumerate() {
        tracing::debug!(
            module = "dispatch", event = "dispatch_skip", taskId = %task, source = task.source(),
            skipReason = %skip.skip_reason, detail = skip.detail.as_deref(), "skipped: {skip}"
        );
        if position < VERDICTS_SHOWN {
            tracing::info!(module = "dispatch", event = "task_waits", taskId = %task, "waits: {skip}");
        }
    }
    if let Some(more @ 1..) = news.len().checked_sub(VERDICTS_SHOWN) {
        tracing::info!(
            module = "dispatch",
            event = "more_tasks_wait",
            "{more} more tasks wait; see `crew status`"
        );
    }
}
