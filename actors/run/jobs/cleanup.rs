//! Whether a workspace may go: `cleanup` and the reap.

use crew_context::{delivered, workspace_is_gone};
use crew_durable::fault_point;
use crew_run::{Change, Phase, RemovalCause, Store, TaskId};
use crew_session::Activity;
use crew_workspace::Marker;
use jiff::Timestamp;

use super::recovery::recover;
use super::{archive, session, workflow};
use crate::results::{Failure, Fallible, Notice, Notices, Record, STOPPED_BY_CLEANUP};
use crate::run::job::{Job, log_run};

/// `came_for` is the task that had a record when the person asked.
pub(super) async fn clean_up(
    job: &Job,
    force: bool,
    came_for: Option<TaskId>,
) -> Fallible<Notices> {
    if force {
        job.stop_slow_work();
    }
    recover(job).await?;
    match (job.saved().await?.record, came_for) {
        (Some(record), _) => clean_up_run(job, record, force).await,
        (None, Some(task)) => Ok(vec![Notice::RemovedMeanwhile(task)]),
        (None, None) => clean_up_orphan(job, force, true).await,
    }
}

/// For `cleanup --all`.
pub(super) async fn clean_up_if_idle(job: &Job, force: bool) -> Fallible<Notices> {
    recover(job).await?;
    let Some(record) = job.saved().await?.record else {
        return clean_up_orphan(job, force, false).await;
    };
    let task = record.task_id.clone();
    let in_use = match (record.workflow(), record.is_live()) {
        (Some(_), true) => return Ok(vec![Notice::KeptUnfinished(task, Activity::Unknown)]),
        (None, true) => {
            let activity = job.context.activity_of(&record);
            return Ok(vec![Notice::KeptUnfinished(task, activity)]);
        }
        (Some(_), false) => (!record.is_complete()).then_some("its workflow waits for a person"),
        (None, false) => job.look_at(&record).await?.1.in_use(&job.context, &record),
    };
    match in_use {
        Some(why) => Ok(vec![Notice::KeptInUse(task, why)]),
        None => clean_up_run(job, record, force).await,
    }
}

/// Commits that came after the delivery are not merged, even if the delivery is.
pub(super) async fn clean_up_if_merged(job: &Job, force: bool) -> Fallible<Notices> {
    let Some(record) = job.saved().await?.record.filter(|it| it.is_delivered()) else {
        return Ok(Vec::new());
    };
    let left_open = (record.awaits_landing()).then(|| Notice::LeftOpen(record.task_id.clone()));
    let is_merged = job.on_disk(move |job| {
        let workspaces = job.workspaces();
        Fallible::Ok(
            delivered::is_merged(&workspaces, &record)?
                && delivered::staleness(&workspaces, &record)?.is_none(),
        )
    });
    if !is_merged.await? {
        return Ok(Vec::new());
    }
    let mut notices = clean_up_if_idle(job, force).await?;
    let is_removed = matches!(notices.first(), Some(Notice::Removed { .. }));
    notices.extend(left_open.filter(|_| is_removed));
    Ok(notices)
}

/// The record is read again here, because a follow-up may have begun since the run was chosen.
pub(super) async fn clean_up_if_delivered(job: &Job, force: bool) -> Fallible<Notices> {
    let Some(record) = job.saved().await?.record.filter(|it| it.is_delivered()) else {
        return Ok(Vec::new());
    };
    let task = record.task_id.clone();
    let staleness = job.on_disk(move |job| match workspace_is_gone(&job.context, &record) {
        true => Ok(None),
        false => delivered::staleness(&job.workspaces(), &record),
    });
    match staleness.await {
        Ok(None) => clean_up_if_idle(job, force).await,
        Ok(Some(_)) => Ok(vec![Notice::KeptInUse(
            task,
            "it has changed since its delivery",
        )]),
        Err(error) => Err(Failure::NotRemoved(task, Box::new(error.into()))),
    }
}

async fn uncommitted(job: &Job, record: &Record) -> Fallible<Option<String>> {
    let workspace = job.workspace(record).await?;
    Ok(job
        .uncommitted(&workspace, &record.verification_leftovers)
        .await)
}

async fn clean_up_run(job: &Job, mut record: Record, force: bool) -> Fallible<Notices> {
    let task = record.task_id.clone();
    let kept = |cause: Failure| Failure::NotRemoved(task.clone(), Box::new(cause));
    let (terminal, liveness) = job.look_at(&record).await.map_err(kept)?;
    if !force && job.session_files().has_shell() {
        return Err(kept(Failure::ShellIsOpen));
    }
    if !force && let Some(dirty) = uncommitted(job, &record).await? {
        return Err(Failure::DirtyRun(task, dirty));
    }
    job.stop_slow_work();
    let closed = terminal.close_if(liveness).await;
    closed.map_err(|it| kept(it.into()))?;
    fault_point("cleanup.session_closed");
    if !record.is_complete() {
        session::capture_session_id(job, &record).await;
        workflow::abort(job, &record).await.map_err(kept)?;
        record = archive::stop(job, STOPPED_BY_CLEANUP).await?;
    }
    let saved = archive::remove(job, &record, RemovalCause::Cleanup).await?;
    log_run!(info workspace::workspace_removed, record, "removed. {}", saved.join(". "));
    Ok(vec![Notice::Removed { record, saved }])
}

