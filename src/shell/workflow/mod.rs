//! `crew workflow`: a subcommand for each MCP tool.

mod init;
mod sentences;
mod task;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow, ensure};
use clap::{Args, Subcommand};
use crew_actors::workflow::Change;
use crew_control::{Answer, Exit};
use crew_logging::Log;
use crew_mcp::{Call, CallResult, Caller, interrupted};
use crew_workflow::{
    Artifact, Backend, Command, ExecutionMode, ExecutionPolicy, Gate, Host, Mode, Need, RunId,
    Start, Status, Store,
};

use crate::output;
use crate::shell::Shell;
use crate::status::show_diff;
use crate::typed_text::text;

/// Take a request through requirements, design, review and testing, with your approval between them
#[derive(Args)]
pub(crate) struct WorkflowArguments {
    #[command(subcommand)]
    step: Step,
    /// The repository [default: the one around the current directory]
    #[arg(long, global = true, value_name = "DIRECTORY")]
    cwd: Option<PathBuf>,
    /// The run's id [default: the active run]
    #[arg(long, global = true, alias = "run-id", value_name = "ID")]
    run: Option<RunId>,
    /// Print what the MCP tool would return
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Subcommand)]
enum Step {
    /// Write .devcrew/config.json and register the MCP server with Claude Code and Codex
    Init,
    /// Serve the workflow to an MCP client
    Serve {
        /// Over standard input and output, the only transport
        #[arg(long)]
        stdio: bool,
    },
    /// Start a run, and have the product manager write its requirements
    Start {
        /// What is wanted
        #[arg(value_parser = text)]
        request: String,
        /// feature or greenfield
        #[arg(long, default_value = "feature")]
        mode: Mode,
        /// codex or claude
        #[arg(long)]
        host: Option<Host>,
        /// codex, claude or local [default: from the config]
        #[arg(long)]
        backend: Option<Backend>,
        /// plan or apply [default: from the config]
        #[arg(long)]
        execution_mode: Option<ExecutionMode>,
        /// interactive-host, headless-restricted or headless-unattended
        #[arg(long, default_value = "interactive-host")]
        execution_policy: ExecutionPolicy,
    },
    /// Show where a run stands and what it waits for
    Status {
        /// Page through the implementation that is under review
        #[arg(long)]
        diff: bool,
    },
    /// Run the next phase of a run that is ready
    Continue,
    /// Answer questions, a rejection or a failure
    #[command(allow_missing_positional = true)]
    Answer {
        /// A backlog task [default: the repository's run]
        task: Option<String>,
        /// What the role is told
        #[arg(value_parser = text)]
        answer: String,
        /// Then run the next phases, until you are needed again
        #[arg(long = "continue")]
        goes_on: bool,
    },
    /// Approve the pending gate
    Approve {
        /// A backlog task [default: the repository's run]
        task: Option<String>,
        /// Approve only if this is the pending gate
        #[arg(long)]
        gate: Option<Gate>,
        /// A note for the next roles
        #[arg(long, value_parser = text)]
        note: Option<String>,
        /// Then run the next phases, until you are needed again
        #[arg(long = "continue")]
        goes_on: bool,
    },
    /// Reject the pending gate
    #[command(allow_missing_positional = true)]
    Reject {
        /// A backlog task [default: the repository's run]
        task: Option<String>,
        /// What must change
        #[arg(value_parser = text)]
        feedback: String,
        /// Reject only if this is the pending gate
        #[arg(long)]
        gate: Option<Gate>,
    },
    /// Accept work whose verification failed or did not run
    #[command(allow_missing_positional = true, alias = "waive-verification")]
    Waive {
        /// A backlog task [default: the repository's run]
        task: Option<String>,
        /// Why; it is recorded
        #[arg(value_parser = text)]
        reason: String,
    },
    /// Report that you have implemented or tested in the run's worktree
    CompleteExecution {
        /// What you did
        #[arg(value_parser = text)]
        summary: String,
        /// The commands that you ran, as a JSON array of {command, exitCode, output}
        #[arg(long, value_name = "JSON", default_value = "[]", value_parser = text)]
        verification: String,
        /// Then run the next phases, until you are needed again
        #[arg(long = "continue")]
        goes_on: bool,
    },
    /// Stop a run, archive its changes and remove its worktree
    Abort {
        /// Why; it is recorded
        #[arg(value_parser = text)]
        reason: String,
    },
    /// Remove a stale lock and, with --run, an ended run's leftover worktree
    Recover,
    /// Print one of a run's documents
    Artifact {
        /// Such as requirements, architecture or test-report
        name: Artifact,
    },
}

impl Step {
    /// With `--continue`, what has been saved by the time that the next phases run.
    fn saved_before_going_on(&self) -> Option<&'static str> {
        match self {
            Self::Answer { goes_on: true, .. } => Some("answer"),
            Self::Approve { goes_on: true, .. } => Some("approval"),
            Self::CompleteExecution { goes_on: true, .. } => Some("report"),
            _ => None,
        }
    }
}

pub(crate) fn run(arguments: WorkflowArguments, shell: &Shell) -> anyhow::Result<Exit> {
    let json = arguments.json;
    perform(arguments, shell).inspect_err(|error| {
        if json {
            let document = serde_json::json!({"error": format!("{error:#}")});
            output::print(format!("{document:#}"));
        }
    })
}

