//! The actor that owns the connection to the fleet's database, and renews this machine's leases.
//!
//! It sends one statement at a time, and reads the board anew for each message. A run saves its
//! record before it asks for its lease, so no renewal can release a lease that is being taken.

use std::sync::Arc;
use std::time::Duration;

use crew_context::fleet::{LeaseNews, Membership};
use crew_context::{Board, Context};
use crew_dispatch::Event;
use crew_fleet::Summary;
use crew_run::{Change, RunRecord};
use crew_status::Inspector;

use super::message::{Message, Question};
use crate::dispatcher::message::Dispatcher;
use crate::presenter::Presenters;
use crate::published::Published;
use crate::run::message::{JobRequest, Runs};
use crate::supervision::{Actor, Myself, Timer, blocking, blocking_with};

/// Changes come in bursts, and one renewal covers them all.
const DELAY_AFTER_CHANGE: Duration = Duration::from_millis(250);

/// The actors that it uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub dispatcher: Dispatcher,
    pub runs: Runs,
    pub presenters: Presenters,
    pub published: Published,
}

pub(crate) struct FleetActor {
    myself: Myself<Message>,
    peers: Peers,
    membership: Membership,
    next_renewal: Option<Timer>,
    is_renewal_coming: bool,
    look: Option<Look>,
    /// Why the last renewal failed.
    trouble: Option<String>,
}

/// A look at the runs' repos and sessions, for the machine's summary. One runs at a time.
#[derive(Default)]
struct Look {
    /// For the renewal that waits for it.
    deadline: Option<Timer>,
    /// Another renewal has come due since it began.
    is_outdated: bool,
}

impl Actor for FleetActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        crew_durable::fault_point("actor.fleet");
        match message {
            Message::Renew => self.begin_renewal(),
            Message::Looked(summary) => {
                if self.look.take().is_some_and(|it| it.is_outdated) {
                    self.myself.tell(Message::Renew);
                }
                self.renew(summary).await
            }
            Message::LookOverdue => {
                if (self.look.as_mut()).is_some_and(|it| it.deadline.take().is_some()) {
                    self.renew(recorded_summary(&self.peers).await).await
                }
            }
            Message::Changed if self.is_renewal_coming => {}
            Message::Changed => {
                self.is_renewal_coming = true;
                let myself = self.myself.clone();
                // Unlike a timer, this keeps a temporary host until the fleet has heard.
                self.myself.spawn(async move {
                    tokio::time::sleep(DELAY_AFTER_CHANGE).await;
                    myself.tell(Message::Renew);
                });
            }
            Message::Ask(context, question) => self.answer(context, question).await,
        }
    }
}

impl FleetActor {
    pub fn new(myself: Myself<Message>, peers: Peers) -> Self {
        myself.tell(Message::Renew);
        Self {
            myself,
            peers,
            membership: Membership::default(),
            next_renewal: None,
            is_renewal_coming: false,
            look: None,
            trouble: None,
        }
    }

