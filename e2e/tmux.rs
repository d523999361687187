//! The scenario's own tmux server, seen from outside crew.

use crate::{Output, Scenario, wait_for};

/// The name of the socket, which lives in the scenario's own `TMUX_TMPDIR`.
pub(crate) const SOCKET: &str = "scenario";

pub struct Tmux<'a> {
    scenario: &'a Scenario,
}

impl Scenario {
    pub fn tmux(&self) -> Tmux<'_> {
        Tmux { scenario: self }
    }
}

impl Tmux<'_> {
    /// The real tmux, even when the scenario has put another on `PATH`.
    pub fn command(&self) -> std::process::Command {
        let program = which::which("tmux").expect("tmux is installed");
        let mut command = self.scenario.command(program);
        command.args(["-u", "-L", SOCKET]);
        command
    }

    pub fn run<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Output {
        let mut command = self.command();
        command.args(arguments);
        Output::of(command)
    }

    /// Session names in order; none when no server runs.
    pub fn sessions(&self) -> Vec<String> {
        let listing = self.run(["list-sessions", "-F", "#{session_name}"]);
        listing.stdout.lines().map(String::from).collect()
    }

    pub fn has(&self, session: &str) -> bool {
        self.sessions().iter().any(|name| name == session)
    }

    /// Opens a session that crew knows nothing of.
    #[track_caller]
    pub fn open(&self, session: &str, command_line: &str) {
        self.run(["new-session", "-d", "-s", session, command_line])
            .success();
    }

    /// The screen and its history, with wrapped lines joined.
    pub fn screen(&self, session: &str) -> String {
        let target = format!("={session}:");
        self.run(["capture-pane", "-p", "-J", "-S", "-", "-t", &target])
            .stdout
    }

    #[track_caller]
    pub fn wait_for_screen(&self, session: &str, words: &str) -> String {
        wait_for(&format!("{words:?} on the screen of {session}"), || {
            Some(self.screen(session)).filter(|screen| screen.contains(words))
        })
    }

    /// Presses keys by their tmux names, such as `Enter` and `C-c`; other words are typed.
    #[track_caller]
    pub fn send_keys<'a>(&self, session: &str, keys: impl IntoIterator<Item = &'a str>) {
        let mut command = self.command();
        command.args(["send-keys", "-t", &format!("={session}:")]);
        command.args(keys);
        Output::of(command).success();
    }
}
