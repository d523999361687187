//! `pause` and `resume`.

use crew_context::Prompting;
use crew_control::Data;
use crew_run::{Change, Nudge, ParkingCause, SessionEnd, State};
use crew_workspace::{FetchCache, Workspace};

use super::launch::{launch, new_follow_up};
use super::provision::{Foundations, add_to_workspace, catch_up, provision};
use super::session::{self, Opened};
use super::{archive, recovery, workflow};
use crate::dispatcher::message::Health;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};

/// `paused` is the change that says why.
pub(super) async fn pause(job: &Job, paused: Change) -> Fallible<Notices> {
    let record = job.record().await?;
    let task = record.task_id.clone();
    let refused = |why| Failure::CannotPause(task.clone(), why);
    record.require_agent_may_work().map_err(refused)?;
    job.stop_slow_work();
    // Closed first: a crash in between then leaves a run that reconcile pauses.
    if record.workflow().is_none() {
        job.terminal(&record).await?.close().await?;
        session::capture_session_id(job, &record).await;
    }
    job.apply(Change::AgentStarted).await?;
    job.apply(paused).await?;
    // A role that was waiting for its lane may have begun meanwhile.
    job.stop_slow_work();
    log_run!(info run::run_paused, record, "paused");
    let unpublished = job.on_disk(move |job| crew_context::publish(&job.context, &record));
    let warnings = unpublished.await.into_iter().map(Notice::Warning);
    Ok([Notice::Paused(task)].into_iter().chain(warnings).collect())
}

pub(super) async fn resume(
    job: &Job,
    fresh: bool,
    restore: bool,
    message: Option<String>,
) -> Fallible<Notices> {
    if job.context.sandboxed {
        let availability = job.on_disk(|job| crew_sandbox::availability(&job.context.environment));
        availability.await.map_err(Failure::other)?;
    }
    let mut notices = Vec::new();
    if restore {
        notices = archive::restore(job).await?;
    }
    recovery::recover(job).await?;
    let record = job.record().await?;
    let task = record.task_id.clone();
    require_directory(&record)?;
    let takes_effect = match record.workflow() {
        Some(_) => record.state() == State::Paused && message.is_none(),
        None => !record.is_live() || message.is_some(),
    };
    if takes_effect {
        job.apply(Change::PersonSteppedIn).await?;
    }
    notices.push(Notice::Data(Data::Resumed(job.slug.clone())));
    notices.extend(
        record
            .lease_loss()
            .filter(|_| !record.is_complete())
            .map(Notice::Warning),
    );
    if record.workflow().is_some() {
        // An ended workflow has nothing to reopen, so restoring it was the whole request.
        match restore && record.is_complete() && message.is_none() {
            true => notices.push(Notice::WorkflowRestored(task)),
            false => notices.extend(workflow::resume(job, &record, message.is_some()).await?),
        }
        return Ok(notices);
    }
    if record.state() != State::Running {
        require_workspace(job, &record).await?;
        job.tell_of_profile(&record, Health::Works).await;
        notices.extend(job.slot_notice());
    } else if takes_effect
        && record
            .parked()
            .is_some_and(|it| it.cause == ParkingCause::ProviderError)
    {
        job.tell_of_profile(&record, Health::Works).await;
    }
    let has_message = message.is_some();
    let prompting = if fresh {
        Prompting::Start(message)
    } else {
        Prompting::Resume(message)
    };
    let resuming = async {
        match record.state() {
            State::Complete => follow_up(job, &record, prompting).await,
            State::Paused => reopen(job, &record, prompting, None).await,
            _ => Ok(vec![reach_running(job, &record, prompting).await?]),
        }
    };
    let resumed = match has_message {
        true => job.asking_for_changes(&record, resuming).await,
        false => resuming.await,
    };
    notices.extend(resumed.unwrap_or_else(|failure| vec![Notice::Failed(failure)]));
    Ok(notices)
}

