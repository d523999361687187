//! The actor that owns one source's or forge's calls: those that wait, those under way, and its throttle.
//!
//! A bundle's crash counts as this actor's failure, and new calls wait out the backoff. The actor
//! keeps its state, so that the calls beside the one that crashed go on.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use crew_acquisition::{Failure, Forge, Listing, Source};
use crew_context::{Context, Throttle};
use crew_process::Cancellation;
use crew_protocol::{
    Brief, Event, GetRequest, InspectRequest, Inspection, MergeRequest, MergeResult, OpenRequest,
    Opened, Task, UpdateRequest, UpdateResult,
};
use crew_run::TaskId;

use crate::supervision::{Actor, Family, Health, Myself, Reply, Timer, blocking};

const CALLS_AT_ONCE: usize = 8;
/// Bounds the work that must fit in one call's timeout.
const UPDATES_A_CALL: usize = 50;

type SourceReply<T> = Reply<Result<T, Failure>>;

pub(crate) enum Message {
    LoadThrottle,
    BackoffEnded,
    Call(Box<Call>),
    /// Replies with what a call would get, if the source is throttled.
    Throttled(Reply<Option<Failure>>),
    /// With the tasks that it updated. Its caller hears only once the failure has been noted.
    CallEnded(Vec<String>, Option<Failure>, Reply<()>),
}

pub(crate) struct Call {
    /// Under another config, a source of the same name is another backlog.
    context: Arc<Context>,
    source: Source,
    request: Request,
}

enum Request {
    List(Vec<String>, SourceReply<Listing>),
    Get(GetRequest, SourceReply<Option<Task>>),
    /// With where its files go.
    Brief(String, PathBuf, SourceReply<Brief>),
    Update(UpdateRequest, SourceReply<UpdateResult>),
    Inspect(Forge, InspectRequest, SourceReply<Option<Inspection>>),
    Open(Forge, OpenRequest, SourceReply<Opened>),
    Merge(Forge, MergeRequest, SourceReply<MergeResult>),
}

pub(crate) struct SourceActor {
    myself: Myself<Message>,
    name: String,
    /// Only to find the state directory.
    context: Arc<Context>,
    throttle: Option<Throttle>,
    health: Health,
    backoff: Option<Timer>,
    waiting: Vec<Call>,
    calls_under_way: usize,
    tasks_being_updated: HashSet<String>,
}

impl Actor for SourceActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        match message {
            Message::LoadThrottle => {
                let (context, name) = (self.context.clone(), self.name.clone());
                self.throttle = blocking(move || Throttle::load(&context, &name)).await;
            }
            Message::Call(call) => {
                crew_durable::fault_point("actor.source");
                self.waiting.push(*call);
            }
            Message::Throttled(reply) => reply.send(self.throttled()),
            Message::BackoffEnded => {
                self.backoff = None;
                self.health.restarted();
            }
            Message::CallEnded(tasks, failure, _noted) => {
                self.calls_under_way -= 1;
                self.tasks_being_updated
                    .retain(|task| !tasks.contains(task));
                if let Some(crash) = failure
                    .as_ref()
                    .filter(|it| it.crashed && self.backoff.is_none())
                {
                    let delay = self.health.failed(&crash.message);
                    self.backoff = Some(self.myself.after(delay, Message::BackoffEnded));
                }
                if let Some(throttle) = failure.as_ref().and_then(Throttle::asked_by) {
                    self.throttle = Some(throttle.clone());
                    let (context, name) = (self.context.clone(), self.name.clone());
                    blocking(move || throttle.save(&context, &name)).await;
                }
            }
        }
        while self.backoff.is_none()
            && self.calls_under_way < CALLS_AT_ONCE
            && let Some(next) = self.waiting.iter().position(|call| self.may_start(call))
        {
            let call = self.waiting.remove(next);
            self.start(call);
        }
    }
}

