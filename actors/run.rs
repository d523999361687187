//! The actor of one task's run. It alone writes the record, and it starts the jobs that change it.
//!
//! It keeps no copy of the record: every edit reads the file first. So a restart has nothing to
//! rebuild, and a failed save leaves memory and disk in agreement.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crew_control::{Action, Answer};
use crew_process::Cancellation;
use crew_run::{Effect, Slug};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::board::Saved;
use crate::handle::{Handle, Reply, blocking};
use crate::job::{Caller, Job};
use crate::job_launch::{Attempt, Order};
use crate::job_session::PendingLaunch;
use crate::job_verification::Verifying;
use crate::record_writer::{self, Edit, EditError};
use crate::tree::Tree;
use crate::{Context, dispatcher};

pub(crate) enum Message {
    Edit(Edit, Reply<Result<(Saved, Vec<Effect>), EditError>>),
    Begin(Box<Order>, Arc<Context>, Reply<Attempt>),
    Act(Action, Caller, Reply<Answer>),
    Tend(Chore, Arc<Context>, Reply<Answer>),
    /// Ignored unless it carries the latest token.
    RetryDelivery(u64),
}

/// Work that no person asked of this run by name.
#[derive(Clone, Debug)]
pub(crate) enum Chore {
    Reconcile,
    /// Reconcile after the actor's own failure, once the job that was under way has ended.
    Recover,
    Reap,
    FlagTerminal(bool),
    CloseFinishedSession,
    CleanUpIfIdle {
        force: bool,
    },
    TendArchive(std::path::PathBuf),
}

/// What a run's jobs share. It outlasts a restart of the actor, as the jobs do.
#[derive(Default)]
pub(crate) struct Desk {
    /// Held by the one job that may change the run's lifecycle.
    pub turn: tokio::sync::Mutex<()>,
    /// Held while writebacks go out, which keeps them in order. It counts failures in a row.
    pub delivering: tokio::sync::Mutex<u32>,
    pub failed_deliveries: AtomicU64,
    pub retry_token: AtomicU64,
    /// Held while the gated workflow runs its roles.
    pub driving: tokio::sync::Mutex<()>,
    pub launch: Mutex<Option<PendingLaunch>>,
    pub verifying: Mutex<Option<Verifying>>,
    /// Stops the hook, verification or role that is under way.
    pub slow_work: Mutex<Option<Cancellation>>,
    has_started: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub actor: Handle<Message>,
    users: Arc<()>,
}

impl Run {
    pub fn supervised(tree: &Arc<Tree>, slug: &Slug) -> Self {
        let actor = RunActor {
            tree: tree.clone(),
            slug: slug.clone(),
            desk: Arc::default(),
        };
        Self {
            actor: tree
                .supervision
                .supervise(format!("run:{slug}"), "run", actor),
            users: Arc::default(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }

    pub async fn tend(self, chore: Chore, context: Arc<Context>) -> Answer {
        let tended = self
            .actor
            .call(|reply| Message::Tend(chore, context, reply));
        tended.await.unwrap_or_else(Answer::from)
    }
}

#[derive(Clone)]
struct RunActor {
    tree: Arc<Tree>,
    slug: Slug,
    desk: Arc<Desk>,
}

impl RunActor {
    fn start<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        myself: &ActorRef<Message>,
        caller: Caller,
        reply: Option<Reply<T>>,
        work: impl FnOnce(Job) -> F,
    ) {
        let work = work(Job {
            tree: self.tree.clone(),
            run: self.tree.run(&self.slug),
            actor: myself.get_cell(),
            slug: self.slug.clone(),
            desk: self.desk.clone(),
            context: caller.context,
            request: caller.request,
            session: caller.session,
        });
        self.tree.spawn(myself.get_cell(), async move {
            let result = work.await;
            if let Some(reply) = reply {
                let _ = reply.send(result);
            }
        });
    }

    async fn edit(&self, edit: Edit) -> Result<(Saved, Vec<Effect>), EditError> {
        let (store, slug) = (self.tree.context().store.clone(), self.slug.clone());
        let edited = blocking(move || record_writer::edit(&store, &slug, edit)).await;
        let edited =
            edited.inspect_err(|unreadable| self.tree.board().post(&self.slug, Err(unreadable)))?;
        self.tree.board().post(&self.slug, Ok(&edited.after));
        if let Some(after) = &edited.after.record
            && let Some(before) = &edited.before.record
            && before.holds_slot()
            && !after.holds_slot()
            && before.run_id == after.run_id
            && self.tree.is_watcher
        {
            self.tree.dispatcher().nudge(dispatcher::Message::SlotFreed);
        }
        if edited.before != edited.after {
            self.tree.changes.send_replace(());
            if let Some(record) = &edited.after.record {
                crate::attention::record_changed(&self.tree, record.clone());
            }
        }
        edited.result.map(|effects| (edited.after, effects))
    }
}

impl Actor for RunActor {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Message>, (): ()) -> Result<(), ActorProcessingErr> {
        if self.desk.has_started.swap(true, Ordering::Relaxed) {
            let caller = Caller::nobody(self.tree.context());
            self.start(&myself, caller, None, |job| job.tend(Chore::Recover));
        }
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Edit(edit, reply) => {
                if !matches!(edit, Edit::Read) {
                    crew_durable::fault_point("actor.run");
                }
                let _ = reply.send(self.edit(edit).await);
            }
            Message::Begin(order, context, reply) => {
                self.start(&myself, Caller::nobody(context), Some(reply), |job| {
                    job.begin(*order)
                });
            }
            Message::Act(action, caller, reply) => {
                self.start(&myself, caller, Some(reply), |job| job.act(action));
            }
            Message::Tend(chore, context, reply) => {
                self.start(&myself, Caller::nobody(context), Some(reply), |job| {
                    job.tend(chore)
                });
            }
            Message::RetryDelivery(token) => {
                if token == self.desk.retry_token.load(Ordering::Relaxed) {
                    let caller = Caller::nobody(self.tree.context());
                    self.start(&myself, caller, None, |job| job.deliver());
                }
            }
        }
        Ok(())
    }
}
