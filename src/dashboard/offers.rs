//! Whether a run can be landed, fixed or freed of a conflict now. The keys and the footer both ask
//! here, so the footer never names a key that would refuse.

use crew_control::Request;
use crew_protocol::Outcome;
use crew_run::TaskId;
use crew_status::report::{Conflict, Flag, Run};
use crew_status::{Report, words};

use crate::keys::{resume, to_run};
use crate::model::{Model, Prompt};
use crate::resolution;

/// What to ask the person, or why the key does not apply.
pub(crate) type Offer = Result<Prompt, String>;

pub(crate) fn land(model: &Model, run: &Run) -> Offer {
    require_delivery(model, run)?;
    let task = &run.task_id;
    let question = format!("Land {task}? This pushes it to the default branch.");
    Ok(landing(question, task, false))
}

pub(crate) fn fix(model: &Model, run: &Run) -> Offer {
    require_delivery(model, run)?;
    let task = &run.task_id;
    // A need names `--fix` exactly when its obstacle is one that an agent can mend.
    let hint = need(run, "not-landed").and_then(|need| need.hint.as_ref());
    if !hint.is_some_and(|hint| hint.ends_with(" --fix")) {
        return Err(format!(
            "{task} has nothing for its agent to fix: no conflict or failed verification has kept it out. M lands it"
        ));
    }
    let question = format!(
        "Land {task} again? A conflict or a failure goes to its agent; otherwise this pushes it."
    );
    Ok(landing(question, task, true))
}

pub(crate) fn resolve(model: &Model, run: &Run) -> Offer {
    require_not_landing(model, run)?;
    let task = &run.task_id;
    let conflicts = conflicts_with_default_branches(&model.report, task)?;
    if run.workflow.is_some() {
        return Err(format!(
            "{task} is a workflow, whose roles take no messages; resolve it in {}",
            run.workspace_directory.display()
        ));
    }
    if let Some(blocker) = blockers(&model.report, run).find(|it| !it.merged) {
        return Err(format!(
            "Land {} first: {task} builds on it, and a rebase now would drop that work",
            blocker.task_id
        ));
    }
    let message = resolution::message(&conflicts).ok_or_else(|| {
        format!("git has not yet said which commits are {task}'s own; try again in a moment")
    })?;
    let mut question = match run.outcome {
        Some(_) => format!("Start a follow-up run of {task} with this message?"),
        None => format!("Send this to the agent of {task}?"),
    };
    // The report cannot say whether a blocker that has been removed was merged.
    let is_removed = |blocker: &&TaskId| run_of(&model.report, blocker).is_none();
    for blocker in run.stacked_on.iter().filter(is_removed) {
        question += &format!(" It loses the work of {blocker}, unless that was merged.");
    }
    let request = to_run(task, resume(Some(message)));
    Ok(Prompt::Confirm { question, request })
}

fn landing(question: String, task: &TaskId, fix: bool) -> Prompt {
    let (tasks, dry_run) = (vec![task.to_string()], false);
    let request = Request::Land {
        tasks,
        fix,
        dry_run,
        outlives_caller: true,
    };
    Prompt::Confirm { question, request }
}

fn require_not_landing(model: &Model, run: &Run) -> Result<(), String> {
    match model.landings.since(&run.task_id) {
        Some(_) => Err(format!("{} is landing already", run.task_id)),
        None => Ok(()),
    }
}

/// Refuses only what the report makes plain. The landing itself has the last word on the rest.
fn require_delivery(model: &Model, run: &Run) -> Result<(), String> {
    require_not_landing(model, run)?;
    let task = &run.task_id;
    if run.merged || !run.can_land() {
        return Err(why_nothing_lands(run));
    }
    if let Some(Flag { message, hint, .. }) = need(run, "stale-delivery") {
        let hint = hint.as_ref().map(|hint| format!("; run `{hint}`"));
        return Err(format!(
            "{task} cannot land: {message}{}",
            hint.unwrap_or_default()
        ));
    }
    let is_waiting = |it: &&Run| it.can_land() && model.landings.since(&it.task_id).is_none();
    match blockers(&model.report, run).find(is_waiting) {
        Some(blocker) => Err(format!(
            "Land {} first: {task} builds on it",
            blocker.task_id
        )),
        None => Ok(()),
    }
}

fn why_nothing_lands(run: &Run) -> String {
    let task = &run.task_id;
    let unread = run.observed.repos.iter().find_map(|it| it.error.as_ref());
    match (run.outcome, unread) {
        _ if run.merged => format!("{task} is merged already; c cleans it up"),
        (Some(Outcome::Delivered), Some(error)) => {
            format!("crew cannot tell what {task} would land: {error}")
        }
        (Some(Outcome::Delivered), None) => format!("{task} has no commits to land"),
        _ => format!("{task} is not delivered, and only a delivery can land"),
    }
}

/// A conflict with another task is left until one has landed, because resolving it sooner would
/// put unreviewed commits on this task's branch.
fn conflicts_with_default_branches<'a>(
    report: &'a Report,
    task: &TaskId,
) -> Result<Vec<&'a Conflict>, String> {
    let conflicts = report.conflicts.iter().filter(|it| it.involves(task));
    let (with_branches, with_tasks): (Vec<_>, Vec<_>) =
        conflicts.partition(|it| it.other_task_id.is_none());
    match (with_branches.is_empty(), with_tasks.first()) {
        (false, _) => Ok(with_branches),
        (true, Some(conflict)) => Err(format!(
            "Land one of them first, then f on the other resolves it: {}",
            words::conflict(conflict)
        )),
        (true, None) => Err(format!("No conflict is forecast for {task}")),
    }
}

fn need<'a>(run: &'a Run, kind: &str) -> Option<&'a Flag> {
    run.needs.iter().find(|need| need.kind == kind)
}

fn run_of<'a>(report: &'a Report, task: &TaskId) -> Option<&'a Run> {
    report.runs.iter().find(|run| run.task_id == *task)
}

fn blockers<'a>(report: &'a Report, run: &'a Run) -> impl Iterator<Item = &'a Run> {
    run.stacked_on.iter().filter_map(|it| run_of(report, it))
}
