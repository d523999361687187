//! How actors are reached across restarts, and how they get slow work off their handlers.

use std::time::Duration;

use ractor::{ActorCell, ActorRef, MessagingErr};
use tokio::sync::{oneshot, watch};

/// Longer than the supervisor's longest backoff.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

pub type Reply<T> = oneshot::Sender<T>;

pub(crate) enum Presence<M> {
    Live(ActorRef<M>),
    Restarting,
}

/// Names an actor rather than one instance of it.
pub struct Handle<M> {
    name: String,
    presence: watch::Receiver<Presence<M>>,
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self::new(self.name.clone(), self.presence.clone())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("crew's {0} actor failed and is restarting; nothing saved is lost, so try again")]
pub struct Unavailable(pub String);

impl<M> Handle<M> {
    pub(crate) fn new(name: String, presence: watch::Receiver<Presence<M>>) -> Self {
        Self { name, presence }
    }
}

impl<M: ractor::Message> Handle<M> {
    /// Waits out a restart. The reply needs no deadline of its own: every piece of work behind it
    /// has one, and an actor that fails drops the reply.
    pub async fn call<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T, Unavailable> {
        let unavailable = || Unavailable(self.name.clone());
        let (reply, replied) = oneshot::channel();
        let sent = tokio::time::timeout(RESTART_PATIENCE, self.send(message(reply))).await;
        sent.ok().flatten().ok_or_else(unavailable)?;
        replied.await.map_err(|_| unavailable())
    }

    async fn send(&self, mut message: M) -> Option<()> {
        let mut presence = self.presence.clone();
        loop {
            if let Presence::Live(actor) = &*presence.borrow_and_update() {
                match actor.cast(message) {
                    Ok(()) => return Some(()),
                    Err(MessagingErr::SendErr(returned)) => message = returned,
                    Err(_) => return None,
                }
            }
            presence.changed().await.ok()?;
        }
    }

    /// For nudges, which may be dropped: an actor that restarts looks around by itself.
    pub fn nudge(&self, message: M) {
        if let Presence::Live(actor) = &*self.presence.borrow() {
            let _ = actor.cast(message);
        }
    }
}

/// Runs blocking work on another thread. Its panic becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// Runs an actor's slow work beside it. A panic in the work fails the actor.
pub fn on_behalf_of(actor: ActorCell, work: impl Future<Output = ()> + Send + 'static) {
    let work = tokio::spawn(work);
    tokio::spawn(async move {
        if let Err(error) = work.await
            && error.is_panic()
        {
            actor.stop(Some(error.to_string()));
        }
    });
}

/// Runs the futures side by side, and returns their results in order.
pub(crate) async fn all<T: Send + 'static>(
    futures: impl IntoIterator<Item: Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let tasks: Vec<_> = futures.into_iter().map(tokio::spawn).collect();
    let mut results = Vec::with_capacity(tasks.len());
    for task in tasks {
        match task.await {
            Ok(result) => results.push(result),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }
    results
}
