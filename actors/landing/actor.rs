//! The actor that owns one repo's queue: whose turn it is, who waits, and whether upkeep is due.
//!
//! What has landed is in the runs' records and in git, so a restart has nothing to rebuild.

use std::collections::VecDeque;
use std::sync::Arc;

use crew_context::Context;

use super::message::{Message, Turn, Upkeep};
use super::steps::Peers;
use super::{request, upkeep};
use crate::results::Notices;
use crate::supervision::{Actor, Myself, Reply};

pub(crate) struct LandingActor {
    myself: Myself<Message>,
    repo: String,
    peers: Peers,
    is_taken: bool,
    waiting: VecDeque<Reply<Turn>>,
    is_tending: bool,
    /// What was asked for while the repo was busy.
    due: Option<Upkeep>,
}

impl Actor for LandingActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        match message {
            Message::Land(order, reply) => {
                let (peers, stop) = (self.peers.clone(), self.myself.life.cancellation.clone());
                self.myself
                    .spawn(async move { reply.send(request::land(&peers, order, stop).await) });
            }
            Message::AwaitTurn(reply) => self.waiting.push_back(reply),
            Message::TurnEnded => self.is_taken = false,
            Message::Tend(upkeep, _, reply) if self.is_busy() => {
                self.due = self.due.max(Some(upkeep));
                reply.into_iter().for_each(|reply| reply.send(Vec::new()));
            }
            Message::Tend(upkeep, context, reply) => self.tend(upkeep, context, reply),
            Message::Tended => self.is_tending = false,
        }
        if !self.is_taken
            && let Some(next) = self.waiting.pop_front()
        {
            self.give_turn(next);
        }
        if !self.is_busy()
            && let Some(upkeep) = self.due.take()
        {
            self.tend(upkeep, self.peers.published.context(), None);
        }
    }
}

impl LandingActor {
    pub fn new(repo: String, myself: Myself<Message>, peers: Peers) -> Self {
        Self {
            myself,
            repo,
            peers,
            is_taken: false,
            waiting: VecDeque::new(),
            is_tending: false,
            due: None,
        }
    }

    fn is_busy(&self) -> bool {
        self.is_taken || self.is_tending
    }

    fn give_turn(&mut self, to: Reply<Turn>) {
        self.is_taken = true;
        let ((turn, ended), myself) = (Reply::channel(), self.myself.clone());
        to.send(turn);
        self.myself.spawn(async move {
            let _ = ended.await;
            myself.tell(Message::TurnEnded);
        });
    }

    fn tend(&mut self, upkeep: Upkeep, context: Arc<Context>, reply: Option<Reply<Notices>>) {
        self.is_tending = true;
        let (myself, peers, repo) = (self.myself.clone(), self.peers.clone(), self.repo.clone());
        self.myself.spawn(async move {
            let stop = myself.life.cancellation.clone();
            let notices = upkeep::tend(&peers, &context, &repo, upkeep, stop).await;
            myself.tell(Message::Tended);
            if let Some(reply) = reply {
                reply.send(notices);
            }
        });
    }
}