/// A workspace with no record. Only its path says whose it is: its marker could say anything.
async fn clean_up_orphan(job: &Job, force: bool, by_name: bool) -> Fallible<Notices> {
    let slug = job.slug.clone();
    let directory = job.context.config.worktree_directory().join(slug.as_str());
    let terminal = job.terminal_of(None).await?;
    let liveness = terminal.liveness().await?;
    if !directory.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return match (by_name && liveness.listed, force) {
            (false, _) => Ok(Vec::new()),
            (true, false) => Err(Failure::Unrecorded(slug, terminal.name)),
            (true, true) => {
                terminal.close().await?;
                Ok(vec![Notice::StrayClosed(terminal.name)])
            }
        };
    }
    if by_name && !force {
        return Err(Failure::Unrecorded(slug, directory.display().to_string()));
    }
    let is_live = liveness.live;
    if !by_name && (is_live || (!force && Marker::read(&directory).is_none())) {
        return Ok(vec![Notice::KeptOrphan {
            slug,
            directory,
            is_live,
        }]);
    }
    let (orphan, branch) = (directory.clone(), job.context.branch_for(&slug));
    let workspace = job
        .on_disk(move |job| job.workspaces().rebuild_orphan(&orphan, &branch))
        .await?;
    if !force && let Some(dirty) = job.uncommitted(&workspace, &[]).await {
        return Err(Failure::DirtyOrphan(slug, directory, dirty));
    }
    terminal.close_if(liveness).await?;
    let name = Store::archive_name("orphan", Timestamp::now());
    let saved = archive::remove_orphan(job, workspace, name).await?;
    let (path, notes) = (directory.display(), saved.join(". "));
    tracing::info!(
        module = "workspace",
        event = "orphan_removed",
        "removed {path}. {notes}"
    );
    Ok(vec![Notice::OrphanRemoved { directory, saved }])
}

/// It comes again at every poll, so it reports each reason for keeping the workspace only once.
pub(super) async fn reap(job: &Job) -> Fallible<Notices> {
    const DIRTY: &str = "the workspace is dirty";
    let Some(record) = job.saved().await?.record else {
        return Ok(Vec::new());
    };
    let Phase::Complete {
        reap_skipped,
        reap_given_up,
        ..
    } = &record.phase
    else {
        return Ok(Vec::new());
    };
    let (task, reported) = (record.task_id.clone(), reap_skipped.as_deref());
    let skip = |why: &str| {
        let (why, gives_up) = (why.to_owned(), false);
        job.apply(Change::ReapSkipped { why, gives_up })
    };
    job.apply(Change::TaskTerminal(true)).await?;
    let (terminal, liveness) = job.look_at(&record).await?;
    if let Some(why) = liveness.in_use(&job.context, &record) {
        return skip(why).await.map(|_| Vec::new());
    }
    match uncommitted(job, &record).await? {
        Some(_) if reported == Some(DIRTY) => return Ok(Vec::new()),
        Some(dirty) => {
            skip(DIRTY).await?;
            log_run!(warn workspace::reap_skipped_dirty, record, "its task is closed, but {dirty}");
            return Ok(vec![Notice::ClosedButDirty(task, dirty)]);
        }
        None if *reap_given_up => return Ok(Vec::new()),
        None => {}
    }
    job.stop_slow_work();
    terminal.close_if(liveness).await?;
    let saved = match archive::remove(job, &record, RemovalCause::Reap).await {
        Err(failure) if reported == Some(&failure.text()) => return Ok(Vec::new()),
        removed => removed?,
    };
    let notes = saved.join(". ");
    log_run!(info workspace::workspace_reaped, record,
        "its task is closed, so its workspace was archived and removed. {notes}");
    Ok(vec![Notice::Reaped { task, saved }])
}

pub(super) async fn flag_terminal(job: &Job, terminal: bool) -> Fallible<Notices> {
    let record = job.apply(Change::TaskTerminal(terminal)).await?;
    if terminal {
        let state = record.state();
        log_run!(warn run::task_closed_while_unfinished, record,
            "its task is closed, but its run is {state}; crew leaves it alone");
    }
    Ok(Vec::new())
}

pub(super) async fn close_finished_session(job: &Job) -> Fallible<Notices> {
    let record = job.record().await?;
    let (terminal, liveness) = job.look_at(&record).await?;
    if record.is_complete() && liveness.in_use(&job.context, &record).is_none() {
        terminal.close().await?;
        log_run!(info session::finished_session_closed, record,
            "closed its session, since more finished sessions were open than there are slots");
    }
    Ok(Vec::new())
}
