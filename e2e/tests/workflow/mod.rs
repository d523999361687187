//! The gated workflow: over MCP, from the command line, and for backlog tasks.

pub mod backlog;
mod client;
mod commands;
mod crashes;
mod mcp;
mod packages;
mod real_agents;
mod terminal;
mod ticket;

use std::path::{Path, PathBuf};

use crew_e2e::*;

/// Sandboxed, with no crew config, and a `claude` that plays every role.
fn newcomer() -> Scenario {
    let scenario = Scenario::unconfigured();
    scenario.unset("GROUNDCREW_SANDBOX");
    scenario.set("DEVCREW_HOST", "claude");
    scenario.install("role", include_str!("role.sh"));
    scenario.install("claude", "#!/bin/sh\nset -e\nreply=$(role)\njq -cn --arg result \"$reply\" '{type: \"result\", is_error: false, $result}'\n");
    scenario
}

/// What the role of `phase` does from now on; see role.sh.
pub fn script(scenario: &Scenario, phase: &str, script: &str) {
    write(scenario.bin().join(format!("{phase}.sh")), script);
}

fn release(scenario: &Scenario) {
    write(scenario.bin().join("release"), "");
}

/// A repo that applies, with only the mandatory gates, verified by `verify`.
pub fn repo<'a>(scenario: &'a Scenario, verify: &str) -> Repo<'a> {
    let repo = scenario.repo("web");
    let config = json!({"version": 1, "executionMode": "apply", "verifyCommands": [verify], "workflow": {"gates": []}});
    repo.publish(".devcrew/config.json", &config.to_string());
    repo
}

fn place(state: &Value) -> String {
    format!(
        "{} {}",
        state["phase"].as_str().unwrap(),
        state["status"].as_str().unwrap()
    )
}

fn changes(repo: &Repo) -> String {
    repo.git(["status", "--porcelain", "--", ".", ":!.devcrew", ":!docs"])
}

/// The worktree in which a role has begun to `hold`.
#[track_caller]
fn wait_for_holding_role(repo: &Repo) -> PathBuf {
    wait_for("the role to be at work", || {
        // Not `git worktree list`, which fails on a worktree that git is still adding.
        let stores = repo.stores().into_iter().map(|store| store.join("outer"));
        let repositories = stores.chain([repo.path.join(".git")]);
        let lists = repositories.flat_map(|it| std::fs::read_dir(it.join("worktrees")));
        lists.flatten().flatten().find_map(|entry| {
            let link = std::fs::read_to_string(entry.path().join("gitdir")).ok()?;
            let worktree = Path::new(link.trim_end()).parent()?.to_owned();
            worktree.join("working").exists().then_some(worktree)
        })
    })
}

#[track_caller]
fn wait_for_no_role(scenario: &Scenario) {
    wait_until("the role to end", || {
        !scenario
            .processes()
            .iter()
            .any(|process| process.command.contains("bin/role"))
    });
}

/// `crew workflow …` in the repo.
fn workflow(scenario: &Scenario, repo: &Repo, arguments: &[&str]) -> Output {
    scenario.crew_in(&repo.path, [&["workflow"], arguments].concat())
}

fn workflow_command(scenario: &Scenario, repo: &Repo, step: &str) -> std::process::Command {
    scenario.crew_command(["workflow", step, "--cwd", &text(&repo.path)])
}

#[track_caller]
fn state_after(scenario: &Scenario, repo: &Repo, arguments: &[&str]) -> Value {
    workflow(scenario, repo, &[arguments, &["--json"]].concat())
        .success()
        .json()["state"]
        .take()
}

/// Starts a headless run, and takes it to where the implementer is next.
#[track_caller]
fn plan_headless(scenario: &Scenario, repo: &Repo) {
    state_after(
        scenario,
        repo,
        &[
            "start",
            "Greet",
            "--execution-policy",
            "headless-restricted",
        ],
    );
    state_after(scenario, repo, &["continue"]);
    assert_eq!(
        place(&state_after(scenario, repo, &["continue"])),
        "execution ready"
    );
}

/// Takes a run from there to its testing gate.
#[track_caller]
fn implement_and_test(scenario: &Scenario, repo: &Repo) -> Value {
    for step in ["continue", "continue", "approve"] {
        state_after(scenario, repo, &[step]);
    }
    state_after(scenario, repo, &["continue"])
}
