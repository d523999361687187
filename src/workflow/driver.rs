//! Carries out one mutation: takes the lock, feeds the state machine, and performs its effects.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crew_durable::fault_point;
use crew_process::Cancellation;
use crew_workspace::Worktree;

use crate::clock::now;
use crate::git::{Git, Place};
use crate::lock::Lock;
use crate::machine::{Command, Effect, Event, Refusal, Transition, transition};
use crate::run::{RoleResult, Run, RunId};
use crate::settings::{self, Settings};
use crate::store::Store;
use crate::task::TaskCheckout;
use crate::tools::{Assignment, Tools};
use crate::vocabulary::*;
use crate::{Error, document, envelope, prompt};

/// How soon a request to cancel is noticed, and a freed lock taken.
const TICK: Duration = Duration::from_millis(50);
/// How long an abort waits for the lock's owner to stop.
const ABORT_PATIENCE: Duration = Duration::from_secs(60);

/// Hears, in a few words, of each slow step as it begins.
pub type Progress<'a> = &'a dyn Fn(&str);

/// A new run. What is `None` comes from the repository's config.
#[derive(Clone, Debug)]
pub struct Start {
    pub mode: Mode,
    pub request: String,
    pub host: Host,
    pub backend: Option<Backend>,
    pub execution_mode: Option<ExecutionMode>,
    pub execution_policy: ExecutionPolicy,
}

#[derive(Debug)]
pub struct Recovered {
    pub recovered_lock: bool,
    pub run: Option<Run>,
}

/// The workflows of one checkout. Every method blocks.
#[derive(Clone)]
pub struct Workflow {
    pub(crate) store: Store,
    pub(crate) tools: Arc<dyn Tools>,
    /// Outside any repository: for agent homes, journals and archives, by run.
    pub(crate) scratch: PathBuf,
    pub(crate) task: Option<TaskCheckout>,
}

