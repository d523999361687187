//! Puts results into words.

use crew_context::{Context, describe_refused_start, describe_skips};
use crew_control::{Answer, Exit, Overview, Queued, Tone};
use crew_protocol::Outcome;
use crew_run::{RunRecord, State};
use crew_session::Activity;

use super::failure::{orphan_hint, run_again_hint};
use super::notice::{Notice, Notices};

pub(crate) const STOPPED_BY_CLEANUP: &str = "stopped by `crew cleanup`";

pub(crate) fn answer(notices: Notices, context: &Context) -> Answer {
    let mut answer = Answer::default();
    for notice in notices {
        answer.merge(describe(notice, context, answer.is_success()));
    }
    answer
}

fn describe(notice: Notice, context: &Context, is_well_so_far: bool) -> Answer {
    use Notice::*;
    let said = |text: String| Answer::said(text);
    match notice {
        Failed(failure) => failure.answer(),
        Warning(warning) => Answer::warning(warning),
        Aside(notices) => {
            let mut aside = answer(notices, context).exit(Exit::Success);
            let errors = aside.lines.iter_mut().filter(|it| it.tone == Tone::Error);
            errors.for_each(|line| line.tone = Tone::Warning);
            aside
        }
        Data(data) => Answer::default().with(data),

        Polled {
            overview,
            lacks_sandbox,
            did_nothing,
        } => describe_poll(&overview, lacks_sandbox, did_nothing && is_well_so_far),
        StartRefused(task, skip) => describe_refused_start(context, &task, &skip),
        Started { record, attach } => said(format!(
            "Started {} {}",
            record.task_id,
            describe_start(&record, attach.as_deref())
        )),
        Withdrawn(task) => said(format!(
            "{task} was {STOPPED_BY_CLEANUP} before its agent started"
        )),
        EndedAtStart(record) => describe_early_end(&record),
        StartCollected(task) => said(format!(
            "Collected the interrupted start of {task}, and released its claim"
        )),

        Paused(task) => said(format!(
            "Paused {task}; its workspace and conversation are kept"
        ))
        .hint(format!("`crew resume {}` reopens it", task.quoted())),
        SessionGone(task) => Answer::warning(format!(
            "the session of {task} is gone, so its run is paused"
        ))
        .hint(format!("`crew resume {}` reopens it", task.quoted())),
        Resumed { record, attach } => {
            let loudly = if record.is_sandboxed() {
                ""
            } else {
                ", NOT sandboxed"
            };
            said(format!(
                "Resumed {}{loudly}; attach with: {attach}",
                record.task_id
            ))
        }
        EndedAtResume(record, end) => {
            let (task, reason) = (&record.task_id, record.reason().unwrap_or_default());
            match end.exit_status {
                Some(0) => said(format!("Resumed {task}, and {reason}")),
                _ => Answer::failure(format!(
                    "{task} did not resume, and {reason}\n{}",
                    end.last_screen.unwrap_or_default()
                )),
            }
        }
        AlreadyRunning { task, attach } => {
            said(format!("{task} is already running; attach with: {attach}"))
        }
        MessageSent(task) => said(format!("Sent the message to {task}")),
        NothingToResume => Answer::said("No session was lost, so there is nothing to resume"),
        OverSlotLimit(limit) => Answer::warning(format!(
            "this goes over the slot limit: maximumInProgress is {limit}"
        )),

        ArtifactRecorded(it) => said(format!("Recorded {} {}", it.kind, it.locator)),
        ProgressNoted => Answer::said("Noted"),
        RepoAdded(it) => said(format!(
            "{} is on branch {} at {}",
            it.repo,
            it.branch.unwrap_or_default(),
            it.path.display()
        )),
        Completed(record) => describe_completion(&record),
        CompletionMessageUnsent => Answer::warning(
            "the run had already completed at these commits, so this message was not sent",
        ),

        WorkflowGoesOn(task) => said(format!("{task} goes on by itself to its next gate")),
        WorkflowAnswered(record) => {
            let task = record.task_id.clone();
            let question = record.workflow().and_then(|it| it.waiting.clone());
            match record.state() {
                State::Complete => said(format!("{task} is delivered")),
                State::Paused => said(format!(
                    "{task}: {}",
                    question.or(record.reason()).unwrap_or_default()
                )),
                _ => describe(WorkflowGoesOn(task), context, is_well_so_far),
            }
        }
        WorkflowRestored(task) => Answer::default().hint(run_again_hint(&task)),

        Landing(result) => result.answer(),
        NoCommitsToLand(record) => said(format!("{} has no commits to land; close it at its source if it is finished", record.task_id)),
        ClosedUnlanded(task) => said(format!("Left {task} out: its source has closed or deleted the task")),
        OwnBranchUnlanded(record) => said(format!(
            "Left {} out: it continues your branch {}",
            record.task_id,
            record.branch.as_deref().unwrap_or_default()
        ))
        .hint(format!("`crew land {}` lands all of that branch", record.task_id.quoted())),
        LeftOpen(task) => Answer::warning(format!("{task} is still open at its source, as far as crew knows; close it there")),
        LandsUnverified(repo) => Answer::warning(format!(
            "{repo} has no verifyCommands, so the combined result is not verified"
        )),
        SentBack(task) => Answer::default().hint(format!(
            "the agent of {task} has been asked to mend it; its next delivery needs a new `crew land`"
        )),
        NothingToLand => Answer::said("Nothing to land"),

        Removed { record, saved } => {
            let (task, quoted) = (&record.task_id, record.task_id.quoted());
            let restores = match record.workflow() {
                Some(_) => {
                    "brings back its workspace and documents, but does not reopen the workflow"
                }
                None => "brings it back, except for ignored files",
            };
            let answer = said(format!(
                "Removed {task}, and moved its record to the archive"
            ));
            answer
                .with_each(Tone::Said, saved)
                .hint(format!("`crew resume {quoted} --restore` {restores}"))
        }
        RemovedMeanwhile(task) => said(format!("Removed {task}")),
        Reaped { task, saved } => said(format!(
            "Archived and removed {task}, because its task is closed. {}",
            saved.join(" ")
        )),
        ClosedButDirty(task, why) => Answer::warning(format!("{task} is closed, but {why}")),
        OrphanRemoved { directory, saved } => said(format!(
            "Removed {}, which had no record",
            directory.display()
        ))
        .with_each(Tone::Said, saved),
        StrayClosed(name) => said(format!("Closed the stray session {name}")),
        KeptInUse(task, why) => said(format!("Kept {task}: {why}")),
        KeptUnfinished(task, activity) => {
            let agent = match activity {
                Activity::Working => ", and its agent is working".to_owned(),
                Activity::Waiting { why, .. } => format!(", and its agent {why}"),
                Activity::Unknown => String::new(),
            };
            said(format!("Kept {task}: its run is unfinished{agent}")).hint(format!(
                "`crew cleanup {}` stops and archives it",
                task.quoted()
            ))
        }
        KeptBusy(slug) => said(format!("Kept {slug}: crew is working on it")),
        KeptOrphan {
            slug,
            directory,
            is_live,
        } => {
            let why = if is_live {
                "its session is live"
            } else {
                "it has no record and no marker"
            };
            said(format!("Kept {}: {why}", directory.display())).hint(orphan_hint(&slug))
        }
        NothingToCleanUp => Answer::said("Nothing to clean up"),
        Restored(record) => said(format!(
            "Restored {} at {}",
            record.task_id,
            record.workspace_directory.display()
        )),
        NotArchived(task) => said(format!(
            "{task} is not archived, so there is nothing to restore"
        )),
    }
}

