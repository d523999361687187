//! The fixtures' own tests, without crew: a scenario is only as good as they are.

use crew_e2e::*;
use std::process::Command;

fn source_command(scenario: &Scenario, command: &str) -> Command {
    let source = scenario.source();
    std::fs::create_dir_all(&source.scratch).unwrap();
    let mut command = scenario.command(source.bundle.join(command));
    command.env("GROUNDCREW_SOURCE_SCRATCH", &source.scratch);
    command
}

fn call(scenario: &Scenario, command: &str, request: Value) -> Output {
    Output::with_input(source_command(scenario, command), &request.to_string())
}

fn listed(scenario: &Scenario) -> Value {
    call(scenario, "list", json!({})).json()["data"]["tasks"].clone()
}

#[test]
fn the_source_lists_a_task_until_an_agent_has_completed_it() {
    let scenario = Scenario::new();
    let (source, only) = (scenario.source(), task("T-1", &[]));
    source.offer([only.clone()]);
    let update = |event| call(&scenario, "update", json!({"id": "T-1", "event": event}));
    let found = call(&scenario, "get", json!({"id": "T-1"})).json();
    assert_eq!(found["data"]["task"], only);

    update(json!({"type": "claimed"}));
    update(json!({"type": "completed", "reason": "interrupted"}));
    assert_eq!(listed(&scenario), json!([only]));
    update(json!({"type": "completed"}));
    assert_eq!(listed(&scenario), json!([]));
    source.add(only.clone());
    assert_eq!(listed(&scenario), json!([only]));
    update(json!({"type": "completed"}));
    source.keep_listing();
    assert_eq!(listed(&scenario), json!([only]));

    assert_eq!(source.events("T-1", "completed").len(), 3);
    assert_eq!(source.calls().len(), 9);
}

#[test]
fn the_source_misbehaves_as_told_and_then_recovers() {
    let scenario = Scenario::new();
    let source = scenario.source();
    let claim = || {
        let request = json!({"id": "T-1", "event": {"type": "claimed"}});
        call(&scenario, "update", request)
    };
    for fault in [
        Fault::Reject("taken"),
        Fault::Fail("down"),
        Fault::Throttle(70),
        Fault::Crash,
        Fault::Garbage,
    ] {
        source.misbehave_times(Call::Claimed, fault, 1);
    }
    assert_eq!(listed(&scenario), json!([]));
    assert_eq!(claim().json()["data"]["reason"], "taken");
    assert_eq!(claim().json()["error"]["message"], "down");
    assert_eq!(claim().json()["error"]["retryAfterMilliseconds"], 70);
    claim().exits(137);
    claim().says("<html>");
    assert!(source.history("T-1").is_empty());

    source.misbehave(Call::Any, Fault::Hang);
    std::thread::scope(|threads| {
        let hung = threads.spawn(claim);
        wait_until("the hang", || {
            source.calls().iter().any(|call| call["result"] == "hang")
        });
        assert!(!hung.is_finished());
        source.recover();
        assert_eq!(hung.join().unwrap().json()["data"]["result"], "ok");
    });
    assert_eq!(source.history("T-1").len(), 1);
}

#[test]
fn the_agent_notes_its_launch_runs_its_script_and_takes_steps() {
    let scenario = Scenario::new();
    let run = scenario.run("T-1");
    run.script_agent("echo \"scripted for $1\"");
    let mut command = scenario.command(scenario.bin().join("scripted-agent"));
    command.args(["start", "id", "two\nlines"]);
    command.env("GROUNDCREW_WORKSPACE", run.workspace());
    command.env("GROUNDCREW_TASK_ID", &run.task_id);
    let process = scenario.spawn(command);

    let agent = run.agent();
    let launch = agent.wait_for_launch(1);
    assert_eq!(launch.arguments, ["start", "id", "two\nlines"]);
    assert_eq!(launch.directory, scenario.home());
    assert_eq!(launch.pid, process.pid());
    assert!(!launch.environment.contains_key("CARGO_MANIFEST_DIR"));
    agent
        .step("gh pr list; echo oh >&2; exit 4")
        .exits(4)
        .says("oh");
    agent.exit(9);
    process.finish().exits(9).says("scripted for start");
    assert_eq!(scenario.agent_starts(), ["fixture:T-1"]);
    assert_eq!(scenario.gh_calls(), ["pr list"]);
}

#[test]
fn a_remote_moves_without_its_clone() {
    let scenario = Scenario::new();
    let repo = scenario.repo_on("acme/web", "trunk");
    let ahead = repo.advance_remote("news.txt", "news");
    assert_ne!(repo.tip("origin/HEAD"), Some(ahead.clone()));
    repo.git(["fetch"]);
    assert_eq!(repo.tip("origin/trunk"), Some(ahead));
    assert_eq!(repo.tip("main"), None);
}

#[test]
fn a_scenario_leaves_no_process_or_file() {
    let scenario = Scenario::new();
    scenario
        .tmux()
        .open("left", "echo hello; trap '' HUP; sleep 600");
    scenario.tmux().wait_for_screen("left", "hello");
    assert!(scenario.diagnosis().contains("screen of left\nhello"));
    // A process has no environment to be found by in the middle of its exec.
    let processes = wait_for("tmux and its pane", || {
        Some(scenario.processes()).filter(|found| found.len() >= 2)
    });
    let root = scenario.root().to_owned();

    drop(scenario);
    for process in processes {
        wait_until(&process.command, || !is_alive(process.pid));
    }
    assert!(!root.exists());
}
