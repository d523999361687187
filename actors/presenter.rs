//! The actor through which the tree talks to one multiplexer.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crew_session::{Presenter, PresenterAddress, PresenterError, ProbedSession};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::handle::{Reply, blocking};
use crate::tree::Tree;

pub(crate) type Outcome<T> = Reply<Result<T, PresenterError>>;

pub(crate) enum Message {
    Open(String, PathBuf, Vec<OsString>, Outcome<()>),
    Probe(Outcome<Vec<ProbedSession>>),
    Close(String, Outcome<()>),
    SetStatus(String, String, Option<String>, Outcome<()>),
    ReadScreen(String, Outcome<String>),
    SendText(String, String, Outcome<()>),
}

#[derive(Clone)]
pub(crate) struct PresenterActor(pub Arc<Tree>, pub PresenterAddress);

impl Actor for PresenterActor {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        crew_durable::fault_point("actor.presenter");
        let presenter = crew_session::connect(&self.1, &self.0.context().environment);
        let work = blocking(move || carry_out(&*presenter, message));
        self.0.spawn(myself.get_cell(), work);
        Ok(())
    }
}

fn carry_out(presenter: &dyn Presenter, message: Message) {
    match message {
        Message::Open(name, directory, command, reply) => {
            drop(reply.send(presenter.open(&name, &directory, &command)));
        }
        Message::Probe(reply) => drop(reply.send(presenter.probe())),
        Message::Close(name, reply) => drop(reply.send(presenter.close(&name))),
        Message::SetStatus(name, state, note, reply) => {
            drop(reply.send(presenter.set_status(&name, &state, note.as_deref())));
        }
        Message::ReadScreen(name, reply) => drop(reply.send(presenter.read_screen(&name))),
        Message::SendText(name, text, reply) => drop(reply.send(presenter.send_text(&name, &text))),
    }
}
