//! `crew status`

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::process::Stdio;

use anyhow::{Context, ensure};
use crew_context::Purpose;
use crew_control::{Answer, Exit};
use crew_process::{Cancellation, Environment, Invocation};
use crew_status::{Inspector, diff_page, overview_page, task_page, to_json, transcript_page};
use jiff::tz::TimeZone;

use crate::output;
use crate::shell::Shell;

/// Show what is running, what is queued, and why
///
/// What crew observed in git, what the agent reported and what crew verified are shown apart.
/// Nothing is started or changed, unless you ask the dashboard or the review page to.
#[derive(clap::Args)]
pub(crate) struct StatusArguments {
    /// Explain this task alone, whether it is queued, running, finished or archived
    task: Option<String>,
    /// Print versioned JSON
    #[arg(long)]
    json: bool,
    /// Have the watcher list the sources first, instead of showing its last poll
    #[arg(long)]
    refresh: bool,
    /// Show every machine of the fleet, with its runs, needs and usage
    #[arg(long, conflicts_with_all = ["task", "refresh", "watch", "web"])]
    fleet: bool,
    /// Open the live dashboard
    #[arg(long, conflicts_with_all = ["json", "refresh"])]
    watch: bool,
    /// Serve the review page, on PORT or HOST:PORT if given, and print its address
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "0", conflicts_with_all = ["task", "json", "refresh", "watch"])]
    web: Option<String>,
    /// Let --web listen on another address than loopback. Its traffic is not encrypted
    #[arg(long, requires = "web")]
    allow_remote: bool,
    /// Page through the task's change against its base, across all its repos
    #[arg(long, requires = "task", conflicts_with_all = ["json", "refresh", "watch"])]
    diff: bool,
    /// Page through the agent's conversation, also after a reboot or a cleanup
    #[arg(long, requires = "task", conflicts_with_all = ["json", "refresh", "watch", "diff"])]
    transcript: bool,
}

pub(crate) fn run(mut arguments: StatusArguments, shell: &Shell) -> anyhow::Result<Exit> {
    let file = shell.config_file()?;
    let inspector = Inspector::load(&file, &shell.environment, shell.shipped)?;
    if let Some(address) = &arguments.web {
        return serve(inspector, address, arguments.allow_remote);
    }
    let whole_name = |name: &str| shell.whole_name(&file, name, Purpose::Show);
    if arguments.watch || arguments.diff || arguments.transcript {
        arguments.task = arguments.task.as_deref().map(whole_name).transpose()?;
    }
    let colour = console::colors_enabled();
    if arguments.watch {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "the dashboard needs a terminal; use `crew status` or `crew status --json` instead"
        );
        crew_dashboard::run(inspector, arguments.task, colour)
            .context("the dashboard lost its terminal")?;
        return Ok(Exit::Success);
    }
    if shell.verbose {
        crew_logging::Log::install(None, crew_logging::Console::Verbose);
    }
    let spin =
        || (!shell.verbose).then(|| output::spinner("Asking git, the presenter and the sources"));
    let mut spinner = spin();
    let text = match &arguments.task {
        Some(task) if arguments.diff => {
            let patch = inspector.diff(task)?;
            drop(spinner);
            return show_diff(&patch, colour, &shell.environment);
        }
        Some(task) if arguments.transcript => {
            let entries = inspector.transcript(task)?;
            drop(spinner);
            let text = transcript_page(&entries, &TimeZone::system()).render(colour);
            show_at_length(&text, &shell.environment);
            return Ok(Exit::Success);
        }
        Some(task) => {
            // The whole id of a queued task is found in the watcher's poll, with no call to a source.
            let mut found = inspector.task(task, arguments.refresh);
            if matches!(found, Err(crew_status::Error::UnknownTask { .. })) {
                drop(spinner);
                let whole = whole_name(task)?;
                spinner = spin();
                if whole != *task {
                    found = inspector.task(&whole, arguments.refresh);
                }
            }
            match found? {
                report if arguments.json => to_json(&report)?,
                report => task_page(&report, &TimeZone::system()).render(colour),
            }
        }
        None if arguments.fleet => match inspector.fleet()? {
            report if arguments.json => to_json(&report)?,
            report => crew_status::fleet::fleet_page(&report).render(colour),
        },
        None => match inspector.report(arguments.refresh)? {
            report if arguments.json => to_json(&report)?,
            report => overview_page(&report).render(colour),
        },
    };
    drop(spinner);
    output::print(text);
    Ok(Exit::Success)
}

fn serve(inspector: Inspector, address: &str, allow_remote: bool) -> anyhow::Result<Exit> {
    let server = crew_web::Server::bind(inspector, address, allow_remote)?;
    if let Some(warning) = server.warning() {
        output::show(&Answer::warning(warning));
    }
    output::print(server.address());
    output::note("Open that address. It lets its holder act as you, until Ctrl-C stops the page");
    match server.run()? {}
}

pub(crate) fn show_diff(
    patch: &[u8],
    colour: bool,
    environment: &Environment,
) -> anyhow::Result<Exit> {
    if patch.is_empty() {
        // On stderr, so that a patch which is piped somewhere stays a patch.
        let _ = writeln!(io::stderr(), "No changes against the base");
    } else if io::stdout().is_terminal() {
        show_at_length(&diff_page(patch).render(colour), environment);
    } else if let Err(error) = io::stdout().write_all(patch)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error).context("cannot write the diff");
    }
    Ok(Exit::Success)
}

fn show_at_length(text: &str, environment: &Environment) {
    if !io::stdout().is_terminal() || page(text, environment).is_none() {
        output::print(text);
    }
}

/// Shows `text` in the pager that git would use. `None` when there is none that runs.
fn page(text: &str, environment: &Environment) -> Option<()> {
    // Asked from the root, so that no repository which an agent can edit chooses the command.
    let asked = Invocation::new("git", environment)
        .arguments(["var", "GIT_PAGER"])
        .directory("/");
    let answer = asked.run(&Cancellation::new()).ok()?.stdout;
    let command_line = Some(str::from_utf8(&answer).ok()?.trim()).filter(|it| !it.is_empty())?;
    let mut pager = Invocation::shell(command_line, environment).command();
    if !environment.contains_key(OsStr::new("LESS")) {
        // As git sets it, and with K so that Ctrl-C ends the pager along with crew.
        pager.env("LESS", "FRXK");
    }
    let mut pager = pager.stdin(Stdio::piped()).spawn().ok()?;
    // A person may quit before the end.
    let _ = pager.stdin.take()?.write_all(text.as_bytes());
    let could_not_run = matches!(pager.wait().ok()?.code(), Some(126 | 127));
    (!could_not_run).then_some(())
}
