//! A backlog task in the gated workflow. The run is `running` while a role works, and `paused`,
//! holding no slot, while it waits for a person. The workflow's own state is the truth, so
//! going on after a crash is the same as going on after an approval.

use crew_control::WorkflowAnswer;
use crew_process::Cancellation;
use crew_protocol::{Artifact, Outcome};
use crew_run::{Change, Conclusion, RunId, State};
use crew_workflow::{Advanced, Delivery, Error, ExecutionMode, Need, TaskWorkflow};

use super::verification;
use crate::dispatcher::message::Health;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::JobRequest;

/// Roles have no session.
const RESUMED: Change = Change::Resumed {
    session: None,
    session_id: None,
    nudge: None,
};

async fn with_workflow<T: Send + 'static>(
    job: &Job,
    record: &Record,
    work: impl FnOnce(TaskWorkflow) -> Result<T, Error> + Send + 'static,
) -> Fallible<T> {
    let record = record.clone();
    job.on_disk(move |job| {
        let workflow = job.context.task_workflow(&record).map_err(Failure::Other)?;
        work(workflow).map_err(Failure::other)
    })
    .await
}

/// The record, if its roles are to work.
async fn due(job: &Job) -> Fallible<Option<Record>> {
    let record = job.saved().await?.record;
    Ok(record.filter(|it| it.state() == State::Running && !it.is_decided()))
}

/// Runs roles until a person is needed. Nobody waits for this job, so it logs its own failure.
pub(super) async fn run_roles(job: &Job) -> Fallible<Notices> {
    let ran = async {
        let Some(record) = due(job).await? else {
            return Ok(Vec::new());
        };
        super::messages::place_attachments(job, &record).await;
        let (logged, stop) = (record.clone(), job.slow_work.clone());
        let advanced = with_workflow(job, &record, move |workflow| {
            let is_apply = logged.workflow().is_some_and(|it| it.mode == "apply");
            let mode = if is_apply {
                ExecutionMode::Apply
            } else {
                ExecutionMode::Plan
            };
            workflow.start(&crew_context::workflow_request(&logged), mode)?;
            workflow.advance(
                &stop,
                &|step: &str| log_run!(info run::task_workflow_step, logged, "{step}"),
            )
        });
        let (run_id, advanced) = (record.run_id.clone(), Box::new(advanced.await));
        job.hand_over(JobRequest::RolesEnded(
            run_id,
            advanced,
            job.slow_work.clone(),
        ))
        .await
    };
    ran.await.inspect_err(|failure| {
        let (slug, why) = (&job.slug, failure.text());
        tracing::error!(
            module = "run",
            event = "workflow_not_recorded",
            "{slug}: {why}"
        );
    })
}

pub(super) async fn roles_ended(
    job: &Job,
    run_id: RunId,
    advanced: Fallible<Advanced>,
    stop: Cancellation,
) -> Fallible<Notices> {
    let Some(record) = due(job)
        .await?
        .filter(|it| it.run_id == run_id && !stop.is_cancelled())
    else {
        return Ok(Vec::new());
    };
    // Before the slot frees, or an expired login would claim the whole backlog.
    let saved = with_workflow(job, &record, |workflow| workflow.load()).await;
    let last_role = saved.ok().flatten().and_then(|mut run| run.roles.pop());
    let health = match advanced.is_err() || last_role.is_some_and(|role| role.used_fallback) {
        true => Health::failed(&record, run_id.0, None),
        false => Health::Works,
    };
    job.tell_of_profile(&record, health).await;
    let quoted = record.task_id.quoted();
    match advanced {
        Ok(Advanced::Complete(delivery)) => deliver(job, &record, delivery).await?,
        Ok(Advanced::NeedsPerson(need)) => {
            let (question, gate) = (
                need.explain(&quoted) + replies_on_ticket(job, &record, &need),
                need.gate.map(|gate| gate.to_string()),
            );
            log_run!(info run::task_workflow_waits, record, "{question}");
            job.apply(Change::WorkflowWaits { question, gate }).await?;
        }
        Err(why) => {
            let reason = format!("the workflow failed: {why}. `crew resume {quoted}` tries again");
            log_run!(error run::task_workflow_failed, record, "{reason}");
            job.apply(Change::WorkflowFailed(reason)).await?;
        }
    }
    Ok(Vec::new())
}

/// A source that gives a brief for a task with an address also reads its comments.
fn replies_on_ticket(job: &Job, record: &Record, need: &Need) -> &'static str {
    let source = job.context.source(&record.source);
    let has_brief = source.is_ok_and(|it| it.bundle().manifest.commands.brief.is_some());
    match need.gate {
        _ if !has_brief || record.url.is_none() => "",
        Some(_) => "\nOr comment `@crew approve` or `@crew reject FEEDBACK` on the ticket",
        None => "\nOr comment `@crew TEXT` on the ticket",
    }
}

