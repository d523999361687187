//! Carries out what [`crew_run::repair`] says that a run needs.

use crew_protocol::Reason;
use crew_run::{Change, Observed, ObservedSession, RemovalCause, Repair, RunRecord, Stage};

use super::provision::{apply_and_roll_back, roll_back};
use super::{archive, session, workflow};
use crate::results::{Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::writer::Edit;

const INTERRUPTED: &str = "crew was interrupted before the agent started";

pub(super) async fn reconcile(job: &Job) -> Fallible<Notices> {
    job.try_delivery().await;
    make_repairs(job, true).await
}

/// Ends whatever step the run was left in the middle of, before a person's command acts on it.
pub(super) async fn recover(job: &Job) -> Fallible<()> {
    make_repairs(job, false).await.map(drop)
}

/// One repair can lead to the next, as when an adopted session turns out to be gone.
async fn make_repairs(job: &Job, removes: bool) -> Fallible<Notices> {
    let (mut notices, mut made) = (Vec::new(), Vec::new());
    while let Some(record) = job.saved().await?.record {
        let looked_at = record.clone();
        let is_gone = job.on_disk(move |job| {
            removes && crew_context::workspace_is_gone(&job.context, &looked_at)
        });
        let mut observed = Observed {
            session: None,
            workspace_is_gone: is_gone.await,
        };
        if crew_run::repair(&record, observed) == Some(Repair::LookAtSession) {
            observed.session = Some(observe_session(job, &record).await?);
        }
        match crew_run::repair(&record, observed) {
            Some(Repair::FinishRemoval) if !removes => break,
            Some(repair) if !made.contains(&repair) => {
                made.push(repair);
                notices.extend(make_repair(job, record, repair).await?);
            }
            _ => break,
        }
    }
    Ok(notices)
}

/// A launch or a resume that was cut short may still have a host on its way, so this waits for it.
async fn observe_session(job: &Job, record: &RunRecord) -> Fallible<ObservedSession> {
    let terminal = job.terminal(record).await?;
    let has_started = match (record.session(), record.stage()) {
        (Some(mark), Some(Stage::Launching)) => terminal.agent_did_start(mark).await,
        (Some(mark), None) if terminal.files.is_launching(mark) => {
            terminal.agent_did_start(mark).await
        }
        (mark, _) => mark.is_some(),
    };
    let is_live = terminal.liveness().await?.live;
    Ok(ObservedSession {
        is_live,
        has_started,
    })
}

async fn make_repair(job: &Job, mut record: Record, repair: Repair) -> Fallible<Option<Notice>> {
    match repair {
        Repair::LookAtSession => {}
        Repair::FinishRemoval => {
            archive::remove(job, &record, RemovalCause::Cleanup).await?;
            log_run!(info workspace::removal_finished, record,
                "finished a removal that was interrupted");
        }
        Repair::SettleCompletion => drop(job.settle(&record).await?),
        Repair::ArchiveStale => {
            match job.look_at(&record).await? {
                (_, liveness) if liveness.live => return Ok(None),
                (terminal, liveness) => terminal.close_if(liveness).await?,
            }
            if !record.is_complete() {
                record = archive::stop(job, "its workspace was deleted").await?;
            }
            archive::remove(job, &record, RemovalCause::Stale).await?;
            log_collected_record(
                &record,
                "archived its record: no worktree or session was left",
            );
        }
        Repair::CarryOnWorkflow => workflow::carry_on(job, &record).await?,
        Repair::FinishRollback => {
            let left = roll_back(job, &record).await;
            job.apply(Change::RolledBack(left)).await?;
        }
        Repair::UndoStart => return undo_start(job, &record).await.map(Some),
        Repair::ArchiveStart => {
            let (reason, message) = (Reason::Interrupted, INTERRUPTED.to_owned());
            let stopped = apply_and_roll_back(job, Change::SetUpFailed { reason, message }).await?;
            archive::remove(job, &stopped, RemovalCause::Stale).await?;
            return Ok(Some(collected(&record)));
        }
        Repair::Adopt => {
            job.apply(Change::AgentStarted).await?;
            log_run!(info run::run_adopted, record,
                "adopted its session, whose launch had not been recorded");
        }
        Repair::Pause => {
            let mark = record.session().cloned();
            let end = job.on_disk(move |job| mark.map(|it| job.session_files().end_of(&it)));
            session::ended(job, &record, end.await.unwrap_or_default()).await?;
            return Ok(Some(Notice::SessionGone(record.task_id.clone())));
        }
    }
    Ok(None)
}

pub(super) async fn undo_start(job: &Job, record: &Record) -> Fallible<Notice> {
    abandon_start(job, record, INTERRUPTED).await?;
    Ok(collected(record))
}

/// Leaves the task as if it had never been claimed. Its source is told `why`.
pub(super) async fn abandon_start(job: &Job, record: &Record, why: &str) -> Fallible<()> {
    roll_back(job, record).await;
    if record.previous().is_none() {
        job.on_disk(|job| {
            archive::remove_session_files(job);
            let _ = std::fs::remove_dir_all(job.context.paths.agent_home(job.slug.as_str()));
        })
        .await;
    }
    job.edit(Edit::Abandon(record.release(why))).await?;
    job.try_delivery().await;
    Ok(())
}

fn collected(record: &RunRecord) -> Notice {
    log_run!(info workspace::reconcile_gc_worktree, record,
        "removed the worktrees that the interrupted start had made");
    log_run!(debug session::reconcile_gc_session, record, "no session of it is left");
    log_run!(debug sandbox::reconcile_gc_sandbox, record, "no sandbox files of it are left");
    log_collected_record(
        record,
        "its start was interrupted, so its claim is released",
    );
    Notice::StartCollected(record.task_id.clone())
}

fn log_collected_record(record: &RunRecord, why: &str) {
    log_run!(info run::reconcile_gc_run_record, record, "{why}");
}
