//! The real CLIs on a terminal, with a dialog that a person dismisses.

use std::process::Command;

use crew_e2e::model_server::{ModelServer, with_only_loopback};
use crew_e2e::wait_until;
use crew_session::{Launch, LaunchRequest, Stop, observe, prepare_launch};
use serde_json::json;

use crate::real_headless::machine;
use crate::{Machine, start};

/// A tmux server of the test's own.
struct Terminal<'a>(&'a Machine);

impl<'a> Terminal<'a> {
    fn open(machine: &'a Machine, launch: &Launch) -> Self {
        let terminal = Self(machine);
        let mut command = terminal.tmux(&["new-session", "-d"]);
        command.arg(&launch.program).args(&launch.arguments);
        command
            .envs(&launch.environment)
            .current_dir(&launch.directory);
        assert!(command.status().unwrap().success());
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.env_clear().envs(&self.0.environment);
        command.arg("-S").arg(self.0.path("tmux")).args(arguments);
        command
    }

    fn screen(&self) -> String {
        let output = self.tmux(&["capture-pane", "-p"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn press(&self, keys: &str) {
        assert!(self.tmux(&["send-keys", keys]).status().unwrap().success());
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).status();
    }
}

#[test]
fn pi_says_when_its_dialog_is_dismissed() {
    with_only_loopback(|| {
        let model = ModelServer::obedient();
        let machine = machine(&model);
        machine.write(
            ".pi/agent/extensions/ask.js",
            r#"export default (pi) => pi.on("agent_settled", (_, it) => { it.ui.confirm("Sure?", ""); });"#,
        );
        let profile = machine.profile("pi", json!({}));
        let launch = machine.launch(&profile, start("Say so")).unwrap();
        let terminal = Terminal::open(&machine, &launch);
        let activity = || observe(&profile, &machine.path("run")).activity;
        wait_until("the dialog", || activity().has_dialog());
        terminal.press("Escape");
        wait_until("the end of the turn to show again", || {
            activity().stop() == Some(Stop::Finished)
        });
    });
}

#[test]
fn claude_says_when_its_dialog_is_dismissed() {
    with_only_loopback(|| {
        let model = ModelServer::obedient();
        let machine = machine(&model);
        let settings = json!({ "permissions": { "defaultMode": "default" } });
        machine.write(".claude/settings.json", settings);
        machine.write("run/claude/sessions/1.json", json!({ "status": "waiting" }));
        let (profile, agent_home) = (machine.profile("claude", json!({})), machine.path("run"));
        let launch = prepare_launch(LaunchRequest {
            conversation: start("Please RUN<<touch ~/outside>>"),
            directory: &machine.path("repo"),
            sandboxed: false,
            ..machine.request(&profile, &agent_home)
        });
        let terminal = Terminal::open(&machine, &launch.unwrap());
        let activity = || observe(&profile, &agent_home).activity;
        wait_until("the dialog", || activity().has_dialog());
        // Claude follows this dialog with another, about its default mode.
        wait_until("the dialogs to close", || {
            if terminal.screen().to_lowercase().contains("esc to") {
                terminal.press("Escape");
            }
            activity().stop() == Some(Stop::Interrupted)
        });
        assert!(!machine.path("outside").exists());
    });
}

fn says_when_a_person_interrupts_it(preset: &str) {
    let model = ModelServer::obedient();
    let machine = machine(&model);
    let settings = json!({ "permissions": { "defaultMode": "default", "allow": ["Bash"] } });
    machine.write(".claude/settings.json", settings);
    let (profile, agent_home) = (machine.profile(preset, json!({})), machine.path("run"));
    let launch = prepare_launch(LaunchRequest {
        conversation: start("Please RUN<<touch begun; sleep 600>>"),
        directory: &machine.path("repo"),
        sandboxed: false,
        ..machine.request(&profile, &agent_home)
    });
    let terminal = Terminal::open(&machine, &launch.unwrap());
    wait_until("the command", || machine.path("repo/begun").exists());
    terminal.press("Escape");
    let stop = || observe(&profile, &agent_home).activity.stop();
    // Claude follows this with a dialog about its default mode.
    wait_until("the interruption to show", || {
        if stop() == Some(Stop::AsksQuestion) && terminal.screen().contains("esc to decline") {
            terminal.press("Escape");
        }
        assert_ne!(stop(), Some(Stop::Finished));
        stop() == Some(Stop::Interrupted)
    });
}

#[test]
fn pi_says_when_a_person_interrupts_it() {
    with_only_loopback(|| says_when_a_person_interrupts_it("pi"));
}

#[test]
fn claude_says_when_a_person_interrupts_it() {
    with_only_loopback(|| says_when_a_person_interrupts_it("claude"));
}

#[test]
fn claude_says_when_a_dialog_is_opened_between_turns() {
    with_only_loopback(|| {
        let model = ModelServer::obedient();
        let machine = machine(&model);
        let profile = machine.profile("claude", json!({}));
        let terminal = Terminal::open(
            &machine,
            &machine.launch(&profile, start("Say so")).unwrap(),
        );
        let activity = || observe(&profile, &machine.path("run")).activity;
        wait_until("the turn to end", || activity().has_ended_turn());
        terminal.press("/model");
        wait_until("the command", || terminal.screen().contains("/model"));
        terminal.press("Enter");
        wait_until("the dialog", || activity().has_dialog());
    });
}
