//! Moves a run into the archive and out again. Nothing is removed before it is archived.

use std::iter::once;
use std::path::{Path, PathBuf};

use crew_context::{KEPT, is_due_to_expire, workspace_is_gone};
use crew_durable::fault_point;
use crew_protocol::Outcome;
use crew_run::{ArchivedRun, Change, Conclusion, Phase, Removal, RemovalCause, RunRecord, Store};
use crew_workspace::{Error, Workspace};
use jiff::Timestamp;

use super::workflow;
use crate::dispatcher::message as dispatcher;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::writer::Edit;

/// Completes an unfinished run, so that it can be removed.
pub(super) async fn stop(job: &Job, message: &str) -> Fallible<Record> {
    let conclusion = Conclusion::new(Outcome::Stopped, Some(message.to_owned()));
    job.apply(Change::CompletionRequested(conclusion)).await
}

/// Archives and removes a complete run that has no session. Safe to repeat after a crash.
/// Returns what was saved, and where.
pub(super) async fn remove(
    job: &Job,
    record: &Record,
    cause: RemovalCause,
) -> Fallible<Vec<String>> {
    let (at, notes) = (
        Timestamp::now(),
        workflow::notes_for_archive(job, record).await,
    );
    let archive = Store::archive_name(record.run_id.as_str(), at);
    let begun = Removal {
        archive,
        at,
        cause,
        notes,
    };
    let record = job.apply(Change::RemovalBegan(begun.clone())).await?;
    let Removal {
        archive,
        cause,
        mut notes,
        ..
    } = record.removal().cloned().unwrap_or(begun);
    let directory = job.context.store.archive_directory(&job.slug, &archive);
    let (removed, archived_in) = (record.clone(), directory.clone());
    let archived = job.on_disk(move |job| {
        let archived = job
            .context
            .workspace_of(&removed)
            .and_then(|it| archive_workspace(job, &it, &archive));
        let is_untouched = || {
            crew_workspace::unfinished_removal(&archived_in).is_none()
                && !workspace_is_gone(&job.context, &removed)
        };
        archived.map_err(|error| (Box::new(error), is_untouched()))
    });
    match archived.await {
        Ok(saved) => notes.extend(saved),
        Err((error, is_untouched)) => {
            if is_untouched {
                abandon(job, cause, &error).await?;
            }
            return Err(Failure::Workspace(*error));
        }
    }
    let mut archived = RunRecord {
        pending_writebacks: Default::default(),
        ..(*record).clone()
    };
    if let Phase::Complete {
        removal: Some(removal),
        ..
    } = &mut archived.phase
    {
        removal.notes.clone_from(&notes);
    }
    job.on_disk(move |job| {
        archive_belongings(job, &directory)?;
        Fallible::Ok(job.context.store.save_archived(&directory, &archived)?)
    })
    .await?;
    fault_point("removal.record_archived");
    // The re-listing memory must be saved before the record that it comes from is gone.
    let remembered = job.peers.dispatcher.call(dispatcher::Message::Remember);
    remembered.await?.map_err(Failure::Other)?;
    job.edit(Edit::Forget).await?;
    Ok(notes)
}

async fn abandon(job: &Job, cause: RemovalCause, error: &Error) -> Fallible<()> {
    job.apply(Change::RemovalAbandoned).await?;
    if cause == RemovalCause::Reap {
        let gives_up = matches!(error, Error::CopyFailed { .. });
        let why = match gives_up {
            true => format!("copying it to the archive failed: {error}"),
            false => error.to_string(),
        };
        job.apply(Change::ReapSkipped { why, gives_up }).await?;
    }
    Ok(())
}

/// For a workspace that has no record.
pub(super) async fn remove_orphan(
    job: &Job,
    workspace: Workspace,
    name: String,
) -> Fallible<Vec<String>> {
    job.on_disk(move |job| {
        let saved = archive_workspace(job, &workspace, &name)?;
        archive_belongings(job, &job.context.store.archive_directory(&job.slug, &name))?;
        Ok(saved)
    })
    .await
}

fn archive_workspace(job: &Job, workspace: &Workspace, name: &str) -> Result<Vec<String>, Error> {
    let (workspaces, slug) = (job.workspaces(), &job.slug);
    let directory = job.context.store.archive_directory(slug, name);
    let _ = workspaces.roll_back(&job.session_files().directory.join("verification.json"));
    let archived = workspaces.archive_and_remove(workspace, &directory, &format!("{slug}/{name}"));
    if let (Err(_), Some(parent)) = (&archived, directory.parent()) {
        // This goes only if the task has no other archive.
        let _ = std::fs::remove_dir(parent);
    }
    Ok(archived?.sentences)
}

