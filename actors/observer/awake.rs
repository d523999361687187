//! Keeps the machine from sleeping while agents work.
//!
//! The system's own tool holds the lock for as long as its command runs. That command reads from
//! crew, so it ends however crew does.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crew_process::{Environment, Invocation};

const INHIBITOR: (&str, &[&str]) = match cfg!(target_os = "macos") {
    true => ("caffeinate", &["-i"]),
    false => (
        "systemd-inhibit",
        &[
            "--what=idle:sleep",
            "--who=crew",
            "--why=Agents are at work",
        ],
    ),
};

#[derive(Default)]
pub(super) struct Awake {
    /// With the last time that it was needed.
    inhibitor: Option<(Child, Instant)>,
    has_failed: bool,
}

impl Awake {
    pub fn is_held(&self) -> bool {
        self.inhibitor.is_some()
    }

    /// It lets go only after `lingering`, or the machine would fall asleep between two tasks.
    pub fn keep(&mut self, is_needed: bool, lingering: Duration, environment: &Environment) {
        match &mut self.inhibitor {
            Some((inhibitor, needed_at)) => match inhibitor.try_wait() {
                Ok(None) if is_needed => *needed_at = Instant::now(),
                Ok(None) if needed_at.elapsed() < lingering => {}
                Ok(None) => self.let_go(),
                Ok(Some(status)) => self.give_up(format!("it ended with {status}")),
                Err(error) => self.give_up(error.to_string()),
            },
            None if is_needed && !self.has_failed => self.hold(environment),
            None => {}
        }
    }

    fn hold(&mut self, environment: &Environment) {
        let (program, options) = INHIBITOR;
        let invocation = Invocation::new(program, environment).arguments(options);
        let mut command = invocation.argument("cat").directory("/").command();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        match command.spawn() {
            Ok(inhibitor) => self.inhibitor = Some((inhibitor, Instant::now())),
            Err(error) => self.give_up(error.to_string()),
        }
    }

    fn let_go(&mut self) {
        if let Some((mut inhibitor, _)) = self.inhibitor.take() {
            // Waiting closes its input first.
            std::thread::spawn(move || inhibitor.wait());
        }
    }

    /// A server has no such tool and never sleeps, so this is said once.
    fn give_up(&mut self, cause: String) {
        (self.inhibitor, self.has_failed) = (None, true);
        tracing::info!(
            module = "shell",
            event = "not_kept_awake",
            "{} cannot keep this machine awake ({cause}); if it sleeps when idle, turn that off for the night",
            INHIBITOR.0
        );
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        self.let_go();
    }
}