/// The log says the same.
pub(crate) fn describe_start(record: &RunRecord, attach: Option<&str>) -> String {
    let loudly = if record.is_sandboxed() {
        ""
    } else {
        ", NOT sandboxed,"
    };
    let place = match (
        attach,
        record.branch.as_ref().filter(|_| !record.repos.is_empty()),
    ) {
        (None, _) => "in the gated workflow".to_owned(),
        (Some(attach), Some(branch)) => format!("on branch {branch}; attach with: {attach}"),
        (Some(attach), None) => format!("in an empty workspace; attach with: {attach}"),
    };
    format!("with {}{loudly} {place}", record.agent_profile)
}

fn describe_early_end(record: &RunRecord) -> Answer {
    let (task, reason) = (&record.task_id, record.reason().unwrap_or_default());
    if record.rolled_back().is_none() {
        return Answer::warning(format!("{task} started, and {reason}")).hint(format!(
            "`crew status {}` shows its last screen",
            task.quoted()
        ));
    }
    let message = record.completion_message().unwrap_or_default();
    Answer::failure(format!("{task} failed to {reason}: {message}"))
}

fn describe_completion(record: &RunRecord) -> Answer {
    let outcome = record
        .outcome()
        .map(|it| it.to_string())
        .unwrap_or_default();
    let proof = match (&record.waiver, record.verification.as_slice()) {
        _ if record.outcome() != Some(Outcome::Delivered) => "",
        (Some(_), _) => ", with verification waived",
        (None, evidence @ [_, ..]) if evidence.iter().all(|it| it.passed()) => ", verified",
        _ => "",
    };
    let unheard = record.pending_writebacks.all().first().map(|writeback| {
        let (source, why) = (&record.source, writeback.why_pending());
        format!("{source} has not heard yet ({why}); the writeback is saved, and will be retried")
    });
    let open = record.pull_requests().filter(|(_, it)| it.is_open());
    let delays = record.forge.repos.iter().filter_map(|(repo, it)| {
        Some(format!(
            "its pull request in {repo} waits: {}",
            it.delay.as_ref()?.message
        ))
    });
    Answer::said(format!("Completed {} as {outcome}{proof}", record.task_id))
        .with_each(
            Tone::Said,
            open.map(|(_, it)| format!("Pull request: {}", it.url)),
        )
        .with_each(Tone::Warning, delays)
        .with_each(Tone::Warning, unheard)
        .with_each(Tone::Warning, record.lease_loss())
}

fn describe_poll(overview: &Overview, lacks_sandbox: bool, did_nothing: bool) -> Answer {
    let mut answer = Answer::default();
    for source in &overview.sources {
        let name = &source.name;
        let warnings = source.warnings.iter().map(|it| format!("{name}: {it}"));
        let error = source
            .error
            .iter()
            .map(|it| format!("the source {name} is unavailable: {it}"));
        answer = answer.with_each(Tone::Warning, warnings.chain(error));
    }
    if !overview.sources.is_empty() && overview.sources.iter().all(|it| it.error.is_some()) {
        answer = answer
            .exit(Exit::Failure)
            .hint("`crew source doctor` checks each source");
    }
    let mut waiting: Vec<_> = overview.queue.iter().collect();
    if let Some(impediment) = &overview.impediment {
        let detail = |queued: &Queued| queued.verdict.as_ref()?.skip.detail.clone();
        waiting.retain(|queued| detail(queued).as_ref() != Some(impediment));
        let text = format!("nothing can start: {impediment}");
        answer.merge(
            match lacks_sandbox || waiting.len() < overview.queue.len() {
                true => Answer::failure(text),
                false => Answer::warning(text),
            },
        );
    }
    if did_nothing && overview.queue.is_empty() && answer.is_success() {
        answer = answer.and(Tone::Said, "No task is ready to start");
    }
    answer.merge(describe_skips(waiting, "Skipped"));
    answer
}
