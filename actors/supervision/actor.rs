//! An actor's side of supervision: its handler, and the tasks that belong to one life of it.
//!
//! Messages and tasks are boxed before they reach ractor and tokio. Otherwise those two would be
//! compiled anew for each actor and each task, which took most of this crate's build time.

use std::any::Any;
use std::marker::PhantomData;
use std::time::Duration;

use crew_process::Cancellation;
use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::{ActorCell, ActorProcessingErr, ActorRef, MessagingErr, SpawnErr};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::shared::Supervision;

/// The way back to whoever asked. Nothing depends on whether they still listen.
pub(crate) struct Reply<T>(oneshot::Sender<T>);

impl<T> Reply<T> {
    pub fn channel() -> (Self, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    pub fn send(self, answer: T) {
        let _ = self.0.send(answer);
    }

    pub fn is_awaited(&self) -> bool {
        !self.0.is_closed()
    }
}

/// Dropping it cancels the message that it would send.
pub(crate) type Timer = AbortOnDropHandle<()>;

/// The value is the actor's whole state. After a failure it is dropped, and made anew.
pub(crate) trait Actor: Send + 'static {
    type Message: Send + 'static;

    fn handle(&mut self, message: Self::Message) -> impl Future<Output = ()> + Send;
}

/// One life of an actor. When it ends, its tasks stop where they wait, as if crew had been killed,
/// and the next life begins only once its blocking work has returned.
#[derive(Clone)]
pub(crate) struct Life {
    pub supervision: Supervision,
    pub is_restart: bool,
    /// Stops this life's processes, at a shutdown or at its end.
    pub cancellation: Cancellation,
    ended: Cancellation,
    pub(super) work: TaskTracker,
}

/// Keeps a temporary host from leaving, and the actor from being retired or restarted.
pub(super) type Busy = [TaskTrackerToken; 2];

tokio::task_local! {
    /// The life to which the current task belongs.
    static OWNER: Life;
}

impl Life {
    pub(super) fn begin(supervision: &Supervision, is_restart: bool) -> Self {
        Self {
            cancellation: supervision.cancellation.child_token(),
            supervision: supervision.clone(),
            is_restart,
            ended: Cancellation::new(),
            work: TaskTracker::new(),
        }
    }

    pub(super) fn end(&self) {
        self.ended.cancel();
        self.cancellation.cancel();
        self.work.close();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    fn busy(&self) -> Busy {
        [self.supervision.work.token(), self.work.token()]
    }
}

/// Only [`Myself`] and a handle make one, each from the message type of its actor.
pub(super) type AnyMessage = Box<dyn Any + Send>;

/// One life of an actor of any kind.
#[derive(Clone)]
pub(super) struct Living {
    pub actor: ActorRef<(AnyMessage, Busy)>,
    pub life: Life,
}

/// Makes an actor's state for one life.
pub(super) type Make = Box<dyn FnOnce(Living) -> Box<dyn AnyActor> + Send>;

impl Living {
    pub async fn start(life: Life, make: Make, supervisor: ActorCell) -> Result<Self, SpawnErr> {
        // Unnamed, because ractor frees a name before its owner has finished stopping.
        let spawned = ractor::Actor::spawn_linked(None, Adaptor, (life.clone(), make), supervisor);
        let (actor, _) = spawned.await?;
        Ok(Self { actor, life })
    }

    /// Gives the message back if this life has ended.
    pub fn try_tell(&self, message: AnyMessage) -> Option<AnyMessage> {
        match self.actor.cast((message, self.life.busy())) {
            Err(MessagingErr::SendErr((message, _))) => Some(message),
            _ => None,
        }
    }

    fn follow(self, work: BoxFuture<'static, ()>, busy: Option<Busy>) -> JoinHandle<()> {
        let work = async move {
            work.await;
            drop(busy);
        };
        let work = AbortOnDropHandle::new(tokio::spawn(OWNER.scope(self.life.clone(), work)));
        tokio::spawn(async move {
            if let Some(Err(panic)) = self.life.ended.run_until_cancelled(work).await {
                // The supervisor logs the cause, and starts another life.
                self.actor.stop(Some(panic.to_string()));
            }
        })
    }
}

/// How an actor, or a task of its, reaches this life of it.
pub(crate) struct Myself<M> {
    actor: ActorRef<(AnyMessage, Busy)>,
    pub life: Life,
    messages: PhantomData<fn(M)>,
}

impl<M> Clone for Myself<M> {
    fn clone(&self) -> Self {
        Self::of(self.living())
    }
}

impl<M> Myself<M> {
    pub(super) fn of(Living { actor, life }: Living) -> Self {
        let messages = PhantomData;
        Self {
            actor,
            life,
            messages,
        }
    }

    fn living(&self) -> Living {
        let (actor, life) = (self.actor.clone(), self.life.clone());
        Living { actor, life }
    }
}

impl<M: Send + 'static> Myself<M> {
    pub fn tell(&self, message: M) {
        self.living().try_tell(Box::new(message));
    }

    /// For the actor's own tasks. If it fails they are about to be stopped, so no error comes back.
    pub async fn call<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> T {
        let (reply, replied) = Reply::channel();
        self.tell(message(reply));
        match replied.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    /// Slow work, for which a temporary host stays. A panic in it fails the actor.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.living().follow(work.boxed(), Some(self.life.busy()));
    }

    /// Like [`Self::spawn`], for waiting that may never end and so keeps nobody.
    pub fn follow(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.living().follow(work.boxed(), None)
    }

    pub fn after(&self, delay: Duration, message: M) -> Timer {
        let myself = self.clone();
        AbortOnDropHandle::new(self.follow(async move {
            tokio::time::sleep(delay).await;
            myself.tell(message);
        }))
    }
}

/// Runs blocking work on another thread. Its panic becomes the caller's.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let result = run_blocking(Box::new(move || Box::new(work()))).await;
    *result.downcast().expect("the work's own result")
}

/// Lends an actor's `state` to blocking work. After a panic the actor is made anew, state and all.
pub(crate) async fn blocking_with<S: Default + Send + 'static, T: Send + 'static>(
    state: &mut S,
    work: impl FnOnce(&mut S) -> T + Send + 'static,
) -> T {
    let mut lent = std::mem::take(state);
    let result;
    (result, *state) = blocking(move || (work(&mut lent), lent)).await;
    result
}

async fn run_blocking(
    work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>,
) -> Box<dyn Any + Send> {
    // It cannot be stopped with its task, so it counts as work of its own.
    let busy = OWNER.try_with(Life::busy);
    match tokio::task::spawn_blocking(move || (work(), busy).0).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

pub(super) trait AnyActor: Send {
    fn handle_any(&mut self, message: AnyMessage) -> BoxFuture<'_, ()>;
}

impl<A: Actor> AnyActor for A {
    fn handle_any(&mut self, message: AnyMessage) -> BoxFuture<'_, ()> {
        let message = message.downcast().expect("a message of this actor's type");
        self.handle(*message).boxed()
    }
}

/// Runs an [`Actor`] under ractor.
struct Adaptor;

impl ractor::Actor for Adaptor {
    type Msg = (AnyMessage, Busy);
    type State = Box<dyn AnyActor>;
    type Arguments = (Life, Make);

    async fn pre_start(
        &self,
        actor: ActorRef<Self::Msg>,
        (life, make): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(make(Living { actor, life }))
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        (message, _busy): Self::Msg,
        actor: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        actor.handle_any(message).await;
        Ok(())
    }
}
