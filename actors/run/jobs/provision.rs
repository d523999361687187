//! Making a run's worktrees, and undoing that. A journal lists what each attempt made.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crew_durable::fault_point;
use crew_run::{Change, Effect, RunRecord};
use crew_workspace::{Error, FetchCache, Foundation, LookupError, Provisioned, Request, Worktree};

use crate::results::{Failure, Fallible, Record};
use crate::run::job::{Job, log_run};

pub(super) fn journal(job: &Job, record: &RunRecord) -> PathBuf {
    job.session_files()
        .directory
        .join(format!("provision-{}.json", record.run_id))
}

/// What new worktrees begin on instead of the default branch, by repo.
pub(super) type Foundations = BTreeMap<String, Foundation>;

/// For a run that has no worktree yet, it fails if the blockers conflict in one of its repos.
pub(super) async fn foundations(job: &Job, record: &RunRecord) -> Result<Foundations, Error> {
    let stacks = job.context.config.orchestrator.stack_dependents
        && !record.continues_branch
        && record.workflow().is_none();
    if !stacks || record.blockers.is_empty() {
        return Ok(Foundations::new());
    }
    let (open, closed) = (record.blockers.clone(), record.closed_blockers.clone());
    let repos = record.repos.clone();
    let is_new = record.worktrees.is_empty();
    job.on_disk(move |job| {
        let (workspaces, board) = (job.workspaces(), job.peers.published.board());
        let chains = job.context.chains(&workspaces, &board);
        let foundations = chains.foundations(&open, &closed)?;
        if is_new {
            chains.require_joinable(&foundations, &repos)?;
        }
        Ok(foundations)
    })
    .await
}

/// Makes whatever the workspace lacks.
pub(super) async fn provision(
    job: &Job,
    record: &Record,
    journal: PathBuf,
    fetches: FetchCache,
    foundations: Foundations,
) -> Result<Provisioned, Error> {
    let request = request(job, record, journal, foundations).await?;
    let provisioned =
        job.on_disk(move |job| job.stoppable_workspaces().provision(&request, &fetches));
    let provisioned = provisioned.await?;
    for warning in &provisioned.warnings {
        log_run!(warn workspace::provision_warning, record, "{warning}");
    }
    Ok(provisioned)
}

/// Before an agent goes on in worktrees that exist. Returns warnings, which it has logged.
pub(super) async fn catch_up(
    job: &Job,
    record: &Record,
    worktrees: Vec<Worktree>,
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    for worktree in worktrees {
        let caught_up = job.on_disk(move |job| job.workspaces().catch_up(&worktree));
        warnings.extend(caught_up.await?);
    }
    for warning in &warnings {
        log_run!(warn workspace::catch_up_warning, record, "{warning}");
    }
    Ok(warnings)
}

/// Notes the closed blockers whose work these new worktrees lack. Returns warnings, which it has logged.
pub(super) async fn note_missing_blockers(
    job: &Job,
    record: &Record,
    worktrees: Vec<Worktree>,
) -> Vec<String> {
    let closed = record.closed_blockers.clone();
    if closed.is_empty() {
        return Vec::new();
    }
    let missing = job.on_disk(move |job| {
        let (workspaces, board) = (job.workspaces(), job.peers.published.board());
        job.context
            .chains(&workspaces, &board)
            .missing(&closed, &worktrees)
    });
    let warnings = match missing.await {
        Ok(missing) => {
            let warnings =
                Vec::from_iter(missing.iter().map(crew_context::describe_missing_blocker));
            let _ = job.apply(Change::BlockersMissing(missing)).await;
            warnings
        }
        Err(error) => vec![format!(
            "crew cannot tell whether it has its closed blockers' work: {error}"
        )],
    };
    for warning in &warnings {
        log_run!(warn workspace::blocker_missing, record, "{warning}");
    }
    warnings
}

pub(super) async fn request(
    job: &Job,
    record: &Record,
    journal: PathBuf,
    foundations: Foundations,
) -> Result<Request, Error> {
    Ok(Request {
        continues_branch: record.continues_branch,
        foundations,
        task_id: record.task_id.0.clone(),
        directory: record.workspace_directory.clone(),
        branch: record
            .branch
            .clone()
            .unwrap_or_else(|| job.context.branch_for(&job.slug)),
        repos: record.repos.clone(),
        worktrees: job.workspace(record).await?.worktrees,
        journal,
    })
}

/// Adds worktrees to a live workspace with `add`, which gets a journal. That ends before the
/// record changes, so a rollback never takes a recorded worktree.
pub(super) async fn add_to_workspace<T>(
    job: &Job,
    add: impl AsyncFnOnce(PathBuf) -> Result<T, Error>,
) -> Fallible<T> {
    let journal = |job: &Job| job.session_files().directory.join("addition.json");
    let roll_back = move |job: &Job| job.workspaces().roll_back(&journal(job));
    // A crash may have left one.
    job.on_disk(roll_back).await?;
    let error = match add(journal(job)).await {
        Ok(added) => {
            job.on_disk(move |job| crew_workspace::keep(&journal(job)))
                .await?;
            return Ok(added);
        }
        Err(error) => error,
    };
    job.on_disk(roll_back).await?;
    Err(match error {
        Error::Lookup(LookupError::Missing { .. }) => Failure::RepoNotCloned(error),
        _ => error.into(),
    })
}

/// For a change that may show that no agent can work on the run.
pub(super) async fn apply_and_roll_back(job: &Job, change: Change) -> Fallible<Record> {
    match job.save(change, None).await? {
        (record, effects) if effects.contains(&Effect::RollBack) => {
            job.apply(Change::RolledBack(roll_back(job, &record).await))
                .await
        }
        (record, _) => Ok(record),
    }
}

/// Undoes what this run's provisioning created, and nothing that an earlier run left.
/// Returns the worktrees that are left.
pub(super) async fn roll_back(job: &Job, record: &Record) -> Vec<Worktree> {
    if let Some(session) = record.session()
        && let Ok(terminal) = job.terminal(record).await
    {
        let inherited = record.previous().and_then(RunRecord::session);
        // Its agent has ended. A host that never started one leaves by itself, and any other
        // live session of this name is not this run's to close.
        let is_ours = terminal.files.has_started(&session.token) && inherited != Some(session);
        let liveness = terminal.liveness().await;
        if liveness.is_ok_and(|it| it.listed && (is_ours || !it.live)) {
            let _ = terminal.close().await;
        }
    }
    let journal = journal(job, record);
    let rolled_back = job
        .on_disk(move |job| job.workspaces().roll_back(&journal))
        .await;
    fault_point("provision.rolled_back");
    let mut left = record.worktrees.clone();
    match rolled_back {
        Ok(rolled_back) => {
            for kept in &rolled_back.kept {
                log_run!(warn workspace::rollback_kept_commits, record, "{kept}");
            }
            left.retain(|worktree| !rolled_back.worktrees.contains(&worktree.path));
        }
        // Holding the slot for ever would be worse, and `cleanup` takes what is left.
        Err(error) => log_run!(error workspace::rollback_failed, record, "{error}"),
    }
    left
}
