//! The actor that serves the control socket.

use std::sync::Arc;
use std::time::Duration;

use crew_control::{Answer, Envelope, Frame, Request};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::handle::on_behalf_of;
use crate::router;
use crate::tree::Tree;

/// Mailboxes are unbounded, so the number of clients is not.
const CLIENTS_AT_ONCE: usize = 512;
const REQUEST_LIMIT: u64 = 16 << 20;
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// Changes within this time reach a subscriber as one.
const QUIET_TIME: Duration = Duration::from_millis(50);

pub(crate) struct Client {
    stream: UnixStream,
    /// Keeps a temporary host from leaving.
    presence: TaskTrackerToken,
    _seat: Option<OwnedSemaphorePermit>,
}

impl Client {
    pub fn new(tree: &Tree, stream: UnixStream) -> Self {
        Self {
            stream,
            presence: tree.work.token(),
            _seat: None,
        }
    }
}

pub(crate) enum Message {
    Connected(Client),
}

#[derive(Clone)]
pub(crate) struct Control {
    tree: Arc<Tree>,
    listener: Arc<UnixListener>,
    seats: Arc<Semaphore>,
}

impl Control {
    pub fn new(tree: &Arc<Tree>, listener: UnixListener) -> Self {
        Self {
            tree: tree.clone(),
            listener: Arc::new(listener),
            seats: Arc::new(Semaphore::new(CLIENTS_AT_ONCE)),
        }
    }

    async fn accept(self, myself: ActorRef<Message>) {
        while let Ok(seat) = self.seats.clone().acquire_owned().await {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let client = Client {
                        _seat: Some(seat),
                        ..Client::new(&self.tree, stream)
                    };
                    let _ = myself.cast(Message::Connected(client));
                }
                // Out of descriptors, most likely; a client that leaves frees one.
                Err(_) => tokio::time::sleep(QUIET_TIME).await,
            }
        }
    }
}

impl Actor for Control {
    type Msg = Message;
    type State = AbortOnDropHandle<()>;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(AbortOnDropHandle::new(tokio::spawn(
            self.clone().accept(myself),
        )))
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        Message::Connected(client): Message,
        _: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        crew_durable::fault_point("actor.control");
        on_behalf_of(myself.get_cell(), serve(self.tree.clone(), client));
        Ok(())
    }
}

/// The work goes on if the client leaves, so closing a terminal never interrupts a write.
pub(crate) async fn serve(tree: Arc<Tree>, mut client: Client) {
    let mut line = Vec::new();
    let mut reader = BufReader::new(&mut client.stream).take(REQUEST_LIMIT);
    let read = tokio::time::timeout(REQUEST_PATIENCE, reader.read_until(b'\n', &mut line)).await;
    if !matches!(read, Ok(Ok(1..))) {
        return;
    }
    let answer = match serde_json::from_slice::<Envelope>(&line) {
        Ok(envelope) if tree.is_watcher && matches!(envelope.request, Request::Subscribe) => {
            drop(client.presence);
            return announce_changes(&tree, client.stream).await;
        }
        Ok(envelope) => {
            send(&mut client.stream, &Frame::Accepted).await;
            router::serve(&tree, envelope).await
        }
        Err(error) => Answer::failure(format!(
            "the running crew {} cannot read this request ({error}); if it is older than this command, restart it",
            crew_control::VERSION
        )),
    };
    send(&mut client.stream, &Frame::Answer(answer)).await;
}

async fn announce_changes(tree: &Tree, mut stream: UnixStream) {
    let mut changes = tree.changes.subscribe();
    while send(&mut stream, &Frame::Changed).await {
        tokio::select! {
            _ = changes.changed() => tokio::time::sleep(QUIET_TIME).await,
            _ = stream.read_u8() => return,
        }
        changes.mark_unchanged();
    }
}

async fn send(stream: &mut UnixStream, frame: &Frame) -> bool {
    let Ok(line) = crew_control::encode(frame) else {
        return false;
    };
    matches!(
        tokio::time::timeout(REQUEST_PATIENCE, stream.write_all(&line)).await,
        Ok(Ok(()))
    )
}