impl Workflow {
    /// `scratch` is a directory of crew's own, out of the sandbox's reach.
    pub fn new(store: Store, tools: Arc<dyn Tools>, scratch: PathBuf) -> Self {
        Self {
            store,
            tools,
            scratch,
            task: None,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Creates a run, makes it the active one, and runs the product manager.
    pub fn start(
        &self,
        start: Start,
        cancellation: &Cancellation,
        progress: Progress,
    ) -> Result<Run, Error> {
        let (lock, run) = self.create(start)?;
        self.mutate(&lock, run, Command::Continue, cancellation, progress)
    }

    pub(crate) fn create(&self, start: Start) -> Result<(Lock, Run), Error> {
        let settings = self.settings()?;
        let backend = start.backend.unwrap_or(settings.backend(start.host));
        let execution_mode = start.execution_mode.unwrap_or(settings.execution_mode);
        if start.request.trim().is_empty() {
            return Err(Refusal::Blank("request").into());
        }
        if (backend == Backend::Profile) != self.task.is_some() {
            return Err(Error::Invalid(
                "backend must be codex, claude or local".into(),
            ));
        }
        if backend != Backend::Local {
            self.tools.check().map_err(Error::Unavailable)?;
        }
        if execution_mode == ExecutionMode::Apply {
            if backend == Backend::Local {
                return Err(Error::Invalid("the local backend only writes outlines, so it cannot apply; choose codex or claude".into()));
            }
            self.checkout().head()?;
        }
        let lock = self.lock()?;
        let created_at = now();
        let run = Run {
            version: 1,
            run_id: RunId::generate(),
            cwd: self.store.checkout.clone(),
            host: start.host,
            mode: start.mode,
            execution_mode,
            execution_policy: start.execution_policy,
            enabled_gates: settings.enabled_gates(),
            artifact_directory: if self.task.is_some() {
                "documents".into()
            } else {
                settings.workflow.artifact_directory
            },
            backend,
            request: start.request.trim().to_owned(),
            phase: Phase::Requirements,
            status: Status::Ready,
            updated_at: created_at.clone(),
            created_at,
            gates: Gate::ALL
                .iter()
                .map(|&gate| (gate, GateState::NotStarted))
                .collect(),
            artifacts: Default::default(),
            roles: Vec::new(),
            pending_questions: Vec::new(),
            changed_files: Vec::new(),
            implementation_diff: String::new(),
            implementation_digest: None,
            verification: Vec::new(),
            verification_status: Default::default(),
            reported_verification: Vec::new(),
            lint_results: Vec::new(),
            standards: prompt::read_standards(&self.store.checkout),
            answers: Vec::new(),
            approvals: Vec::new(),
            feedback: Vec::new(),
            execution_workspace: None,
            execution_instruction: None,
            architecture_review: None,
            verification_waiver: None,
            promotion: None,
            abort: None,
        };
        self.store.save(&run)?;
        self.store.activate(&run.run_id)?;
        fault_point("workflow_created");
        Ok((lock, run))
    }

    /// Applies `command` to the run with this id, or else to the active one.
    pub fn carry_out(
        &self,
        run_id: Option<&RunId>,
        command: Command,
        cancellation: &Cancellation,
        progress: Progress,
    ) -> Result<Run, Error> {
        // Looked at before locking too, so that a call in the wrong directory leaves nothing there.
        let seen = self.store.load(run_id)?;
        let (lock, run_id) = if let Command::Abort { .. } = command {
            // An abort that will be refused must not cancel a role first.
            transition(&seen, Event::Asked(command.clone()), "")?;
            (self.lock_for_abort(&seen.run_id)?, Some(&seen.run_id))
        } else {
            (self.lock()?, run_id)
        };
        self.mutate(
            &lock,
            self.store.load(run_id)?,
            command,
            cancellation,
            progress,
        )
    }

    /// Removes a stale lock and, given a run that has ended, what is left of its worktree.
    pub fn recover(&self, run_id: Option<&RunId>) -> Result<Recovered, Error> {
        let recovered_lock = Lock::remove_stale(&self.store.directory)?;
        let mut run = run_id
            .map(|run_id| self.store.load(Some(run_id)))
            .transpose()?;
        if run.as_ref().is_some_and(|run| run.status.is_terminal()) {
            let _lock = self.lock()?;
            let cancellation = &Cancellation::new();
            let mut mutation = Mutation {
                workflow: self,
                run: self.store.load(run_id)?,
                cancellation,
                progress: &|_| (),
            };
            mutation.clean_up()?;
            run = Some(mutation.run);
        }
        Ok(Recovered {
            recovered_lock,
            run,
        })
    }

    /// Only crew ever locks a backlog task's workflow, so nobody need be asked to recover it.
    fn lock(&self) -> Result<Lock, Error> {
        if self.task.is_some() {
            Lock::remove_stale(&self.store.directory)?;
        }
        Lock::acquire(&self.store.directory)
    }

    fn lock_for_abort(&self, run_id: &RunId) -> Result<Lock, Error> {
        let started = Instant::now();
        loop {
            match self.lock() {
                Err(Error::Busy { .. })
                    if started.elapsed() < ABORT_PATIENCE
                        && Lock::ask_to_cancel(&self.store.directory, run_id) =>
                {
                    std::thread::sleep(TICK)
                }
                lock => return lock,
            }
        }
    }

    fn mutate(
        &self,
        lock: &Lock,
        run: Run,
        command: Command,
        cancellation: &Cancellation,
        progress: Progress,
    ) -> Result<Run, Error> {
        lock.announce(&run.run_id)?;
        fault_point("workflow_locked");
        let cancellation = &cancellation.child_token();
        std::thread::scope(|scope| {
            let (_working, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                while finished.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if lock.is_asked_to_cancel() {
                        cancellation.cancel();
                    }
                }
            });
            let mut mutation = Mutation {
                workflow: self,
                run,
                cancellation,
                progress,
            };
            match mutation.apply(Event::Asked(command)) {
                Ok(()) => Ok(mutation.run),
                Err(_) if cancellation.is_cancelled() => Err(Error::Cancelled),
                Err(error) => Err(error),
            }
        })
    }

    /// A task's come from its base commit, so that nothing that ran in its worktree can change them.
    pub(crate) fn settings(&self) -> Result<Settings, Error> {
        let Some(TaskCheckout { worktree, .. }) = &self.task else {
            return Settings::read(&self.store.checkout);
        };
        match self
            .tools
            .workspaces()
            .read_file(worktree, &worktree.base_commit, settings::FILE)?
        {
            Some(text) => Settings::parse(&String::from_utf8_lossy(&text), &worktree.path),
            None => Ok(Settings::default()),
        }
    }

    /// Git where the work is promoted to.
    pub(crate) fn checkout(&self) -> Git<'_> {
        match &self.task {
            Some(task) => Git {
                tools: &*self.tools,
                place: Place::Confined(&task.worktree),
            },
            None => self.clone_side(),
        }
    }

    /// Git in the user's own checkout, which shares its objects with every worktree.
    pub(crate) fn clone_side(&self) -> Git<'_> {
        let clone = self
            .task
            .as_ref()
            .map_or(&self.store.checkout, |task| &task.worktree.clone);
        Git {
            tools: &*self.tools,
            place: Place::Host(clone),
        }
    }
}

/// A run while its lock is held.
pub(crate) struct Mutation<'a> {
    pub workflow: &'a Workflow,
    pub run: Run,
    pub cancellation: &'a Cancellation,
    pub progress: Progress<'a>,
}