fn perform(arguments: WorkflowArguments, shell: &Shell) -> anyhow::Result<Exit> {
    if let Some(answer) = task::tell(&arguments, shell)? {
        return Ok(output::show(&answer));
    }
    Log::install(Some(&shell.log_file()), shell.console());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let answered = runtime.block_on(async {
        let caller = Arc::new(Caller::start(shell.environment.clone(), shell.shipped).await?);
        let answered = tokio::select! {
            biased;
            signal = interrupted() => Err(signal.map_or_else(Into::into, |()| anyhow!("interrupted; the run is as it was last saved"))),
            answered = carry_out(arguments, &caller, shell) => answered,
        };
        caller.stop().await;
        answered
    });
    // A thread may be waiting on standard input for good.
    runtime.shutdown_background();
    answered
}

async fn carry_out(
    arguments: WorkflowArguments,
    caller: &Arc<Caller>,
    shell: &Shell,
) -> anyhow::Result<Exit> {
    let run_id = arguments.run;
    let cwd = match arguments.cwd {
        Some(cwd) => cwd,
        None => repository_around(&std::env::current_dir()?).to_owned(),
    };
    let or_current = |gate: Option<Gate>| match gate {
        Some(gate) => anyhow::Ok(gate),
        None => Ok(Store::in_repository(&cwd)?
            .load(run_id.as_ref())?
            .current_gate()),
    };
    let command = |command| Call::Change(Change::Command(run_id.clone(), command));
    let saved = arguments.step.saved_before_going_on();
    let call = match arguments.step {
        Step::Init => {
            let answer = init::init(&Store::in_repository(&cwd)?, &shell.environment)?;
            return Ok(output::show(&answer));
        }
        Step::Serve { stdio: _ } => {
            return crew_mcp::serve(caller.clone())
                .await
                .map(|()| Exit::Success);
        }
        Step::Start {
            request,
            mode,
            host,
            backend,
            execution_mode,
            execution_policy,
        } => {
            let (run_id, host) = (RunId::generate(), caller.host(host, ""));
            Call::Change(Change::Start(Start {
                run_id,
                mode,
                request,
                host,
                backend,
                execution_mode,
                execution_policy,
            }))
        }
        Step::Status { diff: true } => {
            ensure!(
                !arguments.json,
                "--diff prints a patch; leave out --json, or read its state.implementationDiff"
            );
            let store = Store::in_repository(&cwd)?;
            let patch = store.diff(&store.load(run_id.as_ref())?)?;
            return show_diff(&patch, console::colors_enabled(), &shell.environment);
        }
        Step::Status { diff: false } => Call::Status(run_id.clone()),
        Step::Artifact { name } => Call::Artifact(run_id.clone(), name),
        Step::Recover => Call::Recover(run_id.clone()),
        Step::Continue => command(Command::Continue),
        Step::Answer { answer, .. } => command(Command::Answer { answer }),
        Step::Approve { gate, note, .. } => command(Command::Approve {
            gate: or_current(gate)?,
            note,
        }),
        Step::Reject { gate, feedback, .. } => command(Command::Reject {
            gate: or_current(gate)?,
            feedback,
        }),
        Step::Waive { reason, .. } => command(Command::Waive { reason }),
        Step::Abort { reason } => command(Command::Abort { reason }),
        Step::CompleteExecution {
            summary,
            verification,
            ..
        } => {
            let verification = serde_json::from_str(&verification)
                .context("--verification is not a list of results")?;
            command(Command::CompleteExecution {
                summary,
                verification,
            })
        }
    };
    let (progress, mut steps) = tokio::sync::mpsc::unbounded_channel();
    let report = async {
        while let Some(step) = steps.recv().await {
            tracing::info!(module = "run", event = "workflow_step", "{step}");
        }
    };
    let target = run_id.map(|id| format!("--run {id}")).unwrap_or_default();
    let work = async {
        let progress = progress;
        let mut returned = caller.call(&cwd, call, progress.clone()).await?;
        // By its id, since another run may become the active one between two phases.
        while let (Some(saved), CallResult::Run(run)) = (saved, &returned)
            && run.status == Status::Ready
        {
            let next = Change::Command(Some(run.run_id.clone()), Command::Continue);
            let result = caller
                .call(&cwd, Call::Change(next), progress.clone())
                .await;
            returned = result.map_err(|cause| {
                let command = Need::command("continue", &target);
                anyhow!(
                    "{cause:#}\nYour {saved} is saved, so the command that goes on is `{command}`"
                )
            })?;
        }
        anyhow::Ok(returned)
    };
    let returned = tokio::join!(work, report).0?;
    if arguments.json {
        output::print(format!("{:#}", returned.structured()?));
        return Ok(Exit::Success);
    }
    let mut lines = Vec::new();
    // Scripts read a run's summary line, and people have no use for it.
    if !(matches!(returned, CallResult::Run(_)) && std::io::stdout().is_terminal()) {
        lines.push(returned.text());
    }
    if let CallResult::Run(run) = &returned {
        lines.extend(sentences::describe(run, &target));
    }
    Ok(output::show(&Answer::said(lines.join("\n"))))
}

/// From inside a run's worktree, that is the repository which holds the run.
fn repository_around(directory: &Path) -> &Path {
    let worktrees = directory
        .ancestors()
        .find(|ancestor| ancestor.ends_with(".devcrew/worktrees"));
    let is_root =
        |ancestor: &&Path| ancestor.join(".git").exists() || ancestor.join(".devcrew").is_dir();
    worktrees
        .unwrap_or(directory)
        .ancestors()
        .find(is_root)
        .unwrap_or(directory)
}
