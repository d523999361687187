//! The actor that owns one source's processes, and its throttle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crew_acquisition::{Failure, Listing, Source};
use crew_durable::fault_point;
use crew_process::Cancellation;
use crew_protocol::{Event, Task, UpdateRequest, UpdateResult};
use crew_run::{TaskId, WritebackPort};
use jiff::Timestamp;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::Context;
use crate::handle::{Reply, blocking};
use crate::tree::{Tree, lock};

const CALLS_AT_ONCE: usize = 8;
/// Bounds the work that must fit in one call's timeout.
const UPDATES_A_CALL: usize = 50;
/// A source cannot silence itself for longer with one reply.
const LONGEST_THROTTLE: Duration = Duration::from_secs(24 * 60 * 60);

type Outcome<T> = Reply<Result<T, Failure>>;

pub(crate) enum Message {
    List(Source, Vec<String>, Outcome<Listing>),
    Get(Source, String, Outcome<Option<Task>>),
    Update(Source, Box<Update>),
    /// From a call that has ended. The reply waits until the failure has been noted.
    Failed(Failure, Reply<()>),
}

pub(crate) struct Update {
    /// Under another config, a source of the same name is another backlog.
    context: Arc<Context>,
    request: UpdateRequest,
    reply: Outcome<UpdateResult>,
}

/// Saved, so that the next process honours it too.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Throttle {
    since: Timestamp,
    until: Timestamp,
    message: String,
}

impl Throttle {
    pub fn load(context: &Context, source: &str) -> Option<Self> {
        crew_durable::read_json(&context.paths.source_state_file(source)).ok()?
    }

    /// A throttle that begins in the future means that the clock was set back.
    pub fn failure(&self) -> Option<Failure> {
        let now = Timestamp::now();
        (self.since..self.until).contains(&now).then(|| Failure {
            message: format!("{} (no calls until {:.0})", self.message, self.until),
            retry_after: Some(now.duration_until(self.until).unsigned_abs()),
            crashed: false,
        })
    }
}

#[derive(Clone)]
pub(crate) struct SourceActor {
    tree: Arc<Tree>,
    name: String,
    calls: Arc<Semaphore>,
    /// For a source with `updateMany`: the updates that wait, and the turn that they wait for.
    waiting: Arc<Mutex<Vec<Update>>>,
    updating: Arc<tokio::sync::Mutex<()>>,
}

impl SourceActor {
    pub fn new(tree: Arc<Tree>, name: &str) -> Self {
        Self {
            tree,
            name: name.to_owned(),
            calls: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
            waiting: Arc::default(),
            updating: Arc::default(),
        }
    }

    /// A call goes on when the actor fails beside it: cutting a claim short would leave it in doubt.
    fn call<T: Send + 'static>(
        &self,
        myself: &ActorRef<Message>,
        throttle: &Option<Throttle>,
        reply: Outcome<T>,
        call: impl FnOnce(&Cancellation) -> Result<T, Failure> + Send + 'static,
    ) {
        if let Some(failure) = throttle.as_ref().and_then(Throttle::failure) {
            let _ = reply.send(Err(failure));
            return;
        }
        let (actor, myself) = (self.clone(), myself.clone());
        self.tree.spawn(myself.get_cell(), async move {
            let _ = reply.send(actor.carry_out(&myself, call).await);
        });
    }

    /// One call at a time takes all the updates that have come meanwhile, so none waits for a timer.
    fn update_together(&self, myself: &ActorRef<Message>, source: Source, update: Update) {
        let context = update.context.clone();
        lock(&self.waiting).push(update);
        let (actor, myself) = (self.clone(), myself.clone());
        self.tree.spawn(myself.get_cell(), async move {
            let _turn = actor.updating.lock().await;
            let (requests, replies): (Vec<_>, Vec<_>) = lock(&actor.waiting)
                .extract_if(.., |update| Arc::ptr_eq(&update.context, &context))
                .take(UPDATES_A_CALL)
                .map(|update| (update.request, update.reply))
                .unzip();
            if requests.is_empty() {
                return;
            }
            // The call before this one may have been told to wait.
            let throttle = Throttle::load(&context, &actor.name);
            let call = move |_: &_| source.update_many(&requests, &Cancellation::new());
            let results = match throttle.as_ref().and_then(Throttle::failure) {
                Some(failure) => Err(failure),
                None => actor.carry_out(&myself, call).await,
            };
            for (index, reply) in replies.into_iter().enumerate() {
                let result = results.as_ref().map(|results| results[index].clone());
                let _ = reply.send(result.map_err(Failure::clone));
            }
        });
    }

    async fn carry_out<T: Send + 'static>(
        &self,
        myself: &ActorRef<Message>,
        call: impl FnOnce(&Cancellation) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _permit = self.calls.acquire().await;
        let cancellation = self.tree.cancellation.clone();
        let result = blocking(move || call(&cancellation)).await;
        if let Err(failure) = &result {
            let (noted, waited) = tokio::sync::oneshot::channel();
            let _ = myself.cast(Message::Failed(failure.clone(), noted));
            let _ = waited.await;
        }
        result
    }
}

