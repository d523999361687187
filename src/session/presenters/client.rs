//! Runs a multiplexer's command-line client.
//!
//! A client may start a server that outlives crew and hands its environment and descriptors to
//! every later terminal, so it gets neither crew's secrets nor crew's open files.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use crew_process::{Cancellation, Environment, Invocation, Output};
use nix::libc;

use crate::presenters::presenter::PresenterError;
use crate::terminal_text::screen;
use crate::variables::is_among;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

/// Agents take an Enter that arrives with a paste for part of the paste.
pub(crate) const PAUSE_BEFORE_ENTER: Duration = Duration::from_millis(300);

const ATTEMPTS: u32 = 5;

const PASSED: &[&str] = &[
    "COLORTERM",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "EDITOR",
    "HOME",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LOCALE_ARCHIVE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "SSH_AUTH_SOCK",
    "TERM",
    "TERMINFO",
    "TERMINFO_DIRS",
    "TMPDIR",
    "TZ",
    "USER",
    "VISUAL",
    "WAYLAND_DISPLAY",
    "XDG_*",
];

pub(crate) struct Client {
    presenter: &'static str,
    environment: Environment,
    caller: Environment,
}

impl Client {
    /// `passed` names the multiplexer's own variables; `address` sets or clears the one that says
    /// where its socket is.
    pub(crate) fn new(
        presenter: &'static str,
        caller: &Environment,
        passed: &[&str],
        address: (&str, Option<OsString>),
    ) -> Self {
        let mut caller = caller.clone();
        let (variable, value) = address;
        match value {
            Some(value) => caller.insert(variable.into(), value),
            None => caller.remove(&OsString::from(variable)),
        };
        let mut environment = caller.clone();
        environment
            .retain(|name, _| is_among(PASSED, name) || is_among(passed, name) || name == variable);
        Self {
            presenter,
            environment,
            caller,
        }
    }

    pub(crate) fn caller(&self) -> &Environment {
        &self.caller
    }

    pub(crate) fn invocation(&self) -> Result<Invocation, PresenterError> {
        let presenter = self.presenter;
        let program = crew_process::find_program(presenter, &self.environment)
            .ok_or(PresenterError::NotInstalled { presenter })?;
        Ok(Invocation::new(program, &self.environment)
            .directory("/")
            .timeout(TIMEOUT))
    }

    /// A client for a person's terminal, which needs all of that person's variables.
    pub(crate) fn interactive(&self) -> Result<Command, PresenterError> {
        let mut command = Command::new(self.invocation()?.program);
        command.env_clear().envs(&self.caller);
        Ok(command)
    }

    /// Runs the client, whatever its exit status.
    pub(crate) fn run(&self, action: &str, arguments: &[&str]) -> Result<Output, PresenterError> {
        self.invoke(action, &self.invocation()?.arguments(arguments))
    }

    /// Runs the client for its standard output.
    pub(crate) fn ask(&self, action: &str, arguments: &[&str]) -> Result<String, PresenterError> {
        self.succeeded(action, self.run(action, arguments)?)
    }

    pub(crate) fn invoke(
        &self,
        action: &str,
        invocation: &Invocation,
    ) -> Result<Output, PresenterError> {
        close_descriptors_on_exec();
        invocation
            .run(&Cancellation::new())
            .map_err(|error| self.failure(action, error))
    }

    /// Runs the client again, a few times, while it fails with one of the `passing` complaints.
    pub(crate) fn retry(
        &self,
        action: &str,
        invocation: &Invocation,
        passing: &[&str],
    ) -> Result<Output, PresenterError> {
        for attempt in 1..ATTEMPTS {
            let output = self.invoke(action, invocation)?;
            if !passing.iter().any(|words| complains_of(&output, words)) {
                return Ok(output);
            }
            std::thread::sleep(Duration::from_millis(50) * attempt);
        }
        self.invoke(action, invocation)
    }

    /// The client's standard output, if it succeeded.
    pub(crate) fn succeeded(&self, action: &str, output: Output) -> Result<String, PresenterError> {
        if output.status.success() {
            return Ok(screen(&output.stdout));
        }
        let cause = [screen(&output.stderr), screen(&output.stdout)]
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or_else(|| output.status.to_string());
        Err(self.failure(action, cause))
    }

    pub(crate) fn failure(&self, action: &str, cause: impl ToString) -> PresenterError {
        PresenterError::Failed {
            presenter: self.presenter,
            action: action.into(),
            cause: cause.to_string(),
        }
    }
}

pub(crate) fn complains_of(output: &Output, words: &str) -> bool {
    !output.status.success()
        && [&output.stderr, &output.stdout]
            .iter()
            .any(|stream| String::from_utf8_lossy(stream).contains(words))
}

/// crew's own descriptors close on exec already; those that it inherited may not. Marking them here
/// rather than in the child spares a fork, which is slow in a process with many threads.
fn close_descriptors_on_exec() {
    #[cfg(target_os = "linux")]
    // SAFETY: with this flag the call closes nothing, and it takes only integers.
    if unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    } == 0
    {
        return;
    }
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten();
    let descriptors = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|descriptor: &libc::c_int| *descriptor > 2) {
        // SAFETY: it only sets a flag, and fails harmlessly on a descriptor that has been closed.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
