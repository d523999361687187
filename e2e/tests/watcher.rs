//! `crew start --watch`, and the temporary host that stands in when there is none.

use crate::supervision::GatedHook;
use crew_e2e::*;
use nix::sys::signal::Signal;

#[test]
fn a_completion_fills_its_slot_without_waiting_for_a_poll() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.poll_every(3_600_000);
    scenario.script_agents("crew done");
    let ids = ["T-1", "T-2", "T-3"];
    scenario.source().offer(ids.map(|id| task(id, &[])));

    let watcher = scenario.watch();

    scenario.run("T-3").wait_for_state("complete");
    assert_eq!(
        scenario.agent_starts(),
        ids.map(|id| format!("fixture:{id}"))
    );
    watcher.stop().success().says("T-3").never_says("{\"");
}

#[test]
fn a_signal_ends_the_watcher_and_not_its_agents() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let scenario = Scenario::new();
        scenario.source().offer([task("T-1", &[])]);
        let watcher = scenario.watch();
        let run = scenario.run("T-1");
        run.wait_for_state("running");

        // A terminal signals the whole foreground group.
        let group = nix::unistd::Pid::from_raw(watcher.pid() as i32);
        nix::sys::signal::killpg(group, signal).unwrap();

        watcher.finish().success();
        run.agent().crew(["done"]).success();
        assert_eq!(scenario.source().history("T-1").len(), 2);
    }
}

#[test]
fn a_watcher_that_is_stopped_during_a_hook_says_that_it_cuts_work_short() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let hook = GatedHook::install(&scenario);
    scenario.source().offer([task("T-1", &["web"])]);
    let watcher = scenario.watch();
    let hook = hook.wait_until_entered();

    watcher.stop().success().says("still under way");

    assert_eq!(scenario.logged("work_cut_short").len(), 1);
    wait_until("the hook to end", || !is_alive(hook));
}

#[test]
fn a_second_watcher_is_refused_with_the_first_ones_pid() {
    let scenario = Scenario::new();
    let mut first = scenario.watch();

    scenario
        .crew(["start", "--watch"])
        .exits(1)
        .says(first.pid().to_string());

    assert!(first.is_running());
    let shown = scenario.crew(["status", "--json"]).success().json();
    assert_eq!(shown["watcher"]["pid"], first.pid());
}

#[test]
fn a_watcher_waits_for_a_temporary_host_and_takes_over() {
    let scenario = Scenario::new();
    let (hook, start) = GatedHook::catch_start(&scenario);
    scenario.source().add(task("T-2", &[]));

    let watcher = scenario.spawn(scenario.crew_command(["start", "--watch"]));
    watcher.wait_for_text("wait");
    hook.open();

    start.finish().success();
    scenario.run("T-2").wait_for_state("running");
    assert_eq!(scenario.run("T-1").state(), "running");
    assert_eq!(scenario.source().history("T-1").len(), 1);
}

#[test]
fn a_temporary_host_leaves_when_its_work_is_done() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    scenario.crew(["cleanup", "T-1"]).success();

    wait_until("every process to end", || scenario.processes().is_empty());
}

#[test]
fn a_client_with_another_config_than_the_watchers_is_told() {
    let scenario = Scenario::new();
    let _watcher = scenario.watch();
    let other = scenario.root().join("other.jsonc");
    write(&other, scenario.config().to_string());
    scenario.set("GROUNDCREW_CONFIG", text(&other));

    scenario.crew(["start"]).says(text(scenario.config_file()));
}

#[test]
fn status_shows_the_watchers_last_poll_until_it_is_asked_to_refresh() {
    let scenario = Scenario::new();
    let source = scenario.source();
    let blocked = |id| task_with(id, &[], json!({"blocked": true}));
    source.offer([blocked("T-1")]);
    let _watcher = scenario.watch();
    scenario.run("T-1").wait_for_verdict("ineligible");
    source.add(blocked("T-2"));

    scenario
        .crew(["status"])
        .success()
        .says("T-1")
        .never_says("T-2");
    assert_eq!(source.calls_of("list").len(), 1);
    scenario.crew(["status", "--refresh"]).success().says("T-2");
}

#[test]
fn a_saved_config_takes_effect_and_an_invalid_one_leaves_the_old_in_force() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.poll_every(200);
    let source = scenario.source();
    source.offer(["T-1", "T-2", "T-3"].map(|id| task(id, &[])));
    let watcher = scenario.watch();
    scenario.run("T-2").wait_for_verdict("slots-full");

    scenario.slots(2);
    scenario.run("T-2").wait_for_state("running");

    scenario.configure(json!({"orchestrator": {"maximumInProgress": 9, "pollIntervall": 1}}));
    watcher.wait_for_text("pollIntervall");
    source.wait_for_polls(2);
    scenario.run("T-3").assert_absent();
    scenario
        .crew(["status"])
        .success()
        .says("pollIntervall")
        .says("T-1");
    scenario.run("T-1").agent().crew(["done"]).success();
    scenario.run("T-3").wait_for_state("running");

    scenario.configure(json!({"orchestrator": {"pollIntervall": null}}));
    scenario.add_source("added").offer([task("A-1", &[])]);
    scenario.run("added:A-1").wait_for_state("running");
    scenario
        .crew(["status"])
        .success()
        .never_says("pollIntervall");
}

#[test]
fn a_broken_config_stops_new_work_but_not_done_even_without_a_watcher() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.wait_for_no_host();
    write(scenario.config_file(), "{ half an edit");

    run.agent().crew(["done"]).success();

    assert_eq!(scenario.source().events("T-1", "completed").len(), 1);
    scenario.crew(["start"]).exits(1).says("crew.config.jsonc");
}

#[test]
fn the_watcher_notices_a_killed_session_and_gives_its_slot_away() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.poll_every(200);
    scenario
        .source()
        .offer([task("T-1", &[]), task("T-2", &[])]);
    let _watcher = scenario.watch();
    let run = scenario.run("T-1");
    run.wait_for_state("running");

    run.kill_session();

    run.wait_for_state("paused");
    scenario.run("T-2").wait_for_state("running");
}

#[test]
fn an_unchanged_queue_neither_grows_the_log_nor_rewrites_state() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.poll_every(100);
    let source = scenario.source();
    source.offer((1..=30).map(|number| task(&format!("T-{number}"), &[])));
    let _watcher = scenario.watch();
    scenario.run("T-1").wait_for_state("running");
    source.wait_for_polls(3);
    let changed = || {
        let files = [
            scenario.state_directory().join("dispatch.json"),
            scenario.run("T-1").record_file(),
        ];
        files.map(|file| file.metadata().unwrap().modified().unwrap())
    };
    let loud = || {
        scenario
            .log()
            .into_iter()
            .filter(|line| line["level"] != "debug")
            .count()
    };
    let before = (changed(), loud(), scenario.logged("dispatch_skip").len());

    source.wait_for_polls(4);

    assert_eq!(
        (changed(), loud(), scenario.logged("dispatch_skip").len()),
        before
    );
}
