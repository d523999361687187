use clap::{ArgGroup, Args};
use crew_control::{Exit, Request};

use crate::output;
use crate::shell::Shell;

/// Combine deliveries on the default branch, verify the result, and push it
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["task", "all"]))]
pub(crate) struct LandArguments {
    /// The tasks' ids
    task: Vec<String>,
    /// Take every delivery, blockers first
    #[arg(long)]
    all: bool,
    /// Send a conflict or a failure to the task's agent, as a follow-up
    #[arg(long)]
    fix: bool,
    /// Fetch and print the plan; verify and push nothing
    #[arg(long, conflicts_with = "fix")]
    dry_run: bool,
}

pub(crate) fn run(arguments: LandArguments, shell: &Shell) -> anyhow::Result<Exit> {
    let request = Request::Land {
        tasks: arguments.task,
        fix: arguments.fix,
        dry_run: arguments.dry_run,
        outlives_caller: false,
    };
    Ok(output::show(&shell.ask("Landing", request)?))
}
