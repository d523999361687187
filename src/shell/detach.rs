//! `crew start --watch --detach`: a watcher that no terminal owns.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context as _;
use crew_context::{Context, Shipped};
use crew_control::{Answer, Client, Exit, Tone};
use crew_logging::{Console, Log};
use crew_process::{Invocation, installed_program};

use crate::output;
use crate::shell::Shell;

/// `crew __watch <config file>`
pub(crate) const DETACHED_WATCHER_COMMAND: &str = "__watch";

/// Returns once the new watcher answers, or has said why it cannot run.
pub(crate) fn start(shell: &Shell) -> anyhow::Result<Exit> {
    let context = shell.context()?;
    let mut watcher = Invocation::new(installed_program(), &shell.environment)
        .argument(DETACHED_WATCHER_COMMAND)
        .argument(&context.config.file)
        .directory("/")
        .command()
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the watcher")?;
    let (client, pid) = (
        Client::new(&context.config.file, &shell.environment),
        watcher.id(),
    );
    let spinner = output::spinner("Waiting for the watcher");
    let overview = loop {
        if watcher.try_wait()?.is_some() {
            drop(spinner);
            let _ = std::io::stderr().write_all(&watcher.wait_with_output()?.stderr);
            return Ok(Exit::Failure);
        }
        match client.overview(false) {
            Ok(Some((overview, _)))
                if overview.watcher.as_ref().is_some_and(|it| it.pid == pid) =>
            {
                break overview;
            }
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    drop(spinner);
    let names = Vec::from_iter(overview.sources.iter().map(|source| &*source.name));
    let unconfined = "GROUNDCREW_SANDBOX=off: agents, hooks and sources are NOT sandboxed";
    let answer = Answer::said(format!(
        "Watching {} in the background, with pid {pid}",
        names.join(", ")
    ))
    .with_each(
        Tone::Warning,
        (!context.sandboxed).then(|| unconfined.to_owned()),
    )
    .hint(format!(
        "`crew status` shows what it does; `kill {pid}` stops it and leaves the agents running"
    ));
    Ok(output::show(&answer))
}

pub(crate) fn serve(config_file: &Path, shipped: Shipped) -> anyhow::Result<()> {
    nix::unistd::setsid()?;
    let context = Context::load(config_file, &crew_process::current_environment(), shipped)?;
    Log::install(Some(&context.config.log_file(&context.paths)), Console::Off);
    crew_actors::watch(context)
}
