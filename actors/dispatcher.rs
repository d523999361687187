//! The actor that owns slots, verdicts and the re-listing memory.
//!
//! Rounds run beside it and may overlap. Only the decision passes through its mailbox, and that is
//! what keeps two rounds from giving away one task or one slot.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crew_control::Overview;
use crew_dispatch::{Demand, Listing, Skip};
use crew_run::{NewRun, TaskId};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::Context;
use crate::facts::{self, Facts};
use crate::handle::Reply;
use crate::ledger::{Ledger, Ticket};
use crate::round::Round;
use crate::tree::{Tree, lock};

/// How many new verdicts one decision shows on the console. The log file gets them all.
const VERDICTS_SHOWN: usize = 8;

pub(crate) enum Message {
    /// Ignored unless it carries the latest token.
    Tick(u64),
    /// A backlog file has changed, so the watcher need not wait for its timer.
    Refill,
    /// A `crew done` is under way, and is likely to free a slot.
    SlotFreeing,
    SlotFreed,
    /// A listing that a refill had to pass over has ended.
    ListAgain,
    /// Polls at once, which also sets the timer to the new interval.
    Reconfigured,
    /// The watcher's round has made its decision.
    RoundDecided,
    Ticket(String, bool, Reply<Ticket>),
    Overdue(Ticket),
    Listed(
        Ticket,
        Result<crew_acquisition::Listing, String>,
        Arc<Context>,
        Reply<Option<Arc<Listing>>>,
    ),
    /// Unless the flag is set, it only brings the verdicts up to date.
    Decide(
        Arc<Facts>,
        Arc<Context>,
        bool,
        Reply<Result<Vec<NewRun>, String>>,
    ),
    DecideOne(
        Box<Wish>,
        Arc<Facts>,
        Arc<Context>,
        Reply<Result<NewRun, Skip>>,
    ),
    /// With its verdict, if no run came of it.
    Attempted(TaskId, Option<Skip>, Reply<()>),
    Profile(String, Sign, Reply<()>),
    Remember(Reply<Result<(), String>>),
    Overview(Reply<Overview>),
}

/// `crew start <task>`: a listing of just that task, and the flags.
pub(crate) struct Wish {
    pub listing: Listing,
    pub force: bool,
    pub agent: Option<String>,
}

impl Wish {
    pub fn judge(
        &self,
        ledger: &Ledger,
        context: &Context,
        board: &crate::board::Board,
        facts: &Facts,
    ) -> Result<crew_dispatch::Plan, Skip> {
        let demand = Demand {
            force: self.force,
            agent: self.agent.as_deref(),
        };
        ledger.consider(context, board, facts, |situation| {
            crew_dispatch::decide_one(&self.listing.tasks[0], &self.listing, demand, situation)
        })
    }

    pub fn task_id(&self) -> TaskId {
        TaskId::new(&self.listing.source, &self.listing.tasks[0].id)
    }
}

/// What a session says about its profile.
pub(crate) enum Sign {
    /// Names what died, so that it counts once.
    Died(String),
    Works,
}

#[derive(Clone)]
pub(crate) struct Dispatcher(pub Arc<Tree>);

pub(crate) struct State {
    ledger: Ledger,
    token: u64,
    /// Whether the watcher's round that has yet to decide is a timed one.
    polling: Option<bool>,
    /// Whether the round that must follow it is.
    wanted: Option<bool>,
    /// A slot has been freed since the latest round began.
    has_freed_slot: bool,
}

