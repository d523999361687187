//! One-for-one restart with capped backoff.
//!
//! ractor restarts nothing, and by default any child's exit stops its parent. Here a child that
//! ends in any way, unless it was retired, is started again from its saved state.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::{Duration, Instant};

use crew_control::ActorHealth;
use jiff::Timestamp;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::{oneshot, watch};

use crate::handle::{Handle, Presence};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A child that has lived this long starts its backoff afresh.
const STABLE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Supervision(ActorRef<Message>);

impl Supervision {
    /// `on_change` is called whenever a child fails or restarts.
    pub async fn start(on_change: impl Fn() + Send + Sync + 'static) -> Result<Self, SpawnErr> {
        let supervisor = Supervisor(Box::new(on_change));
        Ok(Self(Actor::spawn(None, supervisor, ()).await?.0))
    }

    /// Keeps an instance of `actor` running. `module` is the log module of its failures.
    pub fn supervise<A>(&self, name: String, module: &'static str, actor: A) -> Handle<A::Msg>
    where
        A: Actor<Arguments = ()> + Clone,
    {
        let (presence, watched) = watch::channel(Presence::Restarting);
        let child = Child {
            recipe: Box::new(Typed { actor, presence }),
            module,
            cell: None,
            started: Instant::now(),
            streak: 0,
            health: ActorHealth {
                name: name.clone(),
                ..ActorHealth::default()
            },
        };
        let _ = self.0.cast(Message::Adopt(Box::new(child)));
        Handle::new(name, watched)
    }

    /// Lets the child finish its mailbox, and does not restart it.
    pub fn retire(&self, name: &str) {
        let _ = self.0.cast(Message::Retire(name.to_owned()));
    }

    pub async fn health(&self) -> Vec<ActorHealth> {
        let (reply, health) = oneshot::channel();
        let _ = self.0.cast(Message::Health(reply));
        health.await.unwrap_or_default()
    }
}

type Spawning<'a> = Pin<Box<dyn Future<Output = Result<ActorCell, SpawnErr>> + Send + 'a>>;

/// Hides a child's message type from the supervisor.
trait Recipe: Send + Sync {
    fn spawn(&self, supervisor: ActorCell) -> Spawning<'_>;
    fn mark_down(&self);
}

struct Typed<A: Actor> {
    actor: A,
    presence: watch::Sender<Presence<A::Msg>>,
}

impl<A: Actor<Arguments = ()> + Clone> Recipe for Typed<A> {
    fn spawn(&self, supervisor: ActorCell) -> Spawning<'_> {
        Box::pin(async move {
            // Unnamed, because ractor frees a name before its owner has finished stopping.
            let (actor, _) = Actor::spawn_linked(None, self.actor.clone(), (), supervisor).await?;
            self.presence.send_replace(Presence::Live(actor.clone()));
            Ok(actor.get_cell())
        })
    }

    fn mark_down(&self) {
        self.presence.send_replace(Presence::Restarting);
    }
}

struct Child {
    recipe: Box<dyn Recipe>,
    module: &'static str,
    cell: Option<ActorCell>,
    started: Instant,
    streak: u32,
    health: ActorHealth,
}

enum Message {
    Adopt(Box<Child>),
    Restart(String),
    Retire(String),
    Health(oneshot::Sender<Vec<ActorHealth>>),
}

struct Supervisor(Box<dyn Fn() + Send + Sync>);

impl Actor for Supervisor {
    type Msg = Message;
    type State = HashMap<String, Child>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(HashMap::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        children: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Adopt(mut child) => {
                child.spawn(&myself).await;
                children.insert(child.health.name.clone(), *child);
            }
            Message::Restart(name) => {
                if let Some(child) = children.get_mut(&name).filter(|child| child.cell.is_none())
                    && child.spawn(&myself).await
                {
                    tracing::info!(
                        module = child.module,
                        event = "actor_restarted",
                        actor = name,
                        count = child.health.failures,
                        "restarted the {name} actor"
                    );
                    (self.0)();
                }
            }
            Message::Retire(name) => {
                if let Some(cell) = children.remove(&name).and_then(|child| child.cell) {
                    let _ = cell.drain();
                }
            }
            Message::Health(reply) => {
                let mut health: Vec<_> = children.values().map(|it| it.health.clone()).collect();
                health.sort_by(|left, right| left.name.cmp(&right.name));
                let _ = reply.send(health);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        children: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (id, cause): (ActorId, String) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell.get_id(), error.to_string()),
            SupervisionEvent::ActorTerminated(cell, _, reason) => {
                (cell.get_id(), reason.unwrap_or_else(|| "it stopped".into()))
            }
            _ => return Ok(()),
        };
        let is_it = |child: &&mut Child| child.cell.as_ref().is_some_and(|it| it.get_id() == id);
        if let Some(child) = children.values_mut().find(is_it) {
            child.fail(cause, &myself);
            (self.0)();
        }
        Ok(())
    }
}

impl Child {
    /// A failure in `pre_start` sends no supervision event, so it is counted here.
    async fn spawn(&mut self, supervisor: &ActorRef<Message>) -> bool {
        self.started = Instant::now();
        match self.recipe.spawn(supervisor.get_cell()).await {
            Ok(cell) => (self.cell, self.health.restarting) = (Some(cell), false),
            Err(error) => self.fail(error.to_string(), supervisor),
        }
        self.cell.is_some()
    }

    fn fail(&mut self, cause: String, supervisor: &ActorRef<Message>) {
        self.recipe.mark_down();
        self.cell = None;
        if self.started.elapsed() > STABLE_AFTER {
            self.streak = 0;
        }
        let delay = backoff(FIRST_DELAY, self.streak, LONGEST_DELAY);
        self.streak += 1;
        self.health.failures += 1;
        self.health.restarting = true;
        self.health.last_failed_at = Some(Timestamp::now());
        let name = self.health.name.clone();
        tracing::error!(
            module = self.module,
            event = "actor_failed",
            actor = name,
            cause,
            count = self.health.failures,
            delayMilliseconds = delay.as_millis() as u64,
            "the {name} actor failed and restarts in {delay:?}: {cause}"
        );
        self.health.last_cause = Some(cause);
        supervisor.send_after(delay, move || Message::Restart(name));
    }
}

pub(crate) fn backoff(first: Duration, doublings: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << doublings.min(20)).min(longest)
}
