//! One-for-one restart with capped backoff, for the actors of one kind.
//!
//! ractor restarts nothing, and by default any child's exit stops its parent. Here a child that
//! ends in any way, unless it was retired, is started again. Its messages wait meanwhile.

use std::collections::HashMap;
use std::hash::Hash;

use ractor::{ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::actor::{AnyMessage, Life, Living, Make};
use super::health::Health;
use super::shared::Supervision;

/// What tells the actors of one kind apart.
pub(crate) trait Key: Clone + Eq + Hash + Send + Sync + 'static {}
impl<K: Clone + Eq + Hash + Send + Sync + 'static> Key for K {}

/// Gives an actor's name in the log and in status.
pub(crate) type Naming<K> = fn(&K) -> String;
type Recipe<K> = Box<dyn Fn(K) -> Make + Send>;

pub(super) enum Order<K> {
    Define(Recipe<K>),
    /// Without a message, it only starts the child.
    Deliver(K, Option<AnyMessage>, TaskTrackerToken),
    Restart(K, Option<TaskTrackerToken>),
    Retain(Box<dyn Fn(&K) -> bool + Send>),
}

pub(super) struct Supervisor<K> {
    supervision: Supervision,
    module: &'static str,
    naming: Naming<K>,
}

pub(super) struct Children<K> {
    recipe: Option<Recipe<K>>,
    by_key: HashMap<K, Child>,
}

struct Child {
    /// `None` while it waits to restart.
    actor: Option<Living>,
    waiting: Vec<(AnyMessage, TaskTrackerToken)>,
    health: Health,
}

impl<K: Key> ractor::Actor for Supervisor<K> {
    type Msg = Order<K>;
    type State = Children<K>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        let (recipe, by_key) = (None, HashMap::new());
        Ok(Children { recipe, by_key })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        order: Self::Msg,
        children: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match order {
            Order::Define(recipe) => children.recipe = Some(recipe),
            Order::Deliver(key, message, work) => {
                let is_new = !children.by_key.contains_key(&key);
                let child = children
                    .by_key
                    .entry(key.clone())
                    .or_insert_with(|| self.adopt(&key));
                child
                    .waiting
                    .extend(message.map(|message| (message, work.clone())));
                child.deliver();
                if is_new {
                    self.start(&myself, children, key).await;
                }
            }
            Order::Restart(key, _work) => self.start(&myself, children, key).await,
            Order::Retain(is_wanted) => children.by_key.retain(|key, child| {
                let is_idle = |it: &&Living| it.life.work.is_empty() && child.waiting.is_empty();
                let Some(idle) = child
                    .actor
                    .as_ref()
                    .filter(is_idle)
                    .filter(|_| !is_wanted(key))
                else {
                    return true;
                };
                idle.life.end();
                idle.actor.stop(None);
                self.supervision
                    .health
                    .send_modify(|all| drop(all.remove(&child.health.name)));
                false
            }),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        children: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, cause) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell, error.to_string()),
            SupervisionEvent::ActorTerminated(cell, _, reason) => {
                (cell, reason.unwrap_or_else(|| "it stopped".into()))
            }
            _ => return Ok(()),
        };
        for (key, child) in &mut children.by_key {
            if let Some(failed) = child.actor.take_if(|it| it.actor.get_id() == cell.get_id()) {
                self.fail(&myself, key.clone(), child, failed.life, &cause);
            }
        }
        Ok(())
    }
}

impl<K: Key> Supervisor<K> {
    pub fn new(supervision: Supervision, module: &'static str, naming: Naming<K>) -> Self {
        Self {
            supervision,
            module,
            naming,
        }
    }

    fn adopt(&self, key: &K) -> Child {
        // Runs may live on several servers of one presenter.
        let (own, taken) = ((self.naming)(key), self.supervision.health.borrow());
        let mut names = [own.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{own}-{number}")));
        let name = names
            .find(|name| !taken.contains_key(name))
            .unwrap_or_default();
        drop(taken);
        Child {
            actor: None,
            waiting: Vec::new(),
            health: Health::new(&self.supervision, self.module, name),
        }
    }

    async fn start(&self, myself: &ActorRef<Order<K>>, children: &mut Children<K>, key: K) {
        let (Some(recipe), Some(child)) = (&mut children.recipe, children.by_key.get_mut(&key))
        else {
            return;
        };
        let life = Life::begin(&self.supervision, child.health.failures_in_a_row > 0);
        let make = recipe(key.clone());
        match Living::start(life.clone(), make, myself.get_cell()).await {
            Ok(actor) => child.actor = Some(actor),
            // A failure this early sends no supervision event.
            Err(error) => return self.fail(myself, key, child, life, &error.to_string()),
        }
        if life.is_restart {
            child.health.restarted();
        }
        child.deliver();
    }

    fn fail(
        &self,
        myself: &ActorRef<Order<K>>,
        key: K,
        child: &mut Child,
        life: Life,
        cause: &str,
    ) {
        life.end();
        let (myself, delay) = (myself.clone(), child.health.failed(cause));
        // A temporary host stays for the repair, but not for an actor that keeps failing.
        let work = (child.health.failures_in_a_row == 1).then(|| self.supervision.work.token());
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            life.work.wait().await;
            let _ = myself.cast(Order::Restart(key, work));
        });
    }
}

impl Child {
    /// Keeps what an actor that has just failed gives back.
    fn deliver(&mut self) {
        if let Some(actor) = &self.actor {
            let returned = |(message, work)| Some((actor.try_tell(message)?, work));
            self.waiting = self.waiting.drain(..).filter_map(returned).collect();
        }
    }
}
