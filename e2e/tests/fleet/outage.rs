//! What waits while the database is down, what status says of it, and what follows.

use super::*;
use crate::conversation::{listening, say, wait_until_heard};

#[test]
fn while_the_database_is_down_nothing_starts_and_agents_carry_on() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let _watcher = scenario.watch();
    let run = scenario.start_task("T-1", &["web"]);

    postgres.crash();

    scenario.source().add(task("T-2", &["web"]));
    let flag = wait_for_flag(&scenario, "dispatch-impeded");
    assert!(flag.to_string().contains("the fleet's database"), "{flag}");
    wait_for_verdict(&scenario.run("T-2"), "the fleet's database");
    scenario.crew(["start", "T-2", "--force"]).exits(1);
    scenario
        .crew(["status", "--fleet"])
        .exits(1)
        .says("crew doctor");
    deliver(&run).says("the writeback is saved");
    let shown = scenario.crew(["status", "T-1"]).success();
    shown
        .says("pending writeback")
        .never_says("the source last said");
    assert!(scenario.source().events("T-1", "completed").is_empty());
    assert!(scenario.source().history("T-2").is_empty());

    postgres.serve();

    scenario.source().wait_for_event("T-1", "completed");
    scenario.run("T-2").wait_for_state("running");
    scenario.wait_for_log("fleet_reached");
}

#[test]
fn an_outage_that_only_a_listing_met_is_followed_by_a_poll() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    keep_alive(&scenario);
    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(1);
    wait_for_renewals(&postgres, 1);
    postgres.crash();
    scenario.source().add(task("T-1", &[]));

    let refreshed = scenario.crew(["status", "--refresh"]);
    postgres.serve();

    refreshed.says("the fleet's database");
    scenario.run("T-1").wait_for_state("running");
}

#[test]
fn without_a_watcher_status_says_what_confirms_a_lease() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);
    postgres.crash();
    deliver(&run);
    scenario.wait_for_no_host();
    postgres.serve();
    assert_eq!(run.status()["flags"][1]["hint"], "crew start");

    scenario.crew(["start"]).success();

    wait_for_unconfirmed_lease(&run, false);
}

#[test]
fn a_message_for_a_finished_run_waits_for_the_database_and_says_so() {
    let postgres = Postgres::start();
    let scenario = listening(Scenario::sandboxed());
    join(&scenario, &postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    let first = run.record()["runId"].take();
    postgres.crash();
    let _watcher = scenario.watch();

    say(&scenario, "T-1", &["ONE-MORE-THING"]);

    wait_for_unconfirmed_lease(&run, true);
    scenario.source().wait_for_polls(3);
    assert_eq!(run.record()["runId"], first);
    let events = run.events();
    let noted = events.iter().filter(|it| *it == "lease_unconfirmed");
    assert_eq!(noted.count(), 1);
    assert_eq!(scenario.logged("task_waits").len(), 1);
    postgres.serve();
    wait_until_heard(&run, "ONE-MORE-THING");
    wait_for_unconfirmed_lease(&run, false);
}

/// Returns the watcher, once the task's hook has ended while the database is down.
fn end_hook_in_outage(scenario: &Scenario, postgres: &Postgres) -> Background {
    let hook = "touch entered; until [ -f open ]; do sleep 0.1; done";
    scenario.configure(json!({"workspace": {"prepareWorktree": hook}}));
    scenario.source().offer([task("T-1", &["web"])]);
    let (watcher, worktree) = (scenario.watch(), || scenario.run("T-1").worktree("web"));
    wait_until("the hook", || worktree().join("entered").exists());
    scenario.configure(json!({"workspace": {"prepareWorktree": null}}));
    postgres.crash();
    write(worktree().join("open"), "");
    scenario.wait_for_log("lease_unconfirmed");
    watcher
}

#[test]
fn a_task_whose_hook_ends_during_an_outage_gets_its_agent_only_afterwards() {
    for is_outage_long in [false, true] {
        let postgres = Postgres::start();
        let scenario = machine(&postgres, "build-1");
        let run = scenario.run("T-1");

        let _watcher = end_hook_in_outage(&scenario, &postgres);

        if is_outage_long {
            wait_until("the start to be undone", || !run.record_file().exists());
            scenario
                .crew(["status", "T-1"])
                .says("its run was undone or removed");
        }
        assert!(!run.has_session());
        postgres.serve();
        run.wait_for_state("running");
        run.agent().wait_for_launch(1);
        assert_eq!(run.agent().launches().len(), 1);
        if is_outage_long {
            let release = scenario.source().wait_for_event("T-1", "completed");
            assert_eq!(release["message"], "its lease could not be confirmed");
        }
    }
}

#[test]
fn a_cleanup_stops_a_task_that_waits_for_its_lease() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    keep_alive(&scenario);
    let _watcher = end_hook_in_outage(&scenario, &postgres);
    wait_for_unconfirmed_lease(&scenario.run("T-1"), true);

    scenario.crew(["cleanup", "T-1", "--force"]).success();

    postgres.serve();
    let stop = scenario.source().wait_for_event("T-1", "completed");
    assert!(stop["message"].to_string().contains("cleanup"), "{stop}");
}

#[test]
fn an_outage_uses_up_none_of_an_automatic_landings_tries() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let repo = json!({"verifyCommands": ["true"], "landing": {"automatic": true}});
    scenario.configure(json!({"workspace": {"repositories": {"web": repo}}}));
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    postgres.crash();
    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(10);

    postgres.serve();

    wait_until("the landing", || run.status()["merged"] == true);
}
