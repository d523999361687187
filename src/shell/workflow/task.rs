//! A person's word to a backlog task's workflow. The tree drives that one, so it is a request.

use anyhow::bail;
use crew_control::{Action, Answer, Request, WorkflowAnswer};
use crew_mcp::require_authority;
use crew_run::TaskId;
use crew_workflow::Gate;

use super::{Step, WorkflowArguments};
use crate::shell::Shell;

/// `None` when the arguments name no task, and so are for a repository's run.
pub(super) fn tell(arguments: &WorkflowArguments, shell: &Shell) -> anyhow::Result<Option<Answer>> {
    refuse_task_without_text(arguments, shell)?;
    let Some((task, word)) = for_task(arguments.step.clone()) else {
        return Ok(None);
    };
    if arguments.cwd.is_some() || arguments.run.is_some() || arguments.json {
        bail!("--cwd, --run and --json are for a repository's run; leave them out, or the task");
    }
    require_authority(true)?;
    let action = Action::Workflow(word);
    shell
        .ask("Telling the workflow", Request::Run { task, action })
        .map(Some)
}

/// A lone argument is the text. If it names a task, the text was forgotten, and the repository's
/// run was not meant.
fn refuse_task_without_text(arguments: &WorkflowArguments, shell: &Shell) -> anyhow::Result<()> {
    let (step, text, wanted) = match &arguments.step {
        _ if arguments.run.is_some() => return Ok(()),
        Step::Answer {
            task: None, answer, ..
        } => ("answer", answer, "ANSWER"),
        Step::Reject {
            task: None,
            feedback,
            ..
        } => ("reject", feedback, "FEEDBACK"),
        Step::Waive { task: None, reason } => ("waive", reason, "REASON"),
        _ => return Ok(()),
    };
    let known = crate::completions::task_ids(&shell.paths);
    let known: Vec<_> = known.into_iter().map(TaskId).collect();
    if let Some(task) = TaskId::matching(text, &known).first() {
        bail!(
            "{text} names a task, so the text is missing: `crew workflow {step} {} {wanted}`. \
             If it is the text for a repository's run, name that run with --run",
            task.quoted()
        );
    }
    Ok(())
}

/// The task that `step` names, if it names one, and what to tell its workflow. A task's workflow
/// goes on by itself, so `--continue` asks for nothing more.
fn for_task(step: Step) -> Option<(String, WorkflowAnswer)> {
    let word = |gate: Option<Gate>| gate.map(|gate| gate.to_string());
    Some(match step {
        Step::Answer { task, answer, .. } => (task?, WorkflowAnswer::Answer { answer }),
        Step::Approve {
            task, gate, note, ..
        } => {
            let gate = word(gate);
            (task?, WorkflowAnswer::Approve { gate, note })
        }
        Step::Reject {
            task,
            gate,
            feedback,
        } => {
            let gate = word(gate);
            (task?, WorkflowAnswer::Reject { gate, feedback })
        }
        Step::Waive { task, reason } => (task?, WorkflowAnswer::Waive { reason }),
        _ => return None,
    })
}
