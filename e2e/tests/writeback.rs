//! The source hears everything, in order, however long it is away.

use crew_e2e::*;

/// The notes and types of what the source has acknowledged.
fn heard(scenario: &Scenario) -> Vec<String> {
    let events = scenario.source().history("T-1").into_iter();
    let word = |event: Value| {
        event
            .get("note")
            .unwrap_or(&event["type"])
            .as_str()
            .unwrap()
            .into()
    };
    events.map(word).collect()
}

#[test]
fn done_completes_while_the_source_is_down_and_a_watcher_delivers_later() {
    let scenario = Scenario::new();
    scenario.poll_every(200);
    let run = scenario.start_task("T-1", &[]);
    let _watcher = scenario.watch();
    scenario
        .source()
        .misbehave(Call::Update, Fault::Fail("the tracker is down"));

    run.agent().crew(["done"]).success();

    assert_eq!(run.state(), "complete");
    scenario
        .crew(["status", "--json"])
        .success()
        .says("pending-writeback");
    scenario.source().recover();
    run.wait_for_record("the writeback", |record| {
        record["events"].to_string().contains("writeback_completed")
    });
    assert_eq!(heard(&scenario), ["claimed", "completed"]);
    let shown = scenario.crew(["status", "--json"]).success();
    shown.never_says("pending-writeback");
}

#[test]
fn done_does_not_wait_for_a_source_that_hangs() {
    let scenario = Scenario::new();
    scenario.configure(json!({"orchestrator": {"sourceTimeoutMilliseconds": 3_600_000}}));
    let run = scenario.start_task("T-1", &[]);
    scenario.source().misbehave(Call::Update, Fault::Hang);

    run.agent().crew(["done"]).success();

    assert_eq!(run.state(), "complete");
    scenario.source().recover();
    scenario.crew(["start"]).success();
    scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(scenario.agent_starts().len(), 1);
}

#[test]
fn events_keep_their_order_through_an_outage_a_reboot_and_cleanup() {
    let scenario = Scenario::new();
    let source = scenario.source();
    let run = scenario.start_task("T-1", &[]);
    source.misbehave(Call::Progress, Fault::Garbage);
    let work = "crew progress one; crew progress two; crew artifact add a.md; crew done";
    run.agent().step(work).success();

    scenario.kill_everything();
    scenario.crew(["cleanup", "T-1"]).success();
    run.assert_absent();
    assert_eq!(
        heard(&scenario),
        ["claimed"],
        "nothing overtakes the first note"
    );
    scenario
        .crew(["status"])
        .success()
        .says("writeback")
        .says("T-1");

    source.recover();
    scenario.crew(["start"]).success();
    // A command waits only so long for a backlog of writebacks; its host sends the rest.
    scenario.wait_for_no_host();

    assert_eq!(heard(&scenario), ["claimed", "one", "two", "completed"]);
    assert_eq!(
        source.events("T-1", "completed")[0]["artifacts"][0]["locator"],
        "a.md"
    );
    run.assert_absent();
}

#[test]
fn a_follow_ups_claim_never_overtakes_the_completion_before_it() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario
        .source()
        .misbehave(Call::Completed, Fault::Fail("down"));
    run.agent().crew(["done"]).success();

    scenario.crew(["resume", "T-1"]);
    assert_eq!(heard(&scenario), ["claimed"]);

    scenario.source().recover();
    scenario.crew(["start"]).success();
    assert_eq!(heard(&scenario)[..2], ["claimed", "completed"]);
}

#[test]
fn a_source_that_asks_for_a_pause_gets_it() {
    let scenario = Scenario::new();
    scenario.poll_every(100);
    let source = scenario.source();
    let run = scenario.start_task("T-1", &[]);
    let _watcher = scenario.watch();
    source.misbehave_times(Call::Completed, Fault::Throttle(3_000), 1);

    run.agent().crew(["done"]).success();

    source.wait_for_event("T-1", "completed");
    let updates = source.calls_of("update");
    let time = |index: usize| updates[index]["milliseconds"].as_u64().unwrap();
    assert_eq!(updates.len(), 3);
    assert!(time(2) - time(1) >= 3_000, "{updates:?}");
}

#[test]
fn a_requested_pause_outlasts_the_process_that_was_asked() {
    let scenario = Scenario::new();
    let source = scenario.source();
    let run = scenario.start_task("T-1", &[]);
    source.misbehave_times(Call::Completed, Fault::Throttle(600_000), 1);
    run.agent().crew(["done"]).success();
    scenario.wait_for_no_host();

    scenario.crew(["start"]);
    scenario.wait_for_no_host();

    assert_eq!(source.calls_of("update").len(), 2);
    assert_eq!(run.state(), "complete");
}