fn require_directory(record: &Record) -> Fallible<()> {
    let directory = &record.workspace_directory;
    match directory.is_dir() && record.removal().is_none() {
        true => Ok(()),
        false => Err(Failure::NoWorkspace(
            record.task_id.clone(),
            directory.clone(),
        )),
    }
}

/// Fails unless an agent could work in it.
pub(super) async fn require_workspace(job: &Job, record: &Record) -> Fallible<()> {
    require_directory(record)?;
    for worktree in job.workspace(record).await?.worktrees {
        crew_workspace::require_clone(&worktree)?;
        crew_workspace::require_store(&worktree)?;
    }
    Ok(())
}

async fn reach_running(job: &Job, record: &Record, prompting: Prompting) -> Fallible<Notice> {
    let (task, terminal) = (record.task_id.clone(), job.terminal(record).await?);
    match prompting {
        Prompting::Start(_) => Err(Failure::FreshWhileRunning(task)),
        Prompting::Resume(Some(message)) => {
            session::send_message(job, record, &terminal, &message).await
        }
        Prompting::Resume(None) => {
            let attach = terminal.access_hint(&job.context);
            Ok(Notice::AlreadyRunning { task, attach })
        }
    }
}

/// With a `nudge` if no person asked for it.
pub(super) async fn reopen(
    job: &Job,
    record: &Record,
    prompting: Prompting,
    nudge: Option<Nudge>,
) -> Fallible<Notices> {
    let workspace = mended_workspace(job, record).await?;
    let (warnings, opening) = tokio::join!(
        catch_up(job, record, workspace.worktrees.clone()),
        session::prepare(job, record, workspace, prompting)
    );
    let (warnings, opening) = (warnings?, opening?);
    if opening.worktrees != record.worktrees {
        let (repos, worktrees) = (Vec::new(), opening.worktrees.clone());
        job.apply(Change::WorktreesChanged { repos, worktrees })
            .await?;
    }
    let attach = opening.terminal.access_hint(&job.context);
    let (session, session_id) = (Some(opening.mark.clone()), opening.session_id.clone());
    let record = job
        .apply(Change::Resumed {
            session,
            session_id,
            nudge,
        })
        .await?;
    let end = match session::open(job, &record, opening).await {
        Ok(Opened::Started(_)) => {
            log_run!(info run::run_resumed, record, "resumed");
            let warnings = warnings.into_iter().map(Notice::Warning);
            return Ok(warnings
                .chain([Notice::Resumed { record, attach }])
                .collect());
        }
        Ok(Opened::Ended(end)) => end,
        Err(failure) => SessionEnd {
            last_screen: Some(failure.text()),
            is_accidental: nudge.is_some(),
            ..SessionEnd::default()
        },
    };
    let record = session::ended(job, &record, end.clone()).await?;
    Ok(vec![Notice::EndedAtResume(record, end)])
}

/// The workspace, with any worktree that was deleted by hand back on its branch.
async fn mended_workspace(job: &Job, record: &Record) -> Fallible<Workspace> {
    let workspace = job.workspace(record).await?;
    if workspace.worktrees.iter().all(crew_workspace::is_present) {
        return Ok(workspace);
    }
    let mend = async |journal| {
        provision(job, record, journal, FetchCache::new(), Foundations::new()).await
    };
    Ok(add_to_workspace(job, mend).await?.workspace)
}

pub(super) async fn follow_up(
    job: &Job,
    record: &Record,
    prompting: Prompting,
) -> Fallible<Notices> {
    let profile = job.context.profile_of(record).map_err(Failure::Other)?;
    let can_adopt = job.session_files().agent_is_running();
    if matches!(prompting, Prompting::Resume(_)) && !profile.can_resume() && !can_adopt {
        let profile = profile.name.clone();
        return Err(Failure::other(crew_session::LaunchError::CannotResume {
            profile,
        }));
    }
    let new = new_follow_up(job, record)?;
    match launch(job, new, FetchCache::new(), prompting).await {
        Err(Failure::Skipped(skip)) => Err(Failure::FollowUpSkipped(record.task_id.clone(), skip)),
        launched => launched,
    }
}