impl Actor for Dispatcher {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (): (),
    ) -> Result<State, ActorProcessingErr> {
        let mut state = State {
            ledger: Ledger::load(&self.0.context()),
            token: 0,
            polling: None,
            wanted: None,
            has_freed_slot: false,
        };
        if self.0.is_watcher {
            self.poll(&myself, &mut state, true);
        }
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (tree, ledger) = (&self.0, &mut state.ledger);
        match message {
            Message::Tick(token) if token == state.token => self.poll(&myself, state, true),
            Message::Tick(_) => {}
            Message::Reconfigured => self.poll(&myself, state, true),
            Message::Refill => {
                lock(&tree.listings).note_reason_to_refill();
                self.poll(&myself, state, false);
            }
            Message::ListAgain => self.poll(&myself, state, false),
            // The listing for the next task overlaps the last one's dirty check and writeback.
            Message::SlotFreeing => {
                if ledger.waits_only_for_slots()
                    && !self.has_free_slot(ledger)
                    && state.polling.is_none()
                {
                    self.poll(&myself, state, false);
                }
            }
            Message::SlotFreed => {
                lock(&tree.listings).note_reason_to_refill();
                state.has_freed_slot = true;
            }
            Message::RoundDecided => {
                if state.polling.take() == Some(true) {
                    state.token += 1;
                    let token = state.token;
                    let interval = tree
                        .context()
                        .config
                        .orchestrator
                        .poll_interval_milliseconds;
                    myself.send_after(Duration::from_millis(interval), move || {
                        Message::Tick(token)
                    });
                }
                if let Some(is_timed) = state.wanted.take() {
                    self.poll(&myself, state, is_timed);
                }
            }
            Message::Ticket(source, is_timed, reply) => {
                let board = tree.board().clone();
                ledger.observe(&tree.context(), &board);
                let _ = reply.send(ledger.ticket(&source, is_timed, &board));
            }
            Message::Overdue(ticket) => ledger.overdue(&ticket),
            Message::Listed(ticket, result, context, reply) => {
                let (source, failed) = (ticket.source.clone(), result.is_err());
                let (listing, news) = ledger.listed(ticket, result, &context, &tree.board());
                for said in news {
                    let state = if failed { "is unavailable" } else { "warns" };
                    tracing::warn!(
                        module = "acquisition",
                        event = "source_trouble",
                        source,
                        "{source} {state}: {said}"
                    );
                }
                let _ = reply.send(listing);
            }
            Message::Decide(facts, context, starts_tasks, reply) => {
                crew_durable::fault_point("actor.dispatcher");
                let board = tree.board().clone();
                let decided = ledger.decide(&context, &board, &facts);
                log_verdicts(&decided.news);
                let saved = ledger.save(&context).map(|()| {
                    let starts = decided
                        .starts
                        .into_iter()
                        .filter(|_| starts_tasks && !tree.draining.is_cancelled());
                    starts
                        .map(|start| ledger.reserve(start, &context, &board))
                        .collect()
                });
                let _ = reply.send(saved);
                tree.changes.send_replace(());
            }
            Message::DecideOne(wish, facts, context, reply) => {
                let _ = reply.send(decide_one(ledger, *wish, &context, tree, &facts));
            }
            Message::Attempted(task, skip, reply) => {
                ledger.starting.remove(&task);
                // A run that ended this quickly freed its slot while it was still reserved.
                let has_ended = skip.is_none()
                    && !tree
                        .board()
                        .runs
                        .get(&task)
                        .is_some_and(|it| it.holds_slot());
                if has_ended {
                    let _ = myself.cast(Message::SlotFreed);
                }
                match skip {
                    Some(skip) => {
                        if ledger.skip(&task, &skip) {
                            log_verdicts(&[(task.clone(), skip.clone())]);
                        }
                        ledger.standing.insert(task, skip);
                    }
                    None => ledger.started(&task),
                }
                let _ = ledger.save(&self.0.context());
                let _ = reply.send(());
            }
            Message::Profile(profile, sign, reply) => {
                self.note_sign(ledger, &profile, sign);
                let _ = reply.send(());
            }
            Message::Remember(reply) => {
                let (context, board) = (tree.context(), tree.board().clone());
                let _ = reply.send(ledger.remember(&context, &board));
            }
            Message::Overview(reply) => {
                let _ = reply.send(ledger.overview(&tree.context(), &tree.board()));
            }
        }
        // A listing from before a completion misses what that changed in the source. The next
        // one waits for the launches only if they have taken every slot.
        if state.has_freed_slot
            && state.polling.is_none()
            && (state.ledger.starting.is_empty() || self.has_free_slot(&state.ledger))
        {
            self.poll(&myself, state, false);
        }
        Ok(())
    }
}

impl Dispatcher {
    /// One round of the watcher's lists at a time; requests meanwhile fold into one more.
    fn poll(&self, myself: &ActorRef<Message>, state: &mut State, is_timed: bool) {
        if state.polling.is_some() {
            state.wanted = Some(is_timed || state.wanted == Some(true));
        } else if self.0.is_watcher && !self.0.draining.is_cancelled() {
            state.polling = Some(is_timed);
            state.has_freed_slot = false;
            let round = Round::watch(self.0.clone(), myself.clone(), is_timed, state.token == 0);
            self.0.spawn(myself.get_cell(), round);
        }
    }

    fn has_free_slot(&self, ledger: &Ledger) -> bool {
        let slots = self.0.context().config.orchestrator.maximum_in_progress;
        let board = self.0.board();
        let mut holders: HashSet<_> = board.slot_holders().map(|run| &run.task_id).collect();
        holders.extend(ledger.starting.keys());
        holders.len() < slots
    }

    fn note_sign(&self, ledger: &mut Ledger, profile: &str, sign: Sign) {
        let fingerprint = facts::fingerprint(&self.0.context(), profile);
        match sign {
            Sign::Works => drop(ledger.memory.forgive_profile(profile)),
            Sign::Died(session) => {
                if ledger.memory.session_died(profile, &fingerprint, &session)
                    && ledger.memory.holds_profile(profile, &fingerprint)
                {
                    tracing::error!(
                        module = "dispatch",
                        event = "profile_held",
                        profile,
                        "profile {profile} is held, because three of its sessions died right after launch"
                    );
                }
            }
        }
        let _ = ledger.save(&self.0.context());
    }
}

fn decide_one(
    ledger: &mut Ledger,
    mut wish: Wish,
    context: &Context,
    tree: &Tree,
    facts: &Facts,
) -> Result<NewRun, Skip> {
    let (task_id, board) = (wish.task_id(), tree.board().clone());
    ledger.observe(context, &board);
    ledger.standing.remove(&task_id);
    let judged = wish.judge(ledger, context, &board, facts);
    let is_queued = board.runs.get(&task_id).is_none_or(|run| run.is_complete());
    match &judged {
        Ok(plan) if wish.force => {
            ledger.memory.forgive_task(&task_id);
            ledger.memory.forgive_profile(&plan.profile);
        }
        Err(skip) if is_queued && ledger.skip(&task_id, skip) => {
            log_verdicts(&[(task_id.clone(), skip.clone())]);
        }
        _ => {}
    }
    ledger.save(context).map_err(Skip::ineligible)?;
    Ok(ledger.reserve(
        (task_id, wish.listing.tasks.remove(0), judged?),
        context,
        &board,
    ))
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
