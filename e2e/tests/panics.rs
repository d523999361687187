//! Each kind of actor panics mid-work: it restarts, nothing else is touched, callers get an answer.

use crew_e2e::*;

fn panic_in(actor: &str) {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.poll_every(300);
    let trap = scenario.trap(&format!("panic:actor.{actor}"));
    let source = scenario.source();
    let bystander = scenario.start_task("T-1", &["web"]);
    let mut watcher = scenario.watch();
    source.wait_for_polls(1);
    let before = bystander.record();

    trap.arm();
    source.add(task("T-2", &["web"]));
    let answer = scenario.crew(["start"]);

    assert!(matches!(answer.code, 0 | 1), "{answer}");
    wait_until("the panic", || trap.has_fired());
    let restarted = scenario.wait_for_log("actor_restarted");
    assert!(
        restarted["actor"].as_str().unwrap().starts_with(actor),
        "{restarted}"
    );

    let run = scenario.run("T-2");
    run.wait_for_state("running");
    run.agent().crew(["done"]).success();
    assert_eq!(scenario.agent_starts(), ["fixture:T-1", "fixture:T-2"]);
    assert_eq!(
        source.events("T-2", "completed").pop().unwrap()["outcome"],
        "delivered"
    );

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
    let health = scenario.crew(["status", "--json"]).success().json()["actors"].to_string();
    assert!(health.contains("fault point"), "{health}");
}

#[test]
fn the_dispatcher_panics() {
    panic_in("dispatcher");
}

#[test]
fn the_reconciler_panics() {
    panic_in("reconciler");
}

#[test]
fn a_source_panics() {
    panic_in("source");
}

#[test]
fn the_presenter_panics() {
    panic_in("presenter");
}

#[test]
fn a_run_panics() {
    panic_in("run");
}

#[test]
fn the_control_socket_panics() {
    panic_in("control");
}
