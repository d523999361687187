//! One supervised actor for each repository workflow in progress.
//!
//! The repository's lock guards these workflows, not crew's state lock, so whoever serves them
//! hosts a supervisor of its own. An actor keeps no state but the work under way: when it fails,
//! that work is cancelled, which releases the lock, and the saved run is all that remains.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crew_process::Cancellation;
use crew_workflow::{Command, Error, Run, RunId, Start, Workflow};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::DropGuard;
use tokio_util::task::TaskTracker;

use crate::handle::{Handle, Reply, blocking, on_behalf_of};
use crate::supervisor::Supervision;
pub use crate::workflow_tools::in_repository;

pub enum Change {
    Start(Start),
    /// Without an id, to the active run.
    Command(Option<RunId>, Command),
}

pub struct Workflows {
    supervision: Supervision,
    actor: WorkflowActor,
    handles: Mutex<HashMap<String, Handle<Mutate>>>,
}

impl Workflows {
    pub async fn start() -> anyhow::Result<Self> {
        Ok(Self {
            supervision: Supervision::start(|| ()).await?,
            actor: WorkflowActor::default(),
            handles: Mutex::default(),
        })
    }

    /// Has the run's actor make the change. `progress` hears of each slow step.
    pub async fn change(
        &self,
        workflow: Workflow,
        change: Change,
        progress: UnboundedSender<String>,
    ) -> anyhow::Result<Run> {
        let run_id = match &change {
            Change::Start(start) => start.run_id.clone(),
            // Only to choose an actor: the active run is resolved again under the lock.
            Change::Command(run_id, _) => workflow.store().load(run_id.as_ref())?.run_id,
        };
        let name = format!("workflow {run_id}");
        let handles = || self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        let supervise = || {
            self.supervision
                .supervise(name.clone(), "run", self.actor.clone())
        };
        let handle = handles()
            .entry(name.clone())
            .or_insert_with(supervise)
            .clone();
        let store = workflow.store().clone();
        let changed = handle
            .call(|reply| Mutate {
                workflow,
                change,
                progress,
                reply,
            })
            .await?;
        if !store
            .load(Some(&run_id))
            .is_ok_and(|run| !run.status.is_terminal())
        {
            handles().remove(&name);
            self.supervision.retire(&name);
        }
        Ok(changed?)
    }

    /// Cancels all work, and waits until it has let go of its locks.
    pub async fn stop(&self) {
        self.actor.stopping.cancel();
        self.actor.work.close();
        self.actor.work.wait().await;
    }
}

#[derive(Clone, Default)]
struct WorkflowActor {
    stopping: Cancellation,
    work: TaskTracker,
}

struct Mutate {
    workflow: Workflow,
    change: Change,
    progress: UnboundedSender<String>,
    reply: Reply<Result<Run, Error>>,
}

impl Actor for WorkflowActor {
    type Msg = Mutate;
    /// Dropped however the actor ends.
    type State = DropGuard;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Mutate>,
        (): (),
    ) -> Result<DropGuard, ActorProcessingErr> {
        Ok(self.stopping.child_token().drop_guard())
    }

    /// Never waits for the work, so a second change meets the lock at once, and an abort reaches
    /// the running role through it.
    async fn handle(
        &self,
        myself: ActorRef<Mutate>,
        message: Mutate,
        alive: &mut DropGuard,
    ) -> Result<(), ActorProcessingErr> {
        crew_durable::fault_point("workflow_actor_message");
        let Mutate {
            workflow,
            change,
            progress,
            reply,
        } = message;
        let cancellation = alive.token().clone();
        let work = blocking(move || {
            let progress = |step: &str| drop(progress.send(step.to_owned()));
            match change {
                Change::Start(start) => workflow.start(start, &cancellation, &progress),
                Change::Command(run_id, command) => {
                    workflow.carry_out(run_id.as_ref(), command, &cancellation, &progress)
                }
            }
        });
        on_behalf_of(
            myself.get_cell(),
            self.work
                .track_future(async move { drop(reply.send(work.await)) }),
        );
        Ok(())
    }
}
