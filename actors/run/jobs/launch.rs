//! A new run, in order: save the intent, take the lease, claim, provision, launch.

use std::sync::Arc;

use crew_context::Prompting;
use crew_context::fleet::Refusal;
use crew_dispatch::{Skip, SkipReason, Subject};
use crew_durable::fault_point;
use crew_protocol::{Event, Reason, Task, UpdateResult};
use crew_run::{Change, NewRun, RunRecord};
use crew_workspace::FetchCache;
use jiff::Timestamp;

use super::lease;
use super::messages::fetch_brief;
use super::provision::{
    Foundations, apply_and_roll_back, catch_up, foundations, journal, note_missing_blockers,
    provision, roll_back,
};
use super::recovery::{abandon_start, undo_start};
use super::session::{self, Opened};
use crate::dispatcher::message::{self as dispatcher, Health};
use crate::results::{
    Failure, Fallible, Notice, Notices, Record, STOPPED_BY_CLEANUP, describe_start,
};
use crate::run::job::{Job, log_run};
use crate::run::message::{JobRequest, Message};
use crate::run::writer::Edit;
use crate::supervision::blocking;

pub(super) async fn launch(
    job: &Job,
    mut new: NewRun,
    fetches: FetchCache,
    prompting: Prompting,
) -> Fallible<Notices> {
    let task = new.task_id.clone();
    let attempt = async {
        // Settled before the claim, because a blocker that lands or is restacked meanwhile could
        // conflict with the others for a moment, and that must not fail the task.
        let intended = RunRecord::intend(new.clone(), None, Timestamp::now());
        let foundations = foundations(job, &intended)
            .await
            .map_err(|error| skipped(error.to_string()))?;
        // A task must not start without its comments, nor a lease move for a task that cannot start.
        let brief = fetch_brief(job, &new.task_id, &new.task).await;
        new.brief = brief.map_err(skipped)?;
        let claimed = claim(job, new, Some(&fetches)).await;
        if claimed.is_err() && job.saved().await?.record.is_none() {
            job.on_disk(|job| drop(std::fs::remove_dir_all(job.session_files().downloads())))
                .await;
        }
        let record = claimed?;
        set_up(job, record, (fetches, foundations), prompting).await
    };
    attempt.await.map_err(|failure| match failure {
        Failure::Skipped(_) => failure,
        _ => {
            tracing::error!(module = "run", event = "start_failed", taskId = %task, "{}", failure.text());
            Failure::DidNotStart(task, Box::new(failure))
        }
    })
}

pub(super) fn new_follow_up(job: &Job, record: &RunRecord) -> Fallible<NewRun> {
    if let Some(loss) = record.lease_loss() {
        return Err(Failure::Other(format!(
            "{} can have no follow-up: {loss}",
            record.task_id
        )));
    }
    let source = job.context.source(&record.source).map_err(Failure::Other)?;
    Ok(NewRun {
        task_id: record.task_id.clone(),
        task: Task {
            title: record.title.clone().unwrap_or_default(),
            description: record.description.clone(),
            url: record.url.clone(),
            ..Task::default()
        },
        slug: job.slug.clone(),
        agent_profile: record.agent_profile.clone(),
        repos: record.repos.clone(),
        branch: job.context.branch_for(&job.slug),
        workspace_directory: record.workspace_directory.clone(),
        config_file: Some(job.context.config.file.clone()),
        read_only_source: source.read_only(),
        follow_up: true,
        brief: Default::default(),
        workflow: None,
        waited_since: None,
        lease_revision: None,
    })
}

pub(super) fn skipped(why: impl Into<String>) -> Failure {
    Failure::Skipped(Skip::ineligible(why))
}

