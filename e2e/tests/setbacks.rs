//! Things that go wrong in the middle of a step, and must not spread beyond it.

use crew_e2e::*;
use nix::sys::signal::Signal;

fn verified_by(command: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario
        .configure(json!({"workspace": {"repositories": {"web": {"verifyCommands": [command]}}}}));
    scenario
}

#[test]
fn an_agent_that_worked_before_it_exited_127_is_paused_with_its_work() {
    let scenario = Scenario::new();
    scenario.repo("web");
    // A file's time is coarse, so the work is dated beyond doubt.
    let agent = "echo work > web/work.txt; touch -d tomorrow web/work.txt; no-such-program";
    scenario.install("clumsy", &format!("#!/bin/sh\n{agent}\n"));
    scenario.configure(
        json!({"agents": {"default": "clumsy", "profiles": {"clumsy": {"command": "clumsy"}}}}),
    );
    scenario.source().offer([task("T-1", &["web"])]);

    scenario.crew(["start"]).success();

    let run = scenario.run("T-1");
    run.wait_for_state("paused");
    assert_eq!(read(run.worktree("web").join("work.txt")), "work\n");
}

#[test]
fn cleanup_during_a_hook_stops_the_run_rather_than_releasing_it() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.configure(json!({"workspace": {"prepareWorktree": "touch hooked; sleep 600"}}));
    scenario.source().offer([task("T-1", &["web"])]);
    let (_watcher, run) = (scenario.watch(), scenario.run("T-1"));
    wait_until("the hook", || run.worktree("web").join("hooked").exists());

    scenario.crew(["cleanup", "T-1"]).success();

    let completed = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(
        (&completed["outcome"], &completed["reason"]),
        (&json!("stopped"), &Value::Null)
    );
    assert!(!run.workspace().exists());
}

#[test]
fn a_throttled_claim_releases_only_itself() {
    let scenario = Scenario::new();
    scenario.slots(1);
    let source = scenario.source();
    source.offer((1..=10).map(|number| task(&format!("T-{number}"), &[])));
    source.misbehave(Call::Claimed, Fault::Throttle(600_000));

    scenario.crew(["start"]).says("throttled");

    scenario.wait_for_no_host();
    let pending = std::fs::read_dir(scenario.state_directory().join("writebacks")).unwrap();
    assert_eq!((pending.count(), source.calls_of("update").len()), (1, 1));
}

#[test]
fn a_session_reports_on_its_own_run_when_its_slug_is_another_tasks_id() {
    let scenario = Scenario::new();
    let own = scenario.start_task("b", &[]);
    let other = scenario.start_task(&own.slug, &[]);

    own.agent().crew(["done"]).success();

    assert_eq!(
        (own.state(), other.state()),
        ("complete".into(), "running".into())
    );
}

#[test]
fn work_is_restored_after_a_follow_up_that_failed_to_launch() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success();
    let profile = run.record()["agentProfile"].as_str().unwrap().to_owned();
    let working = scenario.config()["agents"].clone();
    scenario.configure(json!({"agents": {"profiles": {profile: {"command": "no-such-agent"}}}}));
    scenario.crew(["resume", "T-1", "--fresh"]).exits(1);
    scenario.configure(json!({"agents": working}));
    scenario.crew(["cleanup", "T-1"]).success();

    scenario
        .crew(["resume", "T-1", "--restore", "--fresh"])
        .success();

    assert!(run.worktree("web").join("fix.txt").is_file());
}

#[test]
fn an_edit_made_while_verification_runs_does_not_count_as_the_commit() {
    let scenario =
        verified_by(r#"case $PWD in */web) echo "as the agent might" > fix;; esac; test -f fix"#);
    let run = scenario.start_task("T-1", &["web"]);

    run.agent()
        .crew(["done"])
        .exits(1)
        .says("verification failed");
}

#[test]
fn files_that_verification_leaves_do_not_make_the_delivery_dirty() {
    let scenario = verified_by("touch report.xml");
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().crew(["done"]).success().says("verified");
    scenario.crew(["cleanup", "T-1"]).success();
}

#[test]
fn a_watcher_under_nohup_survives_a_hangup() {
    let scenario = Scenario::new();
    scenario.poll_every(100);
    let mut command = scenario.command("nohup");
    command.arg(crew_binary()).args(["start", "--watch"]);
    let mut watcher = scenario.spawn(command);
    scenario.source().wait_for_polls(1);

    watcher.signal(Signal::SIGHUP);

    scenario.source().add(task("T-1", &[]));
    scenario.run("T-1").wait_for_state("running");
    assert!(watcher.is_running());
}

#[test]
fn a_watcher_that_cannot_save_its_verdicts_says_so() {
    let scenario = Scenario::new();
    std::fs::create_dir_all(scenario.state_directory().join("dispatch.json/in-the-way")).unwrap();
    scenario.source().offer([task("T-1", &["missing"])]);

    scenario.watch().wait_for_text("dispatch.json");
}

#[test]
fn a_record_is_kept_while_the_task_memory_is_damaged() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    scenario.wait_for_no_host();
    let memory = scenario.state_directory().join("task-memory.json");
    write(&memory, "{");

    scenario
        .crew(["cleanup", "T-1"])
        .exits(1)
        .says("task-memory.json");
    assert!(run.record_file().is_file());

    std::fs::remove_file(memory).unwrap();
    scenario.crew(["start"]).success();
    assert!(!run.record_file().exists());
}
