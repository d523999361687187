//! The workflow of a backlog task: the same engine, with the task's worktree as the checkout, and
//! state and documents in a directory of crew's own so that the worktree stays clean.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_process::Cancellation;
use crew_workspace::Worktree;

use crate::Error;
use crate::driver::{Progress, Start, Workflow};
use crate::machine::Command;
use crate::need::Need;
use crate::run::{Run, RunId};
use crate::store::{DIRECTORY, Store};
use crate::tools::Tools;
use crate::verification::CommandResult;
use crate::vocabulary::*;

/// Cheap to make: it holds nothing between calls, so it carries on after any crash.
#[derive(Clone)]
pub struct TaskWorkflow(Workflow);

#[derive(Clone, Debug, PartialEq)]
pub enum Advanced {
    NeedsPerson(Need),
    Complete(Delivery),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub documents: Vec<(Artifact, PathBuf)>,
    /// The reviewed patch on the task branch. `None` for a plan, or when nothing changed.
    pub commit: Option<String>,
    /// What crew ran on the contents of that commit.
    pub verification: Vec<CommandResult>,
    pub waiver: Option<String>,
}

impl TaskWorkflow {
    /// `directory` is this workflow's alone. `verify_commands` win over the repository's
    /// `.devcrew/config.json`, unless there are none.
    pub fn new(
        directory: &Path,
        worktree: Worktree,
        verify_commands: Vec<String>,
        tools: Arc<dyn Tools>,
    ) -> Self {
        Self(Workflow {
            store: store_of(directory, &worktree),
            tools,
            scratch: directory.join("scratch"),
            task_worktree: Some(worktree),
            verify_commands,
        })
    }

    /// `None` before [`Self::start`] and after [`Self::abort`].
    pub fn load(&self) -> Result<Option<Run>, Error> {
        let run_id = self.0.store.active()?;
        run_id.map(|id| self.0.store.load(Some(&id))).transpose()
    }

    /// Creates the workflow unless it exists, and runs no role. The first line of `request`
    /// becomes the subject of the commit.
    pub fn start(&self, request: &str, mode: ExecutionMode) -> Result<(), Error> {
        if self.load()?.is_none() {
            if mode == ExecutionMode::Apply {
                self.require_clean_start()?;
            }
            self.0.create(Start {
                run_id: RunId::generate(),
                mode: Mode::Feature,
                request: request.to_owned(),
                host: Host::Codex,
                backend: Some(Backend::Profile),
                execution_mode: Some(mode),
                execution_policy: ExecutionPolicy::HeadlessUnattended,
            })?;
        }
        Ok(())
    }

    /// Execution needs a clean worktree, and is three approvals away.
    fn require_clean_start(&self) -> Result<(), Error> {
        let mut files = self.0.checkout().uncommitted()?;
        files.retain(|path| !path.starts_with(DIRECTORY));
        if files.is_empty() {
            return Ok(());
        }
        let checkout = self.0.store.checkout.clone();
        Err(Error::DirtyFromTheStart { checkout, files })
    }

    /// The implementation as it was last captured, if there is one. It needs no tools, so that
    /// status can read it.
    pub fn saved_patch(directory: &Path, worktree: &Worktree) -> Result<Option<Vec<u8>>, Error> {
        let store = store_of(directory, worktree);
        let run_id = store.active()?.filter(|id| store.patch_file(id).exists());
        run_id.map(|id| store.read_patch(&id)).transpose()
    }

    /// What it waits for, likewise.
    pub fn saved_need(directory: &Path, worktree: &Worktree) -> Result<Option<Need>, Error> {
        let store = store_of(directory, worktree);
        let run = store
            .active()?
            .map(|id| store.load(Some(&id)))
            .transpose()?;
        Ok(run.as_ref().and_then(Need::of))
    }