/// Fails with [`Failure::Skipped`] if no run comes of it. With `fetches`, the repos are fetched meanwhile.
pub(super) async fn claim(
    job: &Job,
    new: NewRun,
    fetches: Option<&FetchCache>,
) -> Fallible<Record> {
    job.try_delivery().await;
    let saved = job.saved().await?;
    if let Some((_, writeback)) = saved.next_writeback() {
        let why = writeback.why_pending();
        return Err(skipped(format!(
            "its source has yet to hear how the last run ended: {why}"
        )));
    }
    // Found out now, there is no claim to release.
    if let Some(failure) = job.peers.sources.throttled(new.task_id.source()).await {
        return Err(skipped(format!("its source is throttled: {failure}")));
    }
    if let Some(previous) = &saved.record {
        require_replaceable(job, previous, &new).await?;
        let journal = journal(job, previous);
        blocking(move || crew_workspace::keep(&journal)).await?;
    }
    let previous = saved.record.map(Arc::unwrap_or_clone);
    let revision = new.lease_revision;
    let record = RunRecord::intend(new, previous, Timestamp::now());
    job.edit(Edit::Create(Box::new(record.clone()))).await?;
    if let Err(refused) = lease::take(job, &record, revision).await {
        job.edit(Edit::Abandon(None)).await?;
        return Err(refused);
    }
    // The fetch and the claim each wait for a server, and a fetch commits crew to nothing.
    if let Some(fetches) = fetches.cloned() {
        let (workspaces, repos) = (job.stoppable_workspaces(), record.repos.clone());
        job.actor
            .spawn(blocking(move || workspaces.fetch_ahead(&repos, &fetches)));
    }
    let (run_id, follow_up) = (record.run_id.0.clone(), record.follow_up);
    let claim = Event::Claimed { run_id, follow_up };
    let sources = &job.peers.sources;
    let claimed = sources.update(&job.context, &record.task_id, claim).await;
    fault_point("claim.sent");
    let why = match claimed {
        Ok(UpdateResult::Ok) => {
            let record = job.apply(Change::ClaimAccepted).await?;
            match close_previous_session(job, &record).await? {
                None => return Ok(record),
                Some(in_use) => in_use.to_owned(),
            }
        }
        Ok(UpdateResult::Rejected { reason: detail }) => {
            job.edit(Edit::Abandon(None)).await?;
            return Err(Failure::Skipped(Skip {
                detail,
                ..Skip::new(SkipReason::ClaimRejected, "")
            }));
        }
        // The claim may have landed all the same, so it is released.
        Err(failure) => format!("the claim failed: {failure}"),
    };
    job.edit(Edit::Abandon(record.release(&why))).await?;
    job.actor.tell(Message::Deliver(None));
    Err(skipped(why))
}

async fn require_replaceable(job: &Job, previous: &RunRecord, new: &NewRun) -> Fallible<()> {
    if previous.task_id != new.task_id {
        return Err(skipped(format!("{} holds its slug", previous.task_id)));
    }
    if !previous.is_complete() {
        return Err(skipped(format!(
            "it already has a run, which is {}",
            previous.state()
        )));
    }
    if previous.removal().is_some() {
        return Err(skipped("its workspace is being removed"));
    }
    if new.follow_up {
        return Ok(());
    }
    let (_, liveness) = job.look_at(previous).await?;
    liveness
        .in_use(&job.context, previous)
        .map_or(Ok(()), |why| Err(skipped(why)))
}

/// For a re-run. Somebody may have attached since the check before the claim; then it says so.
async fn close_previous_session(job: &Job, record: &RunRecord) -> Fallible<Option<&'static str>> {
    let Some(previous) = record.previous().filter(|_| !record.follow_up) else {
        return Ok(None);
    };
    let (terminal, liveness) = job.look_at(previous).await?;
    let in_use = liveness.in_use(&job.context, previous);
    if in_use.is_none() {
        terminal.close_if(liveness).await?;
    }
    Ok(in_use)
}

