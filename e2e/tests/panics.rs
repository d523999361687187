//! Each kind of actor panics mid-work: it restarts, nothing else is touched, callers get an answer.

use crate::supervision::GatedHook;
use crew_e2e::*;

/// Springs the panic as one task leaves its hook, beside another whose agent is at work.
fn panic_during_a_dispatch(actor: &str) -> (Background, Scenario) {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.poll_every(300);
    let trap = scenario.trap(&format!("panic:actor.{actor}"));
    let source = scenario.source();
    let bystander = scenario.start_task("T-1", &["web"]);
    let before = bystander.record();
    let hook = GatedHook::install(&scenario);
    source.add(task("T-2", &["web"]));
    let mut watcher = scenario.watch();
    hook.wait_until_entered();

    trap.arm();
    hook.open();
    let answer = scenario.crew(["start"]);

    assert!(matches!(answer.code, 0 | 1), "{answer}");
    let restarted = scenario.wait_for_log("actor_restarted");
    assert!(
        restarted["actor"].as_str().unwrap().starts_with(actor),
        "{restarted}"
    );

    let run = scenario.run("T-2");
    run.wait_for_state("running");
    run.agent().crew(["done"]).success();
    assert_eq!(scenario.agent_starts(), ["fixture:T-1", "fixture:T-2"]);
    let told = source.events("T-2", "completed");
    assert_eq!(told.last().unwrap()["outcome"], "delivered");

    assert!(watcher.is_running());
    assert_eq!(bystander.record(), before);
    bystander.agent().crew(["done"]).success();
    let failures = scenario.logged("actor_failed");
    assert_eq!(failures.len(), 1, "{failures:?}");
    assert_eq!(failures[0]["actor"], restarted["actor"]);
    assert!(
        failures[0].to_string().contains("fault point"),
        "the cause is logged"
    );
    (watcher, scenario)
}

fn assert_status_shows_the_failure(scenario: &Scenario) {
    let health = scenario.crew(["status", "--json"]).success().json()["actors"].to_string();
    assert!(health.contains("fault point"), "{health}");
}

#[test]
fn the_dispatcher_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("dispatcher").1);
}

#[test]
fn the_reconciler_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("reconciler").1);
}

#[test]
fn a_source_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("source").1);
}

#[test]
fn the_presenter_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("presenter").1);
}

#[test]
fn the_control_socket_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("control").1);
}

/// The interrupted run is collected and its actor retired, so only the log keeps this failure.
#[test]
fn a_run_panics_while_it_provisions() {
    panic_during_a_dispatch("run");
}

#[test]
fn a_run_panics_during_done_and_the_agent_never_notices() {
    let scenario = Scenario::new();
    let trap = scenario.trap("panic:actor.run");
    let run = scenario.start_task("T-1", &[]);
    let _watcher = scenario.watch();

    trap.arm();
    run.agent().crew(["done"]).success();

    assert_eq!(run.state(), "complete");
    assert_eq!(scenario.source().events("T-1", "completed").len(), 1);
    assert_status_shows_the_failure(&scenario);
}

#[test]
fn the_notifier_panics() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("notifier").1);
}

#[test]
fn the_file_watch_panics_and_goes_on_watching() {
    let scenario = Scenario::new();
    scenario.poll_every(3_600_000);
    let trap = scenario.trap("panic:actor.file-watch");
    scenario.source().offer([task("T-1", &[])]);
    let _watcher = scenario.watch();
    scenario.run("T-1").wait_for_state("running");

    trap.arm();
    scenario.slots(2);
    let restarted = scenario.wait_for_log("actor_restarted");

    assert_eq!(restarted["actor"], "file-watch");
    wait_until("a reload", || {
        scenario.slots(3);
        !scenario.logged("config_reloaded").is_empty()
    });
}

#[test]
fn the_settings_panic() {
    assert_status_shows_the_failure(&panic_during_a_dispatch("settings").1);
}

#[test]
fn a_temporary_host_stays_to_repair_a_run_whose_actor_panicked() {
    let scenario = Scenario::new();
    scenario.trap("panic:run.ClaimAccepted").arm();
    scenario.source().offer([task("T-1", &[])]);

    scenario.crew(["start"]).says("restarting");

    let released = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(released["reason"], "interrupted");
}

#[test]
fn a_landing_panics_and_can_be_asked_for_again() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let trap = scenario.trap("panic:landing.pushed");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "a.txt", "The work");
    run.agent().crew(["done"]).success();
    let _watcher = scenario.watch();

    trap.arm();
    scenario.crew(["land", "T-1"]).exits(1).says("landing:web");

    scenario.crew(["land", "T-1"]).success().says("already");
    assert_eq!(web.git(["log", "--format=%s", "main"]), "The work\nBegin");
    assert_status_shows_the_failure(&scenario);
}