impl SourceActor {
    pub fn new(name: String, myself: Myself<Message>, context: Arc<Context>) -> Self {
        myself.tell(Message::LoadThrottle);
        Self {
            health: Health::new(
                &myself.life.supervision,
                "acquisition",
                format!("source:{name}"),
            ),
            backoff: None,
            myself,
            name,
            context,
            throttle: None,
            waiting: Vec::new(),
            calls_under_way: 0,
            tasks_being_updated: HashSet::new(),
        }
    }

    fn throttled(&self) -> Option<Failure> {
        self.throttle.as_ref()?.failure()
    }

    /// A task's updates keep their order. A source with `updateMany` gets one call at a time, which
    /// takes all that has come meanwhile, so no update waits for a timer.
    fn may_start(&self, call: &Call) -> bool {
        match &call.request {
            Request::Update(..) if call.source.updates_many() => {
                self.tasks_being_updated.is_empty()
            }
            Request::Update(update, _) => !self.tasks_being_updated.contains(&update.id),
            _ => true,
        }
    }

    fn start(&mut self, call: Call) {
        let (context, source) = (call.context, call.source);
        let first = match call.request {
            Request::List(lingering, reply) => {
                let list = move |stop: &_| source.list(&lingering, stop);
                return self.carry_out(Vec::new(), list, |result| reply.send(result));
            }
            Request::Get(request, reply) => {
                let get = move |stop: &_| source.get_as(&request, stop);
                return self.carry_out(Vec::new(), get, |result| reply.send(result));
            }
            Request::Brief(id, downloads, reply) => {
                let brief = move |stop: &_| source.brief(&id, &downloads, stop);
                return self.carry_out(Vec::new(), brief, |result| reply.send(result));
            }
            Request::Inspect(forge, request, reply) => {
                let inspect = move |stop: &_| forge.inspect(&request, stop);
                return self.carry_out(Vec::new(), inspect, |result| reply.send(result));
            }
            Request::Open(forge, request, reply) => {
                let open = move |stop: &_| forge.open(&request, stop);
                return self.carry_out(Vec::new(), open, |result| reply.send(result));
            }
            Request::Merge(forge, request, reply) => {
                let merge = move |stop: &_| forge.merge(&request, stop);
                return self.carry_out(Vec::new(), merge, |result| reply.send(result));
            }
            Request::Update(update, reply) => (update, reply),
        };
        let goes_along = |call: &mut Call| {
            source.updates_many()
                && Arc::ptr_eq(&call.context, &context)
                && matches!(call.request, Request::Update(..))
        };
        let others = self
            .waiting
            .extract_if(.., goes_along)
            .take(UPDATES_A_CALL - 1);
        let others = others.filter_map(|call| match call.request {
            Request::Update(update, reply) => Some((update, reply)),
            _ => None,
        });
        let (updates, replies): (Vec<_>, Vec<_>) = [first].into_iter().chain(others).unzip();
        let tasks = updates.iter().map(|update| update.id.clone()).collect();
        // It is never cancelled, because cutting a claim short would leave it in doubt.
        let update = move |_: &_| source.update_many(&updates, &Cancellation::new());
        self.carry_out(tasks, update, move |results| {
            for (index, reply) in replies.into_iter().enumerate() {
                let result = results.as_ref().map(|results| results[index].clone());
                reply.send(result.map_err(Failure::clone));
            }
        });
    }

    fn carry_out<T>(
        &mut self,
        tasks: Vec<String>,
        call: impl FnOnce(&Cancellation) -> Result<T, Failure> + Send + 'static,
        answer: impl FnOnce(Result<T, Failure>) + Send + 'static,
    ) {
        if let Some(failure) = self.throttled() {
            return answer(Err(failure));
        }
        self.calls_under_way += 1;
        self.tasks_being_updated.extend(tasks.clone());
        let myself = self.myself.clone();
        self.myself.spawn(blocking(move || {
            let result = call(&myself.life.cancellation);
            // A panic of the actor has cut it short, so its caller is left to ask again.
            if result.is_err() && myself.life.has_ended() {
                return;
            }
            let (noted, waited) = Reply::channel();
            let failure = result.as_ref().err().cloned();
            myself.tell(Message::CallEnded(tasks, failure, noted));
            let _ = waited.blocking_recv();
            answer(result);
        }));
    }
}