async fn set_up(
    job: &Job,
    record: Record,
    (fetches, foundations): (FetchCache, Foundations),
    prompting: Prompting,
) -> Fallible<Notices> {
    let provisioning = async {
        let mut provisioned =
            provision(job, &record, journal(job, &record), fetches, foundations).await?;
        let mut reused = provisioned.workspace.worktrees.clone();
        reused.retain(|worktree| provisioned.reused.contains(&worktree.repo));
        (provisioned.warnings).extend(catch_up(job, &record, reused).await?);
        let worktrees = provisioned.workspace.worktrees.clone();
        (provisioned.warnings).extend(note_missing_blockers(job, &record, worktrees).await);
        let confirmed = lease::confirm_before_launch(job, &record).await;
        Ok::<_, crew_workspace::Error>(confirmed.map(|()| provisioned))
    };
    let provisioned = match provisioning.await {
        Ok(Ok(provisioned)) => provisioned,
        _ if job.actor.life.cancellation.is_cancelled() => {
            undo_start(job, &record).await?;
            return Err(Failure::Interrupted);
        }
        _ if job.slow_work.is_cancelled() => {
            let (worktrees, message) =
                (roll_back(job, &record).await, STOPPED_BY_CLEANUP.to_owned());
            job.apply(Change::Withdrawn { worktrees, message }).await?;
            return Ok(vec![Notice::Withdrawn(record.task_id.clone())]);
        }
        Ok(Err(Refusal::Unreachable(why))) => {
            // The error may name the database's host, which is not for a tracker.
            abandon_start(job, &record, "its lease could not be confirmed").await?;
            return Err(skipped(why));
        }
        Ok(Err(lost)) => {
            let (worktrees, message) = (roll_back(job, &record).await, lost.to_string());
            job.apply(Change::Withdrawn { worktrees, message }).await?;
            return Err(Failure::other(lost));
        }
        Err(error) => return fail(job, &record, Reason::Provision, error.into()).await,
    };
    let prepared = record
        .repos
        .iter()
        .filter(|it| !provisioned.reused.contains(it));
    let works = dispatcher::Message::Health(subjects(prepared), Health::Works, None);
    job.peers.dispatcher.tell(works);
    let warning = |warning| Notice::Warning(format!("{}: {warning}", record.task_id));
    let mut notices: Notices = provisioned.warnings.iter().map(warning).collect();
    if record.workflow().is_some() {
        job.apply(Change::Provisioned {
            worktrees: provisioned.workspace.worktrees,
            session: None,
            session_id: None,
        })
        .await?;
        let record = job.apply(Change::AgentStarted).await?;
        job.begin(JobRequest::RunRoles);
        let started = describe_start(&record, None);
        log_run!(info run::task_workflow_started, record, "started {started}");
        notices.push(Notice::Started {
            record,
            attach: None,
        });
        return Ok(notices);
    }
    let opening = match session::prepare(job, &record, provisioned.workspace, prompting).await {
        Ok(opening) => opening,
        Err(failure) => return fail(job, &record, Reason::Launch, failure).await,
    };
    let (session, session_id) = (Some(opening.mark.clone()), opening.session_id.clone());
    let record = job
        .apply(Change::Provisioned {
            worktrees: opening.worktrees.clone(),
            session,
            session_id,
        })
        .await?;
    let attach = Some(opening.terminal.access_hint(&job.context));
    match session::open(job, &record, opening).await {
        Ok(Opened::Started(sent)) => notices.extend(sent),
        Ok(Opened::Ended(end)) => {
            return Ok(ended_at_start(session::ended(job, &record, end).await?));
        }
        Err(failure) => return fail(job, &record, Reason::Launch, failure).await,
    }
    let record = job.apply(Change::AgentStarted).await?;
    let started = describe_start(&record, attach.as_deref());
    log_run!(info run::run_started, record, "started {started}");
    notices.push(Notice::Started { record, attach });
    Ok(notices)
}

async fn fail(job: &Job, record: &RunRecord, reason: Reason, cause: Failure) -> Fallible<Notices> {
    let message = cause.text();
    if reason == Reason::Launch {
        let failed = Health::failed(record, record.task_id.0.clone(), Some(&message));
        job.tell_of_profile(record, failed).await;
    } else if let Failure::Workspace(error) = &cause
        && !error.is_the_tasks()
    {
        let repos = error.repo().map_or(&record.repos[..], std::slice::from_ref);
        let failed = Health::failed(record, record.run_id.0.clone(), Some(&message));
        job.tell_dispatcher(subjects(repos.iter()), failed).await;
    }
    Ok(ended_at_start(
        apply_and_roll_back(job, Change::SetUpFailed { reason, message }).await?,
    ))
}

fn subjects<'a>(repos: impl Iterator<Item = &'a String>) -> Vec<Subject> {
    repos.cloned().map(Subject::Repo).collect()
}

fn ended_at_start(record: Record) -> Notices {
    if let (Some(reason), Some(message)) = (record.rolled_back(), record.completion_message()) {
        log_run!(error run::set_up_failed, record, %reason, "failed to {reason}: {message}");
    }
    vec![Notice::EndedAtStart(record)]
}
