//! The small process between a presenter and its agent. It outlives the watcher.
//!
//! It fetches the prompt and environment from the tree, so that neither passes through the
//! multiplexer; starts the agent, confined; serves the one socket that the agent can reach; has
//! its commits published; and says how the agent ended. It uses a few threads and no async runtime.

mod confined;
mod leftovers;
mod publisher;
mod relay;
mod ticker;

use std::io::{IsTerminal, stdin};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use crew_config::Paths;
use crew_control::{
    Action, Client, Confinement, Data, Envelope, Request, SessionFiles, SessionPlan,
};
use crew_durable::FileLock;
use crew_run::{SessionEnd, Slug, Store};
use nix::sys::signal::{SIGTERM, kill, killpg};
use nix::unistd::Pid;
use signal_hook::consts;

use crate::confined::Confined;
use crate::publisher::Publisher;
use crate::relay::Relay;
use crate::ticker::Ticker;

/// Long enough for a shell to say that it cannot execute the agent. The launch has already looked for
/// the program, so that is rare. A later "cannot" still counts as a failed launch, but by then
/// `crew start` has said that the task started.
const SETTLING_TIME: Duration = Duration::from_millis(5);
const TREE_PATIENCE: Duration = Duration::from_secs(60);
/// How long an agent gets to save its conversation when its session is closed.
const PARTING_TIME: Duration = Duration::from_secs(3);
const LAST_SCREEN_TIME: Duration = Duration::from_secs(1);

enum Happening {
    ChildChanged,
    TerminalClosed,
    Reported,
}

enum Wait {
    Exited(ExitStatus),
    TerminalClosed,
    TimedOut,
}

/// `crew __session <state directory> <slug> <token>`
pub fn run(state_directory: &Path, slug: &str, token: &str) -> anyhow::Result<()> {
    let slug = Slug(slug.to_owned());
    let pane = crew_process::current_environment();
    let paths = Paths {
        state_directory: state_directory.to_owned(),
        ..Paths::from_environment(&pane)
    };
    let files = SessionFiles::new(&paths, &slug);
    // Taken before the plan, so that recovery can wait for this host to start its agent or leave.
    let _lock = FileLock::acquire(&files.lock())?;
    let (sender, happenings) = listen_for_signals()?;
    let is_terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(consts::SIGTERM, is_terminated.clone())?;
    let mut plan = fetch_plan(&paths, &slug, token)?;
    plan.launch.adopt_terminal(&pane);
    let environment = plan.dispatcher_environment.iter().cloned().collect();
    let client = Client {
        program: plan.crew_program.clone(),
        ..Client::new(&plan.config_file, &environment)
    };
    let relay = Arc::new(Relay::new(client, slug.clone(), token));

    let end = match host_agent(&plan, &files, &relay, &happenings) {
        Ok(None) => None,
        Ok(Some((status, lived))) => {
            let status = status.code().or(status.signal().map(|signal| 128 + signal));
            Some(SessionEnd::exited(status, lived))
        }
        Err(error) => {
            eprintln!("crew: {error:#}");
            Some(SessionEnd {
                last_screen: Some(format!("{error:#}").replace('\n', " ")),
                ..SessionEnd::exited(Some(126), Duration::ZERO)
            })
        }
    };

    let record = Store::new(state_directory).load(&slug);
    let is_complete = record.is_ok_and(|record| record.is_some_and(|it| it.is_complete()));
    // A person closes a terminal. A machine that shuts down sends SIGTERM, to the agent too.
    if is_terminated.load(Ordering::Relaxed) {
        return Ok(());
    }
    if !is_complete {
        let _ = files.note_end(token, end.clone());
    }
    let Some(end) = end else {
        return Ok(());
    };
    // On a thread, because the tree may answer by closing this very session.
    std::thread::spawn(move || {
        if !is_complete {
            relay.tell(Action::AgentEnded(end));
        }
        std::thread::sleep(LAST_SCREEN_TIME);
        let _ = sender.send(Happening::Reported);
    });
    while let Ok(Happening::ChildChanged) = happenings.recv() {}
    Ok(())
}

fn listen_for_signals() -> anyhow::Result<(Sender<Happening>, Receiver<Happening>)> {
    // Ctrl-C is for the agent. Handling it, unlike ignoring it, is not inherited.
    let mut signals = signal_hook::iterator::Signals::new([
        consts::SIGCHLD,
        consts::SIGHUP,
        consts::SIGTERM,
        consts::SIGINT,
        consts::SIGQUIT,
    ])?;
    let (sender, happenings) = channel();
    let forward = sender.clone();
    std::thread::spawn(move || {
        for signal in signals.forever() {
            let _ = match signal {
                consts::SIGCHLD => forward.send(Happening::ChildChanged),
                consts::SIGHUP | consts::SIGTERM => forward.send(Happening::TerminalClosed),
                _ => Ok(()),
            };
        }
    });
    Ok((sender, happenings))
}