/// The handle on every source's and forge's actor.
#[derive(Clone)]
pub(crate) struct Sources(pub Family<String, Message>);

impl Sources {
    async fn ask<T>(
        &self,
        context: &Arc<Context>,
        name: &str,
        request: impl Fn(SourceReply<T>) -> Request,
    ) -> Result<T, Failure> {
        let source = context.source(name).map_err(Failure::refusal)?;
        self.call(context, &source, request).await
    }

    async fn call<T>(
        &self,
        context: &Arc<Context>,
        source: &Source,
        request: impl Fn(SourceReply<T>) -> Request,
    ) -> Result<T, Failure> {
        let call = |reply| {
            let (context, source, request) = (context.clone(), source.clone(), request(reply));
            Message::Call(Box::new(Call {
                context,
                source,
                request,
            }))
        };
        let answer = self.0.get(source.name().to_owned()).insist(call).await;
        answer.map_err(Failure::refusal)?
    }

    /// `lingering` are the local ids that crew holds a workspace for.
    pub async fn list(
        &self,
        context: &Arc<Context>,
        name: &str,
        lingering: Vec<String>,
    ) -> Result<Listing, Failure> {
        self.ask(context, name, |reply| {
            Request::List(lingering.clone(), reply)
        })
        .await
    }

    pub async fn get(
        &self,
        context: &Arc<Context>,
        name: &str,
        id: &str,
    ) -> Result<Option<Task>, Failure> {
        let (id, is_takeover) = (id.to_owned(), false);
        self.get_as(context, name, GetRequest { id, is_takeover })
            .await
    }

    pub async fn get_as(
        &self,
        context: &Arc<Context>,
        name: &str,
        request: GetRequest,
    ) -> Result<Option<Task>, Failure> {
        self.ask(context, name, |reply| Request::Get(request.clone(), reply))
            .await
    }

    pub async fn brief(
        &self,
        context: &Arc<Context>,
        task: &TaskId,
        downloads: PathBuf,
    ) -> Result<Brief, Failure> {
        let brief = |reply| Request::Brief(task.local_id().to_owned(), downloads.clone(), reply);
        self.ask(context, task.source(), brief).await
    }

    pub async fn update(
        &self,
        context: &Arc<Context>,
        task: &TaskId,
        event: Event,
    ) -> Result<UpdateResult, Failure> {
        let source = context.source(task.source()).map_err(Failure::refusal)?;
        if !source.bundle().manifest.wants(&event) {
            return Ok(UpdateResult::Ok);
        }
        let id = task.local_id().to_owned();
        let update = UpdateRequest { id, event };
        self.ask(context, task.source(), |reply| {
            Request::Update(update.clone(), reply)
        })
        .await
    }

    pub async fn inspect(
        &self,
        context: &Arc<Context>,
        forge: &Forge,
        request: InspectRequest,
    ) -> Result<Option<Inspection>, Failure> {
        let inspect = |reply| Request::Inspect(forge.clone(), request.clone(), reply);
        self.call(context, forge.as_source(), inspect).await
    }

    pub async fn open(
        &self,
        context: &Arc<Context>,
        forge: &Forge,
        request: OpenRequest,
    ) -> Result<Opened, Failure> {
        let open = |reply| Request::Open(forge.clone(), request.clone(), reply);
        self.call(context, forge.as_source(), open).await
    }

    pub async fn merge(
        &self,
        context: &Arc<Context>,
        forge: &Forge,
        request: MergeRequest,
    ) -> Result<MergeResult, Failure> {
        let merge = |reply| Request::Merge(forge.clone(), request.clone(), reply);
        self.call(context, forge.as_source(), merge).await
    }

    pub async fn throttled(&self, name: &str) -> Option<Failure> {
        self.0
            .get(name.to_owned())
            .call(Message::Throttled)
            .await
            .ok()?
    }

    pub fn keep_those_of(&self, context: Arc<Context>) {
        self.0.retain(move |name| {
            let mut forges = context.config.forges.iter();
            context.configured_source(name).is_some()
                || forges.any(|it| it.as_source().name == *name)
        });
    }
}
