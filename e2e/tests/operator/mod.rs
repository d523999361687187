//! What a person sees: status, diffs, conflict forecasts, notifications and the dashboard.

mod dashboard;
mod notifications;
mod status;
pub mod viewer;

use crew_e2e::*;

/// Adds the profile `signalling`: the scripted agent, with Claude Code's signals read for it.
fn add_signalling_profile(scenario: &Scenario) {
    let mut profile = scenario.config()["agents"]["profiles"]["scripted"].clone();
    profile["preset"] = json!("claude");
    scenario.configure(json!({"agents": {"profiles": {"signalling": profile}}}));
}

/// Does what that CLI's hook does when it stops for a person or goes on.
fn signal(scenario: &Scenario, run: &Run, word: &str) {
    let home = scenario
        .state_directory()
        .join("agent-homes")
        .join(&run.slug);
    write(home.join("crew/activity"), word);
}