fn fetch_plan(paths: &Paths, slug: &Slug, token: &str) -> anyhow::Result<SessionPlan> {
    let envelope = Envelope {
        session: Some(token.to_owned()),
        ..Envelope::new(Request::Run {
            task: slug.0.clone(),
            action: Action::SessionOpened,
        })
    };
    for _ in 0..20 {
        match crew_control::ask_socket(&paths.control_socket(), &envelope, TREE_PATIENCE)? {
            Some(mut answer) => match answer.data.take() {
                Some(Data::SessionPlan(plan)) => return Ok(*plan),
                _ => bail!("{}", answer.text()),
            },
            // The socket's actor may be restarting.
            None if FileLock::is_held(&paths.tree_lock()) => {
                std::thread::sleep(Duration::from_millis(100));
            }
            None => break,
        }
    }
    bail!("crew stopped before this session's agent could start; `crew start` tries again")
}

/// `None` when the terminal was closed under the agent.
/// An error means that no agent ran.
fn host_agent(
    plan: &SessionPlan,
    files: &SessionFiles,
    relay: &Arc<Relay>,
    happenings: &Receiver<Happening>,
) -> anyhow::Result<Option<(ExitStatus, Duration)>> {
    let listener =
        crew_control::bind(&files.socket()).context("cannot open the session's socket")?;
    let mark = || crew_durable::write(&files.started(), relay.token.as_bytes());
    let (confined, mut command) = match &plan.confinement {
        Confinement::Sandboxed(confinement) => {
            let telling = relay.clone();
            let on_refused = move |host: &str| telling.tell_refused(host);
            let (paths, slug) = (&relay.client.paths, &relay.slug);
            // The mark mostly waits for the disk, so the sandbox is prepared meanwhile.
            let (prepared, marked) = std::thread::scope(|scope| {
                let marking = scope.spawn(mark);
                (
                    Confined::prepare(plan, *confinement.clone(), paths, slug, on_refused),
                    marking.join(),
                )
            });
            marked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            let (confined, command) = prepared.map_err(|why| {
                let _ = crew_durable::remove(&files.started());
                anyhow::Error::msg(why)
            })?;
            (Some(Arc::new(confined)), command)
        }
        Confinement::Off if plan.launch.needs_sandbox() => bail!(
            "the agent is meant for a sandbox, but no policy came with it; restart `crew start --watch`"
        ),
        Confinement::Off => {
            mark()?;
            (None, plan.launch.invocation().command())
        }
    };
    files
        .note_confinement(&relay.token, confined.is_some())
        .context("cannot write in the session's directory")?;
    let _login = plan.launch.share_login();
    relay.serve(listener, confined.as_ref().map(Arc::downgrade));
    let mut publisher = Publisher::new(&relay.client, &relay.slug);
    let publishing = Ticker::start(publisher::INTERVAL, move || publisher.tick());
    let had_terminal = stdin().is_terminal();
    let program = plan.launch.program.display();
    let mut agent = command
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;

    let began = Instant::now();
    // It holds the sandbox's end of a channel, which must close if the sandbox fails.
    drop(command);
    confined.iter().for_each(|it| it.await_set_up());
    let mut waited = wait(&mut agent, happenings, Some(SETTLING_TIME));
    if let Wait::TimedOut = waited {
        relay.tell_started();
        waited = wait(&mut agent, happenings, None);
    }
    let lived = began.elapsed();
    let _ = std::fs::remove_file(files.socket());
    let status = match waited {
        // An agent that dies of its terminal's closing may be noticed before the closing is.
        Wait::Exited(status) => (!had_terminal || stdin().is_terminal()).then_some(status),
        Wait::TerminalClosed | Wait::TimedOut => {
            let agent_id = Pid::from_raw(agent.id() as i32);
            let _ = killpg(agent_id, SIGTERM).or_else(|_| kill(agent_id, SIGTERM));
            while matches!(agent.try_wait(), Ok(None))
                && let Wait::TerminalClosed = wait(&mut agent, happenings, Some(PARTING_TIME))
            {
            }
            let _ = agent.kill();
            let _ = agent.wait();
            None
        }
    };
    let failure = confined.and_then(|confined| confined.setup_failure());
    drop(publishing);
    leftovers::end(&files.socket());
    match failure.filter(|_| status.is_some()) {
        // bubblewrap has given up by itself, and its reason is the last line on the screen.
        Some(_) if status.and_then(|it| it.code()) == Some(1) => {
            Ok(Some((ExitStatus::from_raw(126 << 8), Duration::ZERO)))
        }
        Some(failure) => bail!("{failure}"),
        None => Ok(status.map(|status| (status, lived))),
    }
}

fn wait(agent: &mut Child, happenings: &Receiver<Happening>, patience: Option<Duration>) -> Wait {
    loop {
        let happening = match patience {
            Some(patience) => happenings.recv_timeout(patience),
            None => happenings.recv().map_err(RecvTimeoutError::from),
        };
        match (happening, agent.try_wait()) {
            (Ok(Happening::TerminalClosed), _) => return Wait::TerminalClosed,
            (_, Ok(Some(status))) => return Wait::Exited(status),
            (Err(_), _) => return Wait::TimedOut,
            _ => {}
        }
    }
}
