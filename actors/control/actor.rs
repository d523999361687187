//! The actor that owns the control socket's connections.

use std::sync::Arc;
use std::time::Duration;

use crew_control::{Answer, Envelope, Frame, Request};
use crew_process::Cancellation;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use super::router::Router;
use crate::supervision::{Actor, Myself};

/// Mailboxes are unbounded, so the number of clients is not.
const CLIENTS_AT_ONCE: usize = 512;
const REQUEST_LIMIT: u64 = 16 << 20;
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// Changes within this time reach a subscriber as one.
const QUIET_TIME: Duration = Duration::from_millis(50);

pub(crate) enum Message {
    Accepted(UnixStream),
    /// A temporary host is started with the connection of its first client.
    Inherited(UnixStream),
    Disconnected,
}

pub(crate) struct Control {
    myself: Myself<Message>,
    router: Router,
    listener: Arc<UnixListener>,
    clients: usize,
    is_accepting: bool,
}

impl Actor for Control {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        self.is_accepting &= !matches!(message, Message::Accepted(_));
        match message {
            Message::Accepted(stream) | Message::Inherited(stream) => {
                crew_durable::fault_point("actor.control");
                self.clients += 1;
                self.myself
                    .spawn(serve(self.myself.clone(), self.router.clone(), stream));
            }
            Message::Disconnected => self.clients -= 1,
        }
        self.accept();
    }
}

impl Control {
    pub fn new(myself: Myself<Message>, router: Router, listener: Arc<UnixListener>) -> Self {
        let mut control = Self {
            myself,
            router,
            listener,
            clients: 0,
            is_accepting: false,
        };
        control.accept();
        control
    }

    fn accept(&mut self) {
        if self.is_accepting || self.clients >= CLIENTS_AT_ONCE {
            return;
        }
        self.is_accepting = true;
        let (myself, listener) = (self.myself.clone(), self.listener.clone());
        self.myself.follow(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => return myself.tell(Message::Accepted(stream)),
                    // Out of descriptors, most likely; a client that leaves frees one.
                    Err(_) => tokio::time::sleep(QUIET_TIME).await,
                }
            }
        });
    }
}

/// The work goes on if the client leaves, so closing a terminal never interrupts a write.
async fn serve(myself: Myself<Message>, router: Router, mut stream: UnixStream) {
    let mut line = Vec::new();
    let mut reader = BufReader::new(&mut stream).take(REQUEST_LIMIT);
    let read = tokio::time::timeout(REQUEST_PATIENCE, reader.read_until(b'\n', &mut line)).await;
    let supervision = &myself.life.supervision;
    let answer = match serde_json::from_slice::<Envelope>(&line) {
        _ if !matches!(read, Ok(Ok(1..))) => return myself.tell(Message::Disconnected),
        Ok(Envelope {
            request: Request::Subscribe,
            ..
        }) if supervision.is_watcher => {
            let changes = supervision.changes.subscribe();
            return drop(myself.follow(announce_changes(myself.clone(), changes, stream)));
        }
        Ok(envelope) => {
            send(&mut stream, &Frame::Accepted).await;
            let caller_left = Cancellation::new();
            // A client sends nothing after its request, so a read ends only when it leaves.
            let watch = async {
                let _ = stream.read_u8().await;
                caller_left.cancel();
                std::future::pending().await
            };
            tokio::select! {
                answer = router.serve(envelope, &caller_left) => answer,
                never = watch => never,
            }
        }
        Err(error) => Answer::failure(format!(
            "the running crew {} cannot read this request ({error}); if it is older than this command, restart it",
            crew_control::VERSION
        )),
    };
    send(&mut stream, &Frame::Answer(answer)).await;
    myself.tell(Message::Disconnected);
}

async fn announce_changes(
    myself: Myself<Message>,
    mut changes: watch::Receiver<()>,
    mut stream: UnixStream,
) {
    while send(&mut stream, &Frame::Changed).await {
        tokio::select! {
            _ = changes.changed() => tokio::time::sleep(QUIET_TIME).await,
            _ = stream.read_u8() => break,
        }
        changes.mark_unchanged();
    }
    myself.tell(Message::Disconnected);
}

async fn send(stream: &mut UnixStream, frame: &Frame) -> bool {
    let Ok(line) = crew_control::encode(frame) else {
        return false;
    };
    let written = tokio::time::timeout(REQUEST_PATIENCE, stream.write_all(&line)).await;
    matches!(written, Ok(Ok(())))
}