impl Actor for SourceActor {
    type Msg = Message;
    type State = Option<Throttle>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(Throttle::load(&self.tree.context(), &self.name))
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        throttle: &mut Option<Throttle>,
    ) -> Result<(), ActorProcessingErr> {
        fault_point("actor.source");
        match message {
            Message::List(source, lingering, reply) => {
                self.call(&myself, throttle, reply, move |stop| {
                    source.list(&lingering, stop)
                });
            }
            Message::Get(source, id, reply) => {
                self.call(&myself, throttle, reply, move |stop| source.get(&id, stop));
            }
            Message::Update(source, update) if source.updates_many() => {
                self.update_together(&myself, source, *update);
            }
            Message::Update(source, update) => {
                let Update { request, reply, .. } = *update;
                self.call(&myself, throttle, reply, move |_| {
                    // A shutdown waits for these, because they release what it has cancelled.
                    source.update(&request.id, &request.event, &Cancellation::new())
                });
            }
            Message::Failed(failure, _noted) if failure.crashed => {
                return Err(failure.message.into());
            }
            Message::Failed(failure, _noted) => {
                if let Some(delay) = failure.retry_after {
                    let since = Timestamp::now();
                    let new = throttle.insert(Throttle {
                        since,
                        until: since + delay.min(LONGEST_THROTTLE),
                        message: failure.message,
                    });
                    let file = self.tree.context().paths.source_state_file(&self.name);
                    // Unsaved, it still holds for this process.
                    let _ = crew_durable::write_json(&file, new);
                }
            }
        }
        Ok(())
    }
}

/// One source, as a given context configures it.
#[derive(Clone)]
pub(crate) struct SourcePort {
    pub tree: Arc<Tree>,
    pub context: Arc<Context>,
}

impl SourcePort {
    async fn ask<T>(
        &self,
        name: &str,
        message: impl Fn(Source, Outcome<T>) -> Message,
    ) -> Result<T, Failure> {
        let refused = |message| Failure {
            message,
            retry_after: None,
            crashed: false,
        };
        let source = self.context.source(name).map_err(refused)?;
        let actor = self.tree.source(name);
        let ask = || actor.call(|reply| message(source.clone(), reply));
        // A call that was in the mailbox when another call's crash failed the actor is innocent.
        let answer = match ask().await {
            Err(_) => ask().await,
            answer => answer,
        };
        answer.map_err(|unavailable| refused(unavailable.to_string()))?
    }

    pub async fn list(&self, name: &str) -> Result<Listing, Failure> {
        let lingering = self.tree.board().lingering(name);
        self.ask(name, |source, reply| {
            Message::List(source, lingering.clone(), reply)
        })
        .await
    }

    pub async fn get(&self, name: &str, id: &str) -> Result<Option<Task>, Failure> {
        self.ask(name, |source, reply| {
            Message::Get(source, id.to_owned(), reply)
        })
        .await
    }

    pub async fn update(&self, task: &TaskId, event: Event) -> Result<UpdateResult, Failure> {
        let message = |source, reply| {
            let request = UpdateRequest {
                id: task.local_id().to_owned(),
                event: event.clone(),
            };
            let context = self.context.clone();
            Message::Update(
                source,
                Box::new(Update {
                    context,
                    request,
                    reply,
                }),
            )
        };
        self.ask(task.source(), message).await
    }
}

impl WritebackPort for SourcePort {
    async fn send(&self, task: &TaskId, event: Event) -> Result<(), crew_protocol::Failure> {
        // Only a claim can be rejected; any other answer means that the source has heard.
        self.update(task, event)
            .await
            .map(drop)
            .map_err(|failure| crew_protocol::Failure {
                message: failure.message,
                retry_after_milliseconds: failure.retry_after.map(|it| it.as_millis() as u64),
            })
    }
}
