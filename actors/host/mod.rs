//! The two processes that run the tree: a watcher, and a temporary host. Whoever holds the state
//! lock is the only writer.

mod file_watch;
mod signals;
mod tree;

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use crew_config::Paths;
use crew_context::{Context, Shipped};
use crew_control::{Answer, Client, Data, Frame, Request};
use crew_durable::FileLock;
use crew_logging::{Console, Log};
use crew_process::Environment;

use self::signals::Signals;
use crate::control;
use crate::supervision::Supervision;

/// How long work may take to end by itself after a signal, and then after being cancelled.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const CANCEL_TIME: Duration = Duration::from_secs(15);

/// `crew start --watch`. Returns after a signal; agents keep running.
pub fn watch(context: Context) -> anyhow::Result<()> {
    let lock = take_over(&context)?;
    let _watching = FileLock::acquire(&context.paths.watcher_lock())?;
    let listener = listen(&context.paths)?;
    keep_program(&context.paths);
    let orchestrator = &context.config.orchestrator;
    tracing::info!(
        module = "shell",
        event = "watch_started",
        pid = std::process::id(),
        "watching {} every {:?}, running up to {} at once. Ctrl-C stops watching and leaves the agents running",
        context.source_names().join(", "),
        context.poll_interval(),
        orchestrator.maximum_in_progress
    );
    if !context.sandboxed {
        tracing::warn!(
            module = "sandbox",
            event = "sandbox_off",
            "GROUNDCREW_SANDBOX=off: agents, hooks and sources are NOT sandboxed"
        );
    }
    run(lock, async {
        let mut signals = Signals::listen()?;
        let supervision = Supervision::new(true);
        let _control = tree::start(&supervision, context, None, listener).await?;
        signals.next().await;
        drain(&supervision, &mut signals).await;
        tracing::info!(
            module = "shell",
            event = "watch_stopped",
            "stopped watching; the agents keep running"
        );
        Ok(())
    })
}

/// Waits for a temporary host to leave, and refuses to stand beside another watcher.
fn take_over(context: &Context) -> anyhow::Result<FileLock> {
    let client = Client::new(&context.config.file, &context.environment);
    let mut asked: Option<Instant> = None;
    let mut has_said = false;
    loop {
        if let Some(lock) = FileLock::try_acquire(&context.paths.tree_lock())? {
            return Ok(lock);
        }
        if asked.is_none_or(|asked| asked.elapsed() > Duration::from_secs(1))
            && let Some(answer) = client.ask_running(Request::MakeWay, Duration::from_secs(10))?
        {
            if let Some(Data::Watcher { pid }) = answer.data {
                bail!(
                    "another `crew start --watch` is running, with pid {pid}; stop it first, or look at it with `crew status --watch`"
                );
            }
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!(
                    module = "shell",
                    event = "watch_waits",
                    "waiting for another crew command to finish its work, such as a hook or a workflow's role"
                );
            }
            asked = Some(Instant::now());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// `crew __tree`: serves the connection on standard input, and anyone else who comes, until idle.
pub fn serve_temporarily(
    config_file: &Path,
    environment: &Environment,
    shipped: Shipped,
) -> anyhow::Result<()> {
    // Out of the caller's terminal, whose closing must not interrupt a write.
    let _ = nix::unistd::setsid();
    let mut first = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // The client waits for the end of this connection if the host fails it, so no copy may stay.
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let paths = Paths::from_environment(environment);
    let served = (|| {
        // The loser's client finds its connection closed, and connects to the winner.
        let Some(lock) = FileLock::try_acquire(&paths.tree_lock())? else {
            return Ok(());
        };
        let (context, error) = Context::load_or_last_good(config_file, environment, shipped)?;
        Log::install(Some(&context.config.log_file(&paths)), Console::Off);
        let listener = listen(&paths)?;
        keep_program(&paths);
        run(lock, async {
            let mut signals = Signals::listen()?;
            let supervision = Supervision::new(false);
            let control = tree::start(&supervision, context, error, listener).await?;
            let connection = first.try_clone()?;
            first = UnixStream::pair()?.0;
            connection.set_nonblocking(true)?;
            control.tell(control::Message::Inherited(connection.try_into()?));
            tokio::select! {
                // A client that connects a moment too late is never accepted, so it safely asks again.
                () = supervision.idle() => {}
                () = signals.next() => drain(&supervision, &mut signals).await,
            }
            Ok(())
        })
    })();
    if let Err(error) = &served {
        let refusal = Frame::Answer(Answer::failure(format!("{error:#}")));
        first.write_all(&crew_control::encode(&refusal)?)?;
    }
    served
}

fn listen(paths: &Paths) -> anyhow::Result<UnixListener> {
    use std::os::unix::fs::PermissionsExt;
    // The directory may be older than crew's rule that it is private.
    let directory = &paths.state_directory;
    let mode = directory.metadata()?.permissions().mode();
    if mode & 0o077 != 0 {
        let _ = std::fs::set_permissions(directory, std::fs::Permissions::from_mode(mode & !0o077));
    }
    let listener = crew_control::bind(&paths.control_socket()).with_context(|| {
        format!(
            "cannot write to the state directory {}; make it writable, or free some disk space",
            directory.display()
        )
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Without it crew works as before, until its installation is removed.
fn keep_program(paths: &Paths) {
    let program = paths.kept_program();
    let _ = crew_durable::create_private_directory(program.parent().unwrap_or(&program));
    if let Err(error) = crew_process::keep_program(&program) {
        tracing::warn!(
            module = "shell",
            event = "program_not_kept",
            "cannot keep a runnable copy of crew at {} ({error}); leave {} in place while agents run",
            program.display(),
            crew_process::installed_program().display()
        );
    }
}

fn run(lock: FileLock, tree: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // A panic is logged as its actor's failure.
    std::panic::set_hook(Box::new(|panic| {
        tracing::debug!(module = "shell", event = "panicked", "{panic}");
    }));
    // glibc gives each short-lived thread a heap of its own, and keeps them all.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets a parameter of the allocator, before the runtime starts any thread.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(Duration::from_secs(1))
        .build()?;
    let result = runtime.block_on(tree);
    runtime.shutdown_background();
    // Held until the process ends, so that no thread of this tree can write beside the next one.
    std::mem::forget(lock);
    result
}

/// A second signal skips a wait.
async fn drain(supervision: &Supervision, signals: &mut Signals) {
    supervision.draining.cancel();
    for patience in [DRAIN_TIME, CANCEL_TIME] {
        tokio::select! {
            () = supervision.idle() => return,
            () = tokio::time::sleep(patience) => {}
            () = signals.next() => {}
        }
        if !supervision.cancellation.is_cancelled() {
            tracing::info!(
                module = "shell",
                event = "work_cut_short",
                "stopping the work that is still under way; the next start mends what it leaves"
            );
        }
        supervision.cancellation.cancel();
    }
}