    /// Off the runtime's thread, since each statement blocks.
    async fn with_membership<T: Send + 'static>(
        &mut self,
        context: Arc<Context>,
        work: impl FnOnce(&mut Membership, &Context, &Board) -> T + Send + 'static,
    ) -> T {
        let board = self.peers.published.board();
        blocking_with(&mut self.membership, move |it| work(it, &context, &board)).await
    }

    fn begin_renewal(&mut self) {
        let context = self.peers.published.context();
        self.is_renewal_coming = false;
        if !context.is_in_fleet() {
            return self.schedule_renewal(&context);
        }
        match &mut self.look {
            Some(look) => look.is_outdated = true,
            None => {
                let (myself, peers) = (self.myself.clone(), self.peers.clone());
                self.myself
                    .spawn(async move { myself.tell(Message::Looked(summary(&peers).await)) });
            }
        }
        let overdue = || (self.myself).after(context.renewal_period() / 2, Message::LookOverdue);
        let look = self.look.get_or_insert_default();
        look.deadline.get_or_insert_with(overdue);
    }

    async fn renew(&mut self, summary: Summary) {
        let context = self.peers.published.context();
        if context.is_in_fleet() {
            let renewed = self.with_membership(context.clone(), move |it, context, board| {
                let mut news = LeaseNews::new();
                (it.renew(context, board, &summary, &mut news), news)
            });
            let (result, news) = renewed.await;
            self.myself
                .spawn(tell_runs(self.peers.runs.clone(), context.clone(), news));
            self.note_trouble(result.err());
        }
        self.schedule_renewal(&context);
    }

    fn schedule_renewal(&mut self, context: &Context) {
        let supervision = &self.myself.life.supervision;
        if supervision.is_watcher && !supervision.draining.is_cancelled() {
            self.next_renewal = Some(self.myself.after(context.renewal_period(), Message::Renew));
        }
    }

    fn note_trouble(&mut self, trouble: Option<String>) {
        match &trouble {
            _ if trouble == self.trouble => return,
            Some(why) => tracing::warn!(
                module = "dispatch",
                event = "fleet_unreachable",
                "nothing new starts, and the agents carry on: {why}"
            ),
            None => tracing::info!(
                module = "dispatch",
                event = "fleet_reached",
                "the fleet's database answers again"
            ),
        }
        // A poll brings the verdicts up to date, and sends the writebacks that have waited.
        if trouble.is_some() != self.trouble.is_some() && self.myself.life.supervision.is_watcher {
            self.peers.dispatcher.tell(Event::Configured.into());
        }
        self.trouble = trouble;
    }

    async fn answer(&mut self, context: Arc<Context>, question: Question) {
        let answered = self.with_membership(context.clone(), move |it, context, board| {
            match question {
                Question::Now(reply) => reply.send(it.with(context, |database, _| database.now())),
                Question::Holders(tasks, reply) => reply
                    .send(it.with(context, |database, member| database.holders(member, &tasks))),
                Question::Holder(task, reply) => {
                    reply.send(it.with(context, |database, member| database.holder(member, &task)))
                }
                Question::Take(task, purpose, revision, reply) => {
                    reply.send(it.with(context, |database, member| {
                        database.take(member, &task, &purpose, revision)
                    }))
                }
                Question::ForgetDisplacedRun(task, run, reply) => {
                    reply.send(it.with(context, |database, _| {
                        database.forget_displaced_run(&task, &run)
                    }))
                }
                Question::Confirm(task, run, reply) => {
                    let mut news = LeaseNews::new();
                    return Some((
                        it.confirm(context, board, (&task, &run), &mut news),
                        news,
                        reply,
                    ));
                }
            }
            None
        });
        if let Some((result, news, reply)) = answered.await {
            let told = tell_runs(self.peers.runs.clone(), context, news);
            self.myself.spawn(async move {
                told.await;
                reply.send(result);
            });
        }
    }
}

async fn summary(peers: &Peers) -> Summary {
    let (context, board) = (peers.published.context(), peers.published.board());
    let sessions = peers.presenters.sessions(&context, &board).await;
    blocking(move || Inspector::new(context).summary(&records(&board), &sessions)).await
}

async fn recorded_summary(peers: &Peers) -> Summary {
    let (context, board) = (peers.published.context(), peers.published.board());
    blocking(move || Inspector::new(context).recorded_summary(&records(&board))).await
}

fn records(board: &Board) -> Vec<RunRecord> {
    board.records().cloned().collect()
}

/// What cannot be saved is found again at the next renewal.
async fn tell_runs(runs: Runs, context: Arc<Context>, news: LeaseNews) {
    for (slug, change) in news {
        if let Change::LeaseLost(run_id, machine) = &change {
            let loss = crew_run::describe_lease_loss(machine);
            tracing::warn!(module = "run", event = "lease_lost", runId = %run_id, "{slug}: {loss}");
        }
        let _ = runs
            .tend(&slug, JobRequest::Save(Box::new(change)), &context)
            .await;
    }
}