async fn deliver(job: &Job, record: &Record, delivery: Delivery) -> Fallible<()> {
    let report = |kind: &str, locator, title, repo| {
        let kind = kind.to_owned();
        job.apply(Change::ArtifactReported(Artifact {
            kind,
            locator,
            title,
            repo,
            by_crew: false,
        }))
    };
    for (name, path) in delivery.documents {
        report(
            "document",
            path.display().to_string(),
            Some(name.to_string()),
            None,
        )
        .await?;
    }
    let promoted = record.clone();
    for why in job
        .on_disk(move |job| crew_context::publish(&job.context, &promoted))
        .await
    {
        log_run!(warn workspace::promotion_not_published, record, "{why}");
    }
    let mut conclusion = Conclusion::new(Outcome::Delivered, None);
    conclusion.waiver = delivery.waiver;
    if let (Some(commit), Some(repo)) = (delivery.commit, record.repos.first().cloned()) {
        report(
            "branch",
            record.branch.clone().unwrap_or_default(),
            None,
            Some(repo.clone()),
        )
        .await?;
        conclusion.commits.insert(repo.clone(), commit.clone());
        if !delivery.verification.is_empty() {
            let evidence = verification::evidence(repo, commit, &delivery.verification);
            job.apply(Change::Verified {
                evidence,
                output: None,
                leftovers: Vec::new(),
            })
            .await?;
        }
    }
    job.apply(Change::CompletionRequested(conclusion)).await?;
    log_run!(info run::task_workflow_delivered, record, "passed its last gate, and is delivered");
    Ok(())
}

pub(super) async fn answer(job: &Job, answer: WorkflowAnswer) -> Fallible<Notices> {
    let record = job.record().await?;
    if record.workflow().is_none() {
        return Err(Failure::NotInWorkflow(record.task_id.clone()));
    }
    if record.state() != State::Paused {
        return Err(Failure::WaitsForNobody(
            record.task_id.clone(),
            record.state(),
        ));
    }
    decide(job, &record, answer).await?;
    let mut notices = go_on(job).await?;
    notices.push(Notice::WorkflowAnswered(record));
    Ok(notices)
}

pub(super) async fn answer_as_seen(
    job: &Job,
    word: WorkflowAnswer,
    seen: crew_control::Seen,
) -> Fallible<Notices> {
    let record = job.record().await?;
    if seen.occasion != Some(record.pause_occasion()) || seen.commits != job.heads(&record).await {
        return Err(Failure::NotAsSeen(record.task_id.clone()));
    }
    answer(job, word).await
}

/// It changes only the workflow's own state.
pub(super) async fn decide(job: &Job, record: &Record, answer: WorkflowAnswer) -> Fallible<()> {
    let decided = with_workflow(job, record, move |workflow| match answer {
        WorkflowAnswer::Answer { answer } => workflow.answer(&answer),
        WorkflowAnswer::Approve { gate, note } => {
            workflow.approve(gate.as_deref(), note.as_deref())
        }
        WorkflowAnswer::Reject { gate, feedback } => workflow.reject(gate.as_deref(), &feedback),
        WorkflowAnswer::Waive { reason } => workflow.waive(&reason),
    });
    decided.await.map(drop)
}

/// Whether the workflow has gone past what the record says that it waits for.
pub(super) async fn is_answered(job: &Job, record: &Record) -> Fallible<bool> {
    let saved = with_workflow(job, record, |workflow| workflow.load()).await?;
    let recorded = record.workflow().and_then(|it| it.gate.clone());
    let is_the_same = |need: Need| need.gate.map(|gate| gate.to_string()) == recorded;
    Ok(saved.is_some_and(|saved| !Need::of(&saved).is_some_and(is_the_same)))
}

pub(super) async fn go_on(job: &Job) -> Fallible<Notices> {
    let notice = job.slot_notice();
    job.apply(RESUMED).await?;
    job.begin(JobRequest::RunRoles);
    Ok(Vec::from_iter(notice))
}

/// `crew resume`, after a pause or a failed role.
pub(super) async fn resume(job: &Job, record: &Record, has_message: bool) -> Fallible<Notices> {
    let task = record.task_id.clone();
    let mut notices = match (
        record.workflow().and_then(|it| it.waiting.clone()),
        record.state(),
    ) {
        (Some(question), _) => return Err(Failure::WaitsForYou(task, question)),
        (None, State::Complete) => return Err(Failure::WorkflowHasEnded(task)),
        _ if has_message => return Err(Failure::RoleTakesNoMessage),
        (None, State::Paused) => go_on(job).await?,
        (None, _) => Vec::new(),
    };
    notices.push(Notice::WorkflowGoesOn(task));
    Ok(notices)
}

/// Goes on wherever a crash left the workflow ready.
pub(super) async fn carry_on(job: &Job, record: &Record) -> Fallible<()> {
    if record.state() != State::Paused {
        job.apply(Change::AgentStarted).await?;
    } else if record.workflow().is_some_and(|it| it.waiting.is_some())
        && is_answered(job, record).await?
    {
        job.apply(RESUMED).await?;
    } else {
        return Ok(());
    }
    job.begin(JobRequest::RunRolesIfIdle);
    Ok(())
}

/// Where the work of a workflow that ended undelivered is, since the task's branch lacks it.
pub(super) async fn notes_for_archive(job: &Job, record: &Record) -> Vec<String> {
    if record.workflow().is_none() || record.outcome() == Some(Outcome::Delivered) {
        return Vec::new();
    }
    // A clone that has gone must not stop the removal.
    let refs = with_workflow(job, record, |it| it.archived_refs()).await;
    let repo = record.repos.join(", ");
    let note = |name| format!("{repo}: the workflow's implementation is saved as {name}");
    refs.unwrap_or_default().into_iter().map(note).collect()
}

pub(super) async fn abort(job: &Job, record: &Record) -> Fallible<()> {
    if record.workflow().is_some() && !record.worktrees.is_empty() {
        with_workflow(job, record, |it| it.abort("the task was cleaned up")).await?;
    }
    Ok(())
}
