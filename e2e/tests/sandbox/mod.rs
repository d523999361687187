//! Confinement: what works inside the sandbox, and what a scripted agent finds closed.
#![cfg(target_os = "linux")]

mod closed;
mod everyday;
mod killed;
mod network;
mod odd_paths;
mod opting_out;
mod other_user;
mod planted;
pub(crate) mod servers;
mod sources;
mod terminal;

use std::path::Path;

use crew_e2e::*;

/// A path as one word of a script.
pub(crate) fn word(path: impl AsRef<Path>) -> String {
    quote(text(path))
}

/// Each script must fail, and not merely because a program is missing.
#[track_caller]
pub(crate) fn refused(agent: &Agent, scripts: impl IntoIterator<Item: AsRef<str>>) {
    for script in scripts {
        let output = agent.step(script.as_ref());
        assert!(
            ![0, 127].contains(&output.code),
            "expected a refusal of {output}"
        );
    }
}

/// Has crew start the scripted agent as it would start a preset: with an agent home, and with no shell around it.
fn pose_as_claude(scenario: &Scenario) {
    scenario.install("claude", "#!/bin/sh\nexec scripted-agent \"$@\"\n");
    scenario.configure(json!({"agents": {"default": "claude", "profiles": {"claude": {}}}}));
}
