//! The jobs for which crew executes itself on behalf of a sandbox.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use crew_process::Environment;
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::network::proxy::open_tunnel;

/// `<directory> <program> <arguments>`: the first thing that runs inside a session's sandbox.
pub(crate) const ENTER: &str = "__sandbox-enter";
/// Names a descriptor on which [`ENTER`] says that it was reached, and then waits for a byte that lets it go on.
pub(crate) const REPORT_VARIABLE: &str = "GROUNDCREW_SANDBOX_REPORT";
/// `<proxy port> <host> <port>`: ssh's ProxyCommand.
const CONNECT: &str = "__sandbox-connect";
/// `<mode> <source> <target>`, repeated: mounts to add to a running sandbox.
#[cfg(target_os = "linux")]
pub(crate) const MOUNT: &str = "__sandbox-mount";

/// These are sent to the whole foreground process group. Only the agent should react: bubblewrap would take the whole
/// sandbox down with it, and leave git no time to remove its locks.
const GROUP_SIGNALS: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGHUP,
    Signal::SIGTERM,
];

/// Does the job and returns its exit code if this process is one of the sandbox's hidden re-executions. Call it
/// before starting any thread.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let (code, result) = match arguments.next()?.to_str()? {
        ENTER => {
            let (code, message) = enter(&arguments.next()?, &arguments.next()?, arguments);
            (code, Err(io::Error::other(message)))
        }
        CONNECT => (1, connect(arguments)),
        #[cfg(target_os = "linux")]
        MOUNT => (
            1,
            crate::linux::mount_helper::run(&Vec::from_iter(arguments)),
        ),
        _ => return None,
    };
    let Err(error) = result else {
        return Some(ExitCode::SUCCESS);
    };
    let _ = writeln!(io::stderr(), "crew: {error}");
    Some(ExitCode::from(code))
}

/// Makes the command the terminal's foreground process group, so that a signal to its own group misses the caller.
pub(crate) fn hand_over_terminal(command: &mut Command) {
    let is_ours = has_terminal();
    let take_over = move || {
        // SAFETY: ignoring a signal installs no handler.
        unsafe {
            // No shell is there to continue a job that Ctrl-Z stopped.
            for ignored in GROUP_SIGNALS.into_iter().chain([Signal::SIGTSTP]) {
                signal(ignored, SigHandler::SigIgn)?;
            }
        }
        match is_ours {
            true => take_terminal(),
            false => Ok(()),
        }
    };
    // SAFETY: the closure makes only calls that are safe after a fork.
    unsafe { command.process_group(0).pre_exec(take_over) };
}

/// Whether this process is in the foreground of the terminal on its standard input.
pub(crate) fn has_terminal() -> bool {
    nix::unistd::tcgetpgrp(io::stdin()) == Ok(nix::unistd::getpgrp())
}

/// Puts this process's group in the foreground. It is safe after a fork.
pub(crate) fn take_terminal() -> io::Result<()> {
    // SAFETY: these calls take only integers, and put back the action that there was.
    unsafe {
        let before = signal(Signal::SIGTTOU, SigHandler::SigIgn)?;
        libc::tcsetpgrp(libc::STDIN_FILENO, libc::getpgrp());
        signal(Signal::SIGTTOU, before)?;
    }
    Ok(())
}

/// Becomes the program, and so returns only the exit code and the message of a failure.
fn enter(
    directory: &OsString,
    program: &OsString,
    arguments: impl Iterator<Item = OsString>,
) -> (u8, String) {
    for group_signal in GROUP_SIGNALS {
        // SAFETY: restoring the default action installs no handler.
        let _ = unsafe { signal(group_signal, SigHandler::SigDfl) };
    }
    if let Some(descriptor) = std::env::var(REPORT_VARIABLE)
        .ok()
        .and_then(|number| number.parse().ok())
    {
        // SAFETY: the runner passed this descriptor for this one use, and nothing else here owns it.
        let mut report = unsafe { std::fs::File::from_raw_fd(descriptor) };
        let said = report.write_all(format!("{ENTER}\n").as_bytes());
        if said.and_then(|()| report.read_exact(&mut [0])).is_err() {
            return (126, "the sandbox was never completed".to_owned());
        }
    }
    if let Err(error) = std::env::set_current_dir(directory) {
        let directory = directory.display();
        return (
            126,
            format!("cannot enter {directory} in the sandbox: {error}"),
        );
    }
    let error = Command::new(program)
        .args(arguments)
        .env("PWD", directory)
        .env_remove(REPORT_VARIABLE)
        .exec();
    let code = match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    };
    let is_command_line = program.to_string_lossy().contains([' ', '=']);
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => "make it executable with `chmod +x`",
        _ if is_command_line && !Path::new(program).is_absolute() => {
            "a command line needs `sh -c` before it"
        }
        _ => "if it is installed outside PATH, add its directory to sandbox.readOnlyDirectories",
    };
    let program = program.display();
    let message = format!("cannot run {program} in the sandbox: {error}; {advice}");
    (code, message)
}

fn connect(arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    let arguments = Vec::from_iter(arguments.flat_map(OsString::into_string));
    let [proxy_port, host, port] = arguments.as_slice() else {
        return Err(io::Error::other("expected a proxy port, a host and a port"));
    };
    let authority = if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    let proxy_port = proxy_port.parse().map_err(io::Error::other)?;
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy_port))?;
    open_tunnel(&stream, &authority, "").map_err(|error| {
        io::Error::other(format!("the sandbox did not connect to {authority}: {error}; `crew status` on this task lists refused hosts"))
    })?;
    stream.set_nodelay(true)?;
    let sending = stream.try_clone()?;
    std::thread::spawn(move || {
        pass_on(io::stdin(), &sending).and(sending.shutdown(Shutdown::Write))
    });
    pass_on(&stream, io::stdout())
}

/// Flushes after each read, which `io::copy` does not: standard output is buffered by line.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).and_then(|()| to.flush())?,
        }
    }
}

/// Sends git's SSH connections through the proxy. No configuration file is read: the user's is out of reach, and in
/// a user namespace ssh rejects the system's as wrongly owned.
pub(crate) fn route_ssh(
    environment: &mut Environment,
    crew: &Path,
    proxy_port: u16,
    known_hosts: Option<&Path>,
) {
    let quote = |text: &str| shlex::try_quote(text).map(String::from).unwrap_or_default();
    let crew = quote(&crew.to_string_lossy()).replace('%', "%%");
    let known_hosts = known_hosts
        .map(|file| format!(" \"{}\"", file.display()))
        .unwrap_or_default();
    let options = [
        format!("ProxyCommand={crew} {CONNECT} {proxy_port} %h %p"),
        format!("UserKnownHostsFile=/dev/null{known_hosts}"),
        "BatchMode=yes".to_owned(),
    ];
    let options = options.map(|option| quote(&option)).join(" -o ");
    let command = format!("ssh -F /dev/null -o {options}");
    environment.insert("GIT_SSH_COMMAND".into(), command.into());
}
