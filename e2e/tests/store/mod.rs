//! A confined worktree belongs to a private store, which borrows from the clone and cannot harm it.
#![cfg(target_os = "linux")]

mod accidents;
mod aftermath;
mod archives;
mod borrowing;
mod both_sides;
mod checks;
mod inside;
mod moving;
mod publication;
mod starting;

use crew_e2e::*;

use crate::sandbox::{refused, word};

/// Resumes T-1, and waits until its agent has been launched again.
#[track_caller]
fn resume(scenario: &Scenario, flags: &[&str], launch: usize) {
    scenario
        .crew([&["resume", "T-1"], flags].concat())
        .success();
    scenario.run("T-1").agent().wait_for_launch(launch);
}

/// What a script prints, which must succeed in the agent's worktree of `web`.
#[track_caller]
fn in_web(run: &Run, script: &str) -> String {
    let output = run.agent().step(&format!("cd web\n{script}")).success();
    output.stdout.trim_end().to_owned()
}

/// The clone's refs, apart from crew's own, and whatever else of it a task might change.
#[track_caller]
fn describe_clone(scenario: &Scenario, repo: &Repo) -> String {
    let script = "git for-each-ref | grep -v refs/crew/; git status -sb; git worktree list
        cat .git/config; find .git/hooks .git/info/exclude -type f | sort | xargs cksum";
    scenario.shell(&repo.path, script).success().stdout
}

/// Runs a script on the host again and again, until the result is dropped.
fn repeat(scenario: &Scenario, repo: &Repo, script: &str) -> Background {
    let mut command = scenario.command("/bin/sh");
    let script = format!("while :; do {script}; echo again; done");
    command.args(["-c", &script]).current_dir(&repo.path);
    let background = scenario.spawn(command);
    background.wait_for_text("again");
    background
}
