//! How an actor is reached from outside: through its supervisor, so a restart is only a delay.

use std::marker::PhantomData;

use ractor::{ActorRef, SpawnErr};

use super::actor::{Actor, AnyMessage, Make, Myself, Reply};
use super::shared::Supervision;
use super::supervisor::{Key, Naming, Order, Supervisor};

/// All actors of one kind, such as the runs. Each starts when its first message comes.
pub(crate) struct Family<K, M> {
    supervisor: ActorRef<Order<K>>,
    supervision: Supervision,
    naming: Naming<K>,
    messages: PhantomData<fn(M)>,
}

/// Names an actor rather than one life of it.
pub(crate) struct Handle<M, K = ()> {
    pub family: Family<K, M>,
    key: K,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("crew's {0} actor failed and is restarting; nothing saved is lost, so try again")]
pub(crate) struct Unavailable(String);

impl<K: Key, M: Send + 'static> Family<K, M> {
    /// `module` is the log module of its failures. [`Self::define`] comes apart from this, because
    /// actors that hold each other's handles need those first.
    pub async fn new(
        supervision: &Supervision,
        module: &'static str,
        naming: Naming<K>,
    ) -> Result<Self, SpawnErr> {
        let supervisor = Supervisor::new(supervision.clone(), module, naming);
        Ok(Self {
            supervisor: ractor::Actor::spawn(None, supervisor, ()).await?.0,
            supervision: supervision.clone(),
            naming,
            messages: PhantomData,
        })
    }

    /// `make` is called for each life of each actor.
    pub fn define<A>(&self, make: impl FnOnce(K, Myself<M>) -> A + Clone + Send + 'static)
    where
        A: Actor<Message = M>,
    {
        let recipe = move |key| -> Make {
            let make = make.clone();
            Box::new(move |living| Box::new(make(key, Myself::of(living))))
        };
        let _ = self.supervisor.cast(Order::Define(Box::new(recipe)));
    }

    pub fn get(&self, key: K) -> Handle<M, K> {
        let family = self.clone();
        Handle { family, key }
    }

    /// Ends the actors that are not wanted and have no work, so that a long watch stays small.
    pub fn retain(&self, is_wanted: impl Fn(&K) -> bool + Send + 'static) {
        let _ = self.supervisor.cast(Order::Retain(Box::new(is_wanted)));
    }
}

impl<K: Key, M: Send + 'static> Handle<M, K> {
    fn order(&self, message: Option<M>) {
        let message = message.map(|it| Box::new(it) as AnyMessage);
        let work = self.family.supervision.work.token();
        let _ = (self.family.supervisor).cast(Order::Deliver(self.key.clone(), message, work));
    }

    /// For an actor that has work of its own, and waits for no message.
    pub fn start(&self) {
        self.order(None);
    }

    pub fn tell(&self, message: M) {
        self.order(Some(message));
    }

    /// The reply needs no deadline: all work behind it has one, and an actor that fails drops it.
    pub async fn call<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T, Unavailable> {
        let (reply, replied) = Reply::channel();
        self.tell(message(reply));
        replied
            .await
            .map_err(|_| Unavailable((self.family.naming)(&self.key)))
    }

    /// Asks again if the actor fails, for a message that is safe to repeat.
    pub async fn insist<T>(&self, message: impl Fn(Reply<T>) -> M) -> Result<T, Unavailable> {
        match self.call(&message).await {
            Err(_) => self.call(&message).await,
            answer => answer,
        }
    }
}

impl<K, M> Clone for Family<K, M> {
    fn clone(&self) -> Self {
        Self {
            supervisor: self.supervisor.clone(),
            supervision: self.supervision.clone(),
            naming: self.naming,
            messages: PhantomData,
        }
    }
}

impl<K: Clone, M> Clone for Handle<M, K> {
    fn clone(&self) -> Self {
        let (family, key) = (self.family.clone(), self.key.clone());
        Self { family, key }
    }
}
