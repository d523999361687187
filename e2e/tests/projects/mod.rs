//! Ordinary projects, confined, with no more set-up than they need on the host.
#![cfg(target_os = "linux")]

mod clone_settings;
mod hooks;
mod installed;
mod layouts;
mod package_managers;
mod registries;
mod rehearsal;
mod review_shell;
mod warm_start;

use crew_e2e::*;

/// Commits and pushes the files, with a `.groundcrew/config.json` for the hook and the verification.
#[track_caller]
fn publish_project(repo: &Repo, hook: &str, verify: &[&str], files: &[(&str, &str)]) {
    for (path, contents) in files {
        write(repo.path.join(path), contents);
    }
    repo.git(["add", "--all"]);
    let config = json!({"hooks": {"prepareWorktree": hook}, "verifyCommands": verify});
    repo.publish(".groundcrew/config.json", &config.to_string());
}

/// Offers a task whose provisioning fails, and gives what `crew start` said.
#[track_caller]
fn fail_to_start(scenario: &Scenario, id: &str, repo: &str) -> Output {
    scenario.source().add(task(id, &[repo]));
    let said = scenario.crew(["start"]);
    assert_eq!(scenario.run(id).record()["outcome"], "failed", "{said}");
    said
}