fn archive_belongings(job: &Job, archive: &Path) -> Fallible<()> {
    for (live, archived) in belongings(job, archive) {
        move_directory(live, archived)?;
    }
    remove_session_files(job);
    Ok(())
}

pub(super) fn remove_session_files(job: &Job) {
    let _ = crew_sandbox::remove_files(&job.context.paths.sandbox_directory(job.slug.as_str()));
    let _ = std::fs::remove_dir_all(job.session_files().directory);
}

pub(super) async fn restore(job: &Job) -> Fallible<Notices> {
    if let Some(record) = job.saved().await?.record {
        if record.removal().is_some() {
            remove(job, &record, RemovalCause::Cleanup).await?;
        } else if record.workspace_directory.is_dir() || !record.is_complete() {
            return Ok(vec![Notice::NotArchived(record.task_id.clone())]);
        }
    }
    let restored = job.on_disk(|job| {
        // A stale record had no workspace left; an earlier archive may hold it.
        let archive = job.context.store.archives(&job.slug).find(|it| {
            it.record
                .removal()
                .is_none_or(|it| it.cause != RemovalCause::Stale)
                && crew_workspace::is_restorable(&it.directory)
        });
        let archive = archive.ok_or_else(|| Failure::NothingArchived(job.slug.clone()))?;
        let restored = job.workspaces().restore(&archive.directory)?;
        for (live, archived) in belongings(job, &archive.directory) {
            if archived.is_dir() {
                let _ = std::fs::remove_dir_all(&live);
                move_directory(archived, live)?;
            }
        }
        Fallible::Ok((archive.record, restored))
    });
    let (mut record, restored) = restored.await?;
    (record.worktrees, record.task_terminal) = (restored.workspace.worktrees, false);
    if let Some(outcome) = record.outcome() {
        record.phase = Phase::complete(outcome, record.rolled_back());
    }
    log_run!(info workspace::workspace_restored, record, "restored from the archive");
    job.edit(Edit::Create(Box::new(record.clone()))).await?;
    let warnings = restored.warnings.into_iter().map(Notice::Warning);
    Ok(once(Notice::Restored(record.into()))
        .chain(warnings)
        .collect())
}

/// Finishes an orphan's interrupted removal, or expires an old archive.
pub(super) async fn tend(job: &Job, directory: PathBuf) -> Fallible<Notices> {
    let name = directory
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    match crew_workspace::unfinished_removal(&directory) {
        Some(workspace) if job.saved().await?.record.is_none() => {
            drop(remove_orphan(job, workspace, name).await?)
        }
        Some(_) => {}
        None => {
            job.on_disk(move |job| expire(job, &directory, &name))
                .await?
        }
    }
    Ok(Vec::new())
}

fn expire(job: &Job, directory: &Path, name: &str) -> Fallible<()> {
    if !is_due_to_expire(&job.context, directory) {
        return Ok(());
    }
    let kept = job.workspaces().expire(directory)?;
    let (slug, why) = (&job.slug, kept.join(" "));
    tracing::debug!(
        module = "workspace",
        event = "archive_expired",
        "expired the archive {slug}/{name}. {why}"
    );
    if !kept.is_empty() {
        crew_durable::write(&directory.join(KEPT), why.as_bytes())?;
    } else if let Some(parent) = directory.parent() {
        let _ = std::fs::remove_dir(parent);
    }
    Ok(())
}

/// The conversation and the workflow's documents: where each lives, and where it is archived.
fn belongings(job: &Job, archive: &Path) -> [(PathBuf, PathBuf); 2] {
    let (paths, slug) = (&job.context.paths, job.slug.as_str());
    [
        (
            paths.agent_home(slug),
            archive.join(ArchivedRun::AGENT_HOME),
        ),
        (paths.workflows_directory(slug), archive.join("workflows")),
    ]
}

/// Both ends are in the state directory. A missing source has been moved already, or never was.
fn move_directory(from: PathBuf, to: PathBuf) -> Fallible<()> {
    if !from.is_dir() {
        return Ok(());
    }
    crew_durable::create_private_directory(to.parent().unwrap_or(&to))?;
    std::fs::rename(&from, &to).map_err(|cause| Failure::NotMoved(from, to, cause))
}