    /// The refs in the clone that hold what its removed worktrees held, oldest first.
    pub fn archived_refs(&self) -> Result<Vec<String>, Error> {
        const LIST: &str =
            r#"git for-each-ref --format='%(refname)' "refs/crew/archive/workflow/$1""#;
        // An aborted run is no longer the active one.
        let runs = std::fs::read_dir(self.0.store.directory.join("runs"));
        let mut refs = Vec::new();
        for run in runs.into_iter().flatten().flatten() {
            let (clone, id) = (self.0.clone_side(), run.file_name());
            let listed = clone.script("list the archived work", LIST, &[&id.to_string_lossy()])?;
            refs.extend(String::from_utf8_lossy(&listed).lines().map(str::to_owned));
        }
        Ok(refs)
    }

    /// Runs roles until a person is needed or the workflow is complete. After an error the
    /// workflow is ready at the step that failed, and another call tries it again.
    pub fn advance(
        &self,
        cancellation: &Cancellation,
        progress: Progress,
    ) -> Result<Advanced, Error> {
        let mut run = self.0.store.load(None)?;
        loop {
            let command = match (run.status, Need::of(&run)) {
                // A person approved this already, and a crash interrupted it.
                (Status::AwaitingApproval, _) if run.promotion.is_some() => Command::Approve {
                    gate: Gate::Testing,
                    note: None,
                },
                (_, Some(need)) => return Ok(Advanced::NeedsPerson(need)),
                (Status::Ready, _) => Command::Continue,
                (Status::Complete, _) => {
                    return Ok(Advanced::Complete(Delivery {
                        documents: run.artifacts.into_iter().collect(),
                        commit: run.promotion.and_then(|promotion| promotion.commit),
                        verification: run.verification,
                        waiver: run.verification_waiver.map(|waiver| waiver.reason),
                    }));
                }
                (status, _) => {
                    return Err(Error::Invalid(format!(
                        "the workflow is {status}, so it cannot go on; clean the task up"
                    )));
                }
            };
            run = self.0.carry_out(None, command, cancellation, progress)?;
        }
    }

    /// Like the other decisions, it runs no role: call [`Self::advance`] next.
    pub fn answer(&self, answer: &str) -> Result<Run, Error> {
        self.decide(Command::Answer {
            answer: answer.to_owned(),
        })
    }

    /// Without a gate, the current one. The last approval commits the patch on the task branch.
    pub fn approve(&self, gate: Option<&str>, note: Option<&str>) -> Result<Run, Error> {
        self.decide(Command::Approve {
            gate: self.gate(gate)?,
            note: note.map(str::to_owned),
        })
    }

    pub fn reject(&self, gate: Option<&str>, feedback: &str) -> Result<Run, Error> {
        self.decide(Command::Reject {
            gate: self.gate(gate)?,
            feedback: feedback.to_owned(),
        })
    }

    pub fn waive(&self, reason: &str) -> Result<Run, Error> {
        self.decide(Command::Waive {
            reason: reason.to_owned(),
        })
    }

    /// Cancels a running role, archives its changes and removes its worktree. A workflow that never
    /// started or has ended is no error.
    pub fn abort(&self, reason: &str) -> Result<(), Error> {
        let Some(run) = self.load()? else {
            return Ok(());
        };
        if run.status != Status::Complete {
            self.decide(Command::Abort {
                reason: reason.to_owned(),
            })?;
        }
        // Unlike abort, this fails if the worktree stays, so the caller will not delete it unsaved.
        let removed = self.0.recover(Some(&run.run_id));
        removed
            .map(drop)
            .or_else(|error| self.0.store.activate(&run.run_id).and(Err(error)))
    }

    fn gate(&self, named: Option<&str>) -> Result<Gate, Error> {
        match named {
            Some(name) => name.parse().map_err(Error::Invalid),
            None => Ok(self.0.store.load(None)?.current_gate()),
        }
    }

    fn decide(&self, command: Command) -> Result<Run, Error> {
        self.0
            .carry_out(None, command, &Cancellation::new(), &|_| ())
    }
}

fn store_of(directory: &Path, worktree: &Worktree) -> Store {
    Store {
        checkout: worktree.path.clone(),
        directory: directory.to_owned(),
        is_for_task: true,
    }
}
