//! Pull requests, on a real Gitea and on a stand-in for GitHub. The sandbox is on.

/// Runs each scenario once on every forge.
macro_rules! on_every_forge {
    ($($scenario:ident),* $(,)?) => {
        on_every_forge!(@one gitea Gitea $($scenario)*);
        on_every_forge!(@one github GitHub $($scenario)*);
    };
    (@one $module:ident $kind:ident $($scenario:ident)*) => {
        mod $module {
            use crate::forges::forge::{Forge, Kind};
            $(#[test]
            fn $scenario() {
                super::$scenario(&Forge::start(Kind::$kind));
            })*
        }
    };
}

mod crashes;
mod credentials;
mod feedback;
mod fleet;
mod forge;
mod gitea_cases;
mod gitea_issues;
mod gitea_server;
mod github_api;
mod github_cases;
mod github_server;
mod merging;
mod opening;
mod reviewers_commits;
mod second_tries;
mod setup;

use crew_e2e::*;

use crate::conversation::{LISTENING, heard};
use forge::{Forge, Hosted};

const OWNER: &str = "acme";
const REVIEWER: &str = "bob";
const STRANGER: &str = "eve";

fn prepare(scenario: &Scenario, forge: &Forge) {
    scenario.source().manifest(json!({"events": ["landed"]}));
    scenario.script_agents(LISTENING);
    forge.turn_on(scenario);
}

fn scenario(forge: &Forge) -> Scenario {
    let scenario = Scenario::sandboxed();
    prepare(&scenario, forge);
    scenario
}

fn verify_with(scenario: &Scenario, command: &str) {
    let web = json!({"verifyCommands": [command]});
    scenario.configure(json!({"workspace": {"repositories": {"web": web}}}));
}

/// Starts a task whose agent commits `<id>.txt` to `web` and delivers.
#[track_caller]
fn deliver<'a>(scenario: &'a Scenario, id: &str) -> Run<'a> {
    let run = scenario.start_task(id, &["web"]);
    finish(&run, &format!("{id}.txt"));
    run
}

/// The agent commits a file and delivers, and its session ends. Gives the commit.
#[track_caller]
fn finish(run: &Run, file: &str) -> String {
    let commit = run.agent().commit("web", file, &format!("Write {file}"));
    end(run, &format!("I wrote {file}"));
    commit
}

#[track_caller]
fn end(run: &Run, summary: &str) {
    run.agent().crew(["done", "--message", summary]).success();
    run.kill_session();
}

/// One poll, with all that it sets going.
#[track_caller]
fn poll(scenario: &Scenario) {
    scenario.wait_for_no_host();
    scenario.crew(["start"]).success();
    scenario.wait_for_no_host();
}

/// A forge notices a push a moment after it, so one poll may be too early.
#[track_caller]
fn poll_until(scenario: &Scenario, what: &str, condition: impl Fn() -> bool) {
    wait_until(what, || {
        poll(scenario);
        condition()
    });
}

/// Polls until the agent has this launch, and gives what it was told.
#[track_caller]
fn follow_up(scenario: &Scenario, run: &Run, launch: usize) -> String {
    poll_until(scenario, "a follow-up", || run.state() == "running");
    run.agent().wait_for_launch(launch).prompt().to_owned()
}

/// The run's need or flag of this kind, or `Null`.
#[track_caller]
fn flag(run: &Run, kind: &str) -> Value {
    let status = run.status();
    let mut all = ["needs", "flags"]
        .iter()
        .flat_map(|it| status[it].as_array().unwrap());
    all.find(|it| it["kind"] == kind)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}
