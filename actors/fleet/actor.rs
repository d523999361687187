//! The actor that owns the connection to the fleet's database, and renews this machine's leases.
//!
//! It sends one statement at a time, and reads the board anew for each message. A run saves its
//! record before it asks for its lease, so no renewal can release a lease that is being taken.

use std::sync::Arc;
use std::time::Duration;

use crew_context::fleet::{LeaseNews, Membership};
use crew_context::{Board, Context};
use crew_dispatch::Event;
use crew_run::Change;
use crew_status::{Findings, Inspector};
use tokio::sync::oneshot;

use super::message::{Look, Message, Question};
use crate::dispatcher::message::Dispatcher;
use crate::published::Published;
use crate::run::message::{JobRequest, Runs};
use crate::supervision::{Actor, Myself, Timer, blocking_with};

/// Changes come in bursts, and one renewal covers them all.
const DELAY_AFTER_CHANGE: Duration = Duration::from_millis(250);
/// A slow git must not make this machine silent, so a longer look serves a later renewal.
const PATIENCE_WITH_A_LOOK: Duration = Duration::from_millis(500);

/// The actors that it tells, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub dispatcher: Dispatcher,
    pub runs: Runs,
    pub published: Published,
}

pub(crate) struct FleetActor {
    myself: Myself<Message>,
    peers: Peers,
    membership: Membership,
    next_renewal: Option<Timer>,
    is_renewal_coming: bool,
    /// Of the last look that has ended.
    findings: Arc<Findings>,
    slow_look: Option<oneshot::Receiver<Findings>>,
    /// Why a statement has failed since the last good renewal.
    trouble: Option<String>,
}

impl Actor for FleetActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        crew_durable::fault_point("actor.fleet");
        match message {
            Message::RenewalDue => self.prepare_renewal(Duration::ZERO),
            Message::Changed => self.prepare_renewal(DELAY_AFTER_CHANGE),
            Message::Renew(look) => self.renew(look).await,
            Message::Ask(context, question) => self.answer(context, question).await,
        }
    }
}

impl FleetActor {
    pub fn new(myself: Myself<Message>, peers: Peers) -> Self {
        myself.tell(Message::RenewalDue);
        Self {
            myself,
            peers,
            membership: Membership::default(),
            next_renewal: None,
            is_renewal_coming: false,
            findings: Arc::default(),
            slow_look: None,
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

    fn prepare_renewal(&mut self, delay: Duration) {
        if std::mem::replace(&mut self.is_renewal_coming, true) {
            return;
        }
        let (myself, published) = (self.myself.clone(), self.peers.published.clone());
        let slow_look = self.slow_look.take();
        // Unlike a timer, this keeps a temporary host until the fleet has heard.
        self.myself.spawn(async move {
            tokio::time::sleep(delay).await;
            let mut look = slow_look.unwrap_or_else(|| begin_look(&published));
            let ended = tokio::time::timeout(PATIENCE_WITH_A_LOOK, &mut look).await;
            myself.tell(Message::Renew(match ended {
                Ok(findings) => findings.map_or(Look::Panicked, Look::Ended),
                Err(_) => Look::UnderWay(look),
            }));
        });
    }

    async fn renew(&mut self, look: Look) {
        let context = self.peers.published.context();
        self.is_renewal_coming = false;
        if context.is_in_fleet() {
            match look {
                Look::Ended(findings) => {
                    if !findings.cover(&self.peers.published.board()) {
                        self.myself.tell(Message::Changed);
                    }
                    self.findings = Arc::new(findings);
                }
                Look::UnderWay(look) => self.slow_look = Some(look),
                // The renewals go on, and the next one looks again.
                Look::Panicked => {}
            }
            let (shared, findings) = (context.clone(), self.findings.clone());
            let renewed = self.with_membership(context.clone(), move |it, context, board| {
                let summary = Inspector::new(shared).summary(board, &findings);
                let mut news = LeaseNews::new();
                (it.renew(context, board, &summary, &mut news), news)
            });
            let (result, news) = renewed.await;
            self.myself
                .spawn(tell_runs(self.peers.clone(), context.clone(), news));
            self.note_trouble(result.err());
        }
        let supervision = &self.myself.life.supervision;
        if supervision.is_watcher && !supervision.draining.is_cancelled() {
            let period = context.renewal_period();
            self.next_renewal = Some(self.myself.after(period, Message::RenewalDue));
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
                "this machine renews its leases again"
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
        let answered = answered.await;
        if let Some(why) = self.membership.failure() {
            self.note_trouble(Some(why.to_owned()));
        }
        if let Some((result, news, reply)) = answered {
            let told = tell_runs(self.peers.clone(), context, news);
            self.myself.spawn(async move {
                told.await;
                reply.send(result);
            });
        }
    }
}

/// On a thread that the tree does not wait for. Like `crew status`, it may be cut short at any point.
fn begin_look(published: &Published) -> oneshot::Receiver<Findings> {
    let (context, board) = (published.context(), published.board());
    let (reply, findings) = oneshot::channel();
    std::thread::spawn(move || {
        let look = context.is_in_fleet().then(|| {
            crew_durable::fault_point("fleet.look");
            Inspector::new(context).look(&board)
        });
        let _ = reply.send(look.unwrap_or_default());
    });
    findings
}

/// What cannot be saved is found again at the next renewal.
async fn tell_runs(peers: Peers, context: Arc<Context>, news: LeaseNews) {
    for (slug, change) in news {
        let task = (peers.published.board().run(&slug)).map(|it| it.task_id.to_string());
        match &change {
            Change::LeaseLost(run_id, machine) => {
                let loss = crew_run::describe_lease_loss(machine);
                tracing::warn!(module = "run", event = "lease_lost", taskId = task, runId = %run_id, "{loss}");
            }
            Change::LeaseUnconfirmed(run_id, why) => tracing::warn!(
                module = "run", event = "lease_unconfirmed", taskId = task, runId = %run_id,
                "it waits until its lease is confirmed: {why}"
            ),
            _ => {}
        }
        let _ = (peers.runs)
            .tend(&slug, JobRequest::Save(Box::new(change)), &context)
            .await;
    }
}
