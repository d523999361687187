//! From delivered to merged: chains, existing branches, `crew land`, and merges made elsewhere.

mod automatic;
mod branches;
mod chains;
mod checkout;
mod crashes;
mod histories;
mod merged;
mod queue;
mod refusals;

use crew_e2e::*;

/// Fails when `one.txt` and `two.txt` are both there.
const NOT_BOTH: &str =
    "if [ -f one.txt ] && [ -f two.txt ]; then echo \"$((6 * 7)) clashes\"; exit 3; fi";

/// The sandbox is on, the source asks for `landed`, and there is room for every task.
fn scenario() -> Scenario {
    let scenario = Scenario::sandboxed();
    scenario.source().manifest(json!({"events": ["landed"]}));
    scenario.slots(8);
    scenario
}

fn configure_repo(scenario: &Scenario, repo: &str, settings: Value) {
    scenario.configure(json!({"workspace": {"repositories": {repo: settings}}}));
}

/// Starts a task whose agent commits `file`, with the task's id in it, to each repo and delivers.
#[track_caller]
fn deliver<'a>(scenario: &'a Scenario, id: &str, repos: &[&str], file: &str) -> Run<'a> {
    let run = scenario.start_task(id, repos);
    for repo in repos {
        run.agent().commit(repo, file, id);
    }
    run.agent().crew(["done"]).success();
    run
}

#[track_caller]
fn on_remote<'a>(
    scenario: &Scenario,
    repo: &Repo,
    arguments: impl IntoIterator<Item = &'a str>,
) -> String {
    scenario.git(&repo.remote, arguments)
}

/// The files on the remote's `main`, apart from the README.
#[track_caller]
fn landed_files(scenario: &Scenario, repo: &Repo) -> Vec<String> {
    let files = on_remote(scenario, repo, ["ls-tree", "-r", "--name-only", "main"]);
    Vec::from_iter(
        files
            .lines()
            .filter(|it| *it != "README.md")
            .map(String::from),
    )
}

/// The subjects on the remote's `main`, oldest first, after the repo's first commit.
#[track_caller]
fn subjects(scenario: &Scenario, repo: &Repo) -> Vec<String> {
    let log = ["log", "--topo-order", "--reverse", "--format=%s", "main"];
    Vec::from_iter(
        on_remote(scenario, repo, log)
            .lines()
            .skip(1)
            .map(String::from),
    )
}

/// The kinds of the run's needs.
#[track_caller]
fn needs(run: &Run) -> Vec<String> {
    let status = run.status();
    let needs = status["needs"].as_array().unwrap().iter();
    Vec::from_iter(needs.map(|need| need["kind"].as_str().unwrap().to_owned()))
}
