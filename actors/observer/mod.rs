//! The watcher's observer. It looks at each running run, and has the run's own actor carry out what
//! [`crew_observation::next_step`] says. With no run running, it has no timer.

mod awake;
mod look;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crew_observation::look_interval;
use crew_run::{RunRecord, Slug, State};

use self::awake::Awake;
use self::look::Observed;
use crate::notifier;
use crate::presenter::Presenters;
use crate::published::Published;
use crate::run::message::Runs;
use crate::supervision::{Actor, Handle, Myself, Timer};

/// A longer gap between two looks is time in which the machine slept or crew was suspended.
const SLACK: Duration = Duration::from_millis(500);

pub(crate) enum Message {
    /// A record or the config has changed.
    Changed,
    /// From the dispatcher: whether a task waits only for a backoff or a limit that ends tonight.
    WorkWaits(bool),
    Tick,
    Looked(Slug, Box<Observed>),
}

/// The actors that a look uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub runs: Runs,
    pub presenters: Presenters,
    pub notifier: Handle<notifier::Message>,
    pub published: Published,
}

pub(crate) struct Observer {
    myself: Myself<Message>,
    peers: Peers,
    /// `None` while a look at that run is under way, so that a slow one holds up no other.
    observed: HashMap<Slug, Option<Box<Observed>>>,
    /// With the time at which it was set, and for how long.
    next_look: Option<(Timer, Instant, Duration)>,
    /// The observer's clock, which stands still while the machine sleeps.
    time_awake: Duration,
    awake: Awake,
    work_waits: bool,
}

impl Actor for Observer {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        if self.myself.life.supervision.draining.is_cancelled() {
            return;
        }
        match message {
            Message::Changed => {}
            Message::WorkWaits(waits) => self.work_waits = waits,
            Message::Tick => self.look_at_runs(),
            Message::Looked(slug, observed) => drop(self.observed.insert(slug, Some(observed))),
        }
        let (context, board) = (self.peers.published.context(), self.peers.published.board());
        let limits = context.limits();
        let is_working = self.work_waits || board.records().any(RunRecord::holds_slot);
        (self.awake).keep(is_working, limits.nudge_after, &context.environment);

        let interval = look_interval(&limits);
        self.next_look.take_if(|(.., set_for)| *set_for != interval);
        if self.next_look.is_none() && (board.records().any(is_running) || self.awake.is_held()) {
            let timer = self.myself.after(interval, Message::Tick);
            self.next_look = Some((timer, Instant::now(), interval));
        }
    }
}

impl Observer {
    pub fn new(myself: Myself<Message>, peers: Peers) -> Self {
        let (observer, mut published) = (myself.clone(), peers.published.clone());
        myself.follow(async move {
            observer.tell(Message::Changed);
            while published.changed().await {
                observer.tell(Message::Changed);
            }
        });
        Self {
            myself,
            peers,
            observed: HashMap::new(),
            next_look: None,
            time_awake: Duration::ZERO,
            awake: Awake::default(),
            work_waits: false,
        }
    }

    fn look_at_runs(&mut self) {
        crew_durable::fault_point("actor.observer");
        if let Some((_, set_at, interval)) = self.next_look.take() {
            self.time_awake += set_at.elapsed().min(interval + SLACK);
        }
        let board = self.peers.published.board();
        let is_wanted = |slug: &Slug| board.run(slug).is_some_and(|run| is_running(run));
        (self.observed).retain(|slug, observed| observed.is_none() || is_wanted(slug));
        for record in board.runs.values().filter(|run| is_running(run)) {
            let known = self.observed.insert(record.slug.clone(), None);
            if let Some(observed) = known.unwrap_or_else(|| Some(Box::default())) {
                self.look_at(record.clone(), observed);
            }
        }
    }

    fn look_at(&self, record: Arc<RunRecord>, mut observed: Box<Observed>) {
        let (myself, peers, now) = (self.myself.clone(), self.peers.clone(), self.time_awake);
        self.myself.spawn(async move {
            observed.look(&peers, &record, now).await;
            myself.tell(Message::Looked(record.slug.clone(), observed));
        });
    }
}

fn is_running(record: &RunRecord) -> bool {
    record.state() == State::Running && !record.is_decided()
}
