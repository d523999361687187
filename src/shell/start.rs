use clap::Args;
use crew_control::{Exit, Request};
use crew_logging::Log;

use crate::output;
use crate::shell::Shell;

/// Start every task that is ready, or one task
#[derive(Args)]
pub(crate) struct StartArguments {
    /// Start only this task, named by its id
    task: Option<String>,
    /// Keep polling, and fill each slot as it frees
    #[arg(long, conflicts_with_all = ["task", "dry_run"])]
    watch: bool,
    /// Leave the watcher running in the background
    #[arg(long, requires = "watch", conflicts_with_all = ["task", "dry_run"])]
    detach: bool,
    /// Print what would start, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Start the task even if it is blocked, held, over the slot limit or leased to a silent machine
    #[arg(long, requires = "task")]
    force: bool,
    /// Use this agent profile for the task
    #[arg(long, requires = "task", value_name = "PROFILE")]
    agent: Option<String>,
}

pub(crate) fn run(arguments: StartArguments, shell: &Shell) -> anyhow::Result<Exit> {
    let StartArguments {
        task,
        watch,
        detach,
        dry_run,
        force,
        agent,
    } = arguments;
    if detach {
        return crate::detach::start(shell);
    }
    if watch {
        let context = shell.context()?;
        let log_file = context.config.log_file(&shell.paths);
        Log::install(Some(&log_file), shell.console());
        return crew_actors::watch(context).map(|()| Exit::Success);
    }
    let answer = match dry_run {
        true => crew_context::dry_run(&shell.context()?, task.as_deref(), force, agent),
        false => shell.ask("Starting", Request::Start { task, force, agent })?,
    };
    Ok(output::show(&answer))
}
