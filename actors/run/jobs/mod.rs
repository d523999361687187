//! A run's jobs. Each is a function that gets a [`Job`] and returns a typed result.
//!
//! `JobRequest::kind` says which lane each runs in, so a job that changes the run's lifecycle knows
//! that no other is doing so.

mod archive;
mod cleanup;
mod done;
mod intervention;
mod launch;
mod lease;
mod messages;
mod provision;
mod pull_requests;
mod recovery;
mod remote_branch;
mod report;
mod restack;
mod resume;
mod session;
mod ticket_gate;
mod verification;
mod workflow;

use std::time::Duration;

use crew_context::Prompting::Start;
use crew_control::{Action, Data};
use crew_run::{Change, Lane, RunRecord, TaskId};

use super::job::Job;
use super::message::{JobRequest, Message};
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::supervision::blocking;

/// How long one `done` request waits before it says that verification is still running.
const VERIFICATION_PATIENCE: Duration = Duration::from_secs(1);
/// Long enough for the last approval to return with the run complete.
const WORKFLOW_PATIENCE: Duration = Duration::from_secs(2);

/// `record` is the run as the job starts.
pub(super) async fn carry_out(
    job: &mut Job,
    request: JobRequest,
    record: Option<Record>,
    came_for: Option<TaskId>,
) -> Fallible<Notices> {
    if let Some(record) = record.filter(|_| !matches!(request, JobRequest::Launch(..))) {
        if request.is_stale(&job.session, &record) {
            return Err(Failure::StaleSession);
        }
        adopt_context(job, &request, &record).await?;
        if request.resumes_unasked() {
            lease::confirm_before_resume(job, &record).await?;
        }
    }
    match request {
        JobRequest::Launch(new, fetches) => launch::launch(job, *new, fetches, Start(None)).await,
        JobRequest::Asked(action) => match action {
            Action::Pause { reason } => resume::pause(job, Change::Paused { reason }).await,
            Action::Resume {
                fresh,
                restore,
                message,
            } => resume::resume(job, fresh, restore, message).await,
            Action::CleanUp { force } => cleanup::clean_up(job, force, came_for).await,
            Action::Workflow(answer) => workflow::answer(job, answer).await,
            Action::WorkflowAsSeen(answer, seen) => {
                workflow::answer_as_seen(job, answer, seen).await
            }
            Action::Report(report) => report::report(job, report).await,
            // The actor answers these itself while a launch waits for them.
            Action::SessionOpened => Err(Failure::NotLaunching),
            Action::AgentStarted => recovery::reconcile(job).await,
            Action::AgentEnded(end) => session::agent_ended(job, end).await,
            Action::HostRefused { host } => {
                job.on_refused()(host);
                Ok(Vec::new())
            }
        },
        JobRequest::CleanUpIfIdle(force) => cleanup::clean_up_if_idle(job, force).await,
        JobRequest::CleanUpIfMerged(force) => cleanup::clean_up_if_merged(job, force).await,
        JobRequest::CleanUpIfDelivered(force) => cleanup::clean_up_if_delivered(job, force).await,
        JobRequest::Reconcile | JobRequest::Recover => recovery::reconcile(job).await,
        JobRequest::Reap => cleanup::reap(job).await,
        JobRequest::FlagTerminal(terminal) => cleanup::flag_terminal(job, terminal).await,
        JobRequest::CloseFinishedSession => cleanup::close_finished_session(job).await,
        JobRequest::TendArchive(directory) => archive::tend(job, directory).await,
        JobRequest::SessionEnded(end) => session::record_end(job, end).await,
        JobRequest::Intervene(intervention) => intervention::intervene(job, intervention).await,
        JobRequest::CountWork(time) => job.apply(Change::Worked(time)).await.and(Ok(Vec::new())),
        JobRequest::TakeNews(listed) => messages::take_news(job, *listed).await,
        JobRequest::DeliverMessages(route) => messages::deliver(job, route).await,
        JobRequest::ResumeLost => intervention::resume_lost(job).await,
        JobRequest::ResumeIfLost => intervention::resume_if_lost(job).await,
        JobRequest::Save(change) => job.apply(*change).await.and(Ok(Vec::new())),
        JobRequest::Restack(repo) => restack::restack(job, repo).await,
        JobRequest::TendPullRequests(tending) => pull_requests::tend(job, tending).await,
        JobRequest::TakeIn(take_in) => remote_branch::take_in(job, take_in).await,
        JobRequest::Verify(checks) => verification::verify(job, checks).await,
        JobRequest::RunRoles | JobRequest::RunRolesIfIdle => workflow::run_roles(job).await,
        JobRequest::RolesEnded(run_id, advanced, stop) => {
            workflow::roles_ended(job, run_id, *advanced, stop).await
        }
    }
}

/// Gives a verification or a role that the job began a moment to end before its caller is answered.
/// The job's own lane is free by then.
pub(super) async fn await_what_it_began(
    job: &Job,
    asked: Option<Action>,
    result: Fallible<Notices>,
) -> Fallible<Notices> {
    let ends = async |lane, patience| {
        let ended = job.actor.call(move |it| Message::AwaitJob(lane, it));
        tokio::time::timeout(patience, ended).await.is_ok()
    };
    let mut notices = result?;
    match (notices.last_mut(), asked) {
        // A temporary host would leave, and forget the verification, before the caller asked again.
        (Some(Notice::Data(Data::Verifying)), Some(done))
            if ends(Lane::Verification, VERIFICATION_PATIENCE).await =>
        {
            return job.hand_over(JobRequest::Asked(done)).await;
        }
        (Some(Notice::WorkflowAnswered(record)), _) => {
            ends(Lane::Roles, WORKFLOW_PATIENCE).await;
            *record = job.record().await?;
        }
        _ => {}
    }
    Ok(notices)
}

/// Work on a run follows the config that dispatched it. A run that is confined stays so, whoever
/// happens to host the tree, unless a person resumes it with the sandbox off. Its removal does not
/// need a sandbox that is broken.
async fn adopt_context(job: &mut Job, request: &JobRequest, record: &RunRecord) -> Fallible<()> {
    let is_resume = matches!(request, JobRequest::Asked(Action::Resume { .. }));
    let stays_confined = record.is_sandboxed() && (!is_resume || record.workflow().is_some());
    let (context, file) = (job.context.clone(), record.config_file.clone());
    let is_cleanup = request.is_cleanup();
    let adopted = blocking(move || {
        let context = context.for_config(file.as_deref())?;
        let is_broken = || is_cleanup && crew_sandbox::availability(&context.environment).is_err();
        match stays_confined && !context.sandboxed && !is_broken() {
            true => context.confining(),
            false => Ok(context),
        }
    });
    job.context = adopted.await?;
    Ok(())
}