impl Mutation<'_> {
    /// Saves what `event` changes, and only then acts on it.
    pub fn apply(&mut self, event: Event) -> Result<(), Error> {
        let store = &self.workflow.store;
        // A backlog task's role must wait for a slot, so its answer starts none.
        let is_deferred =
            self.workflow.task.is_some() && matches!(event, Event::Asked(Command::Answer { .. }));
        let Transition {
            mut run,
            document,
            effect,
        } = transition(&self.run, event, &now())?;
        let effect = effect.filter(|_| !is_deferred);
        if effect
            .as_ref()
            .is_some_and(|effect| *effect != Effect::CleanUp)
            && run.backend != Backend::Local
        {
            self.workflow.tools.check().map_err(Error::Unavailable)?;
        }
        if let Some(name) = document {
            let path = store.write_document(&run, name, &document::render(&run, name))?;
            run.artifacts.insert(name, path);
            fault_point("workflow_document_saved");
        }
        if run != self.run {
            store.save(&run)?;
            self.run = run;
            tracing::debug!(module = "run", event = "workflow_saved", workflowId = %self.run.run_id, "{}", self.run.summary_line());
            fault_point("workflow_state_saved");
        }
        match effect {
            None => Ok(()),
            Some(Effect::Consult) => self.consult(),
            Some(Effect::Work) => self.work(),
            Some(Effect::Inspect { summary }) => self.inspect_work_of_host(&summary),
            Some(Effect::Promote { note }) => self.promote(note),
            Some(Effect::CleanUp) => {
                // What was asked is done and saved. The state keeps the worktree for `recover`.
                if let Err(cause) = self.clean_up() {
                    tracing::warn!(module = "run", event = "workflow_worktree_kept", workflowId = %self.run.run_id,
                        "kept the worktree: {cause}. To try again, run `crew workflow recover --run {}`", self.run.run_id);
                }
                Ok(())
            }
        }
    }

    fn clean_up(&mut self) -> Result<(), Error> {
        let removed = self
            .remove_worktree()
            .and_then(|()| self.apply(Event::WorktreeRemoved));
        // Goes only if it holds no archive.
        let _ = std::fs::remove_dir(self.scratch());
        if self.run.status == Status::Aborted {
            self.workflow.store.deactivate(&self.run.run_id)?;
        }
        removed
    }

    pub fn scratch(&self) -> PathBuf {
        self.workflow.scratch.join(self.run.run_id.as_str())
    }

    pub fn role(&self) -> Result<Role, Error> {
        self.run
            .phase
            .role()
            .ok_or_else(|| Error::Invalid("no role works on acceptance".into()))
    }

    /// As they are on disk: a person may have edited one before approving it.
    pub fn documents(&self) -> Vec<(Artifact, String)> {
        let read = |&name| {
            Some((
                name,
                self.workflow.store.document(&self.run, name).ok()?.content,
            ))
        };
        self.run.artifacts.keys().filter_map(read).collect()
    }

    fn consult(&mut self) -> Result<(), Error> {
        if self.run.backend == Backend::Local {
            let outline = RoleResult::outline(
                self.role()?,
                Backend::Local,
                "the local backend runs no agent.",
            );
            return self.apply(Event::Replied(outline));
        }
        let of_task = self
            .workflow
            .task
            .as_ref()
            .map(|task| task.worktree.clone());
        let worktree = self.present_worktree()?.or(of_task);
        let event = self
            .ask(worktree.as_ref())?
            .map_or_else(|failure| failure, Event::Replied);
        self.apply(event)
    }

    /// The role's valid reply, or the event that says that it failed twice.
    pub fn ask(&self, worktree: Option<&Worktree>) -> Result<Result<RoleResult, Event>, Error> {
        let (run, role, documents) = (&self.run, self.role()?, self.documents());
        let agent_home = self.scratch().join("agent-home");
        let directory = worktree.map_or(&self.workflow.store.checkout, |worktree| &worktree.path);
        let mut failure = None;
        for attempt in ["is working on", "is trying again at"] {
            (self.progress)(&format!("the {role} role {attempt} {}", run.phase));
            let prompt = prompt::for_role(run, role, &documents, failure.as_deref());
            // Whatever one role leaves in its home must not instruct the next.
            let _ = std::fs::remove_dir_all(&agent_home);
            let assignment = Assignment {
                run,
                role,
                prompt: &prompt,
                directory,
                worktree,
                agent_home: &agent_home,
            };
            let reply = self.workflow.tools.ask(&assignment, self.cancellation);
            let _ = std::fs::remove_dir_all(&agent_home);
            if self.cancellation.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let parse = |reply: String| {
                envelope::parse(&reply, role, run.phase, run.backend)
                    .map_err(|invalid| format!("the reply was refused. {invalid}"))
            };
            match reply.and_then(parse) {
                Ok(result) => return Ok(Ok(result)),
                Err(cause) => {
                    tracing::warn!(module = "run", event = "workflow_role_failed", workflowId = %run.run_id, "the {role} role failed: {cause}");
                    failure = Some(cause);
                }
            }
        }
        let outline = RoleResult::outline(role, run.backend, "it failed twice.");
        Ok(Err(Event::Failed {
            outline,
            cause: failure.unwrap_or_default(),
        }))
    }
}
