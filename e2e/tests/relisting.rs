//! When a task that has completed, and is listed again, runs again.

use crew_e2e::*;

fn claims(scenario: &Scenario) -> usize {
    scenario.source().events("T-1", "claimed").len()
}

#[test]
fn a_task_from_a_read_only_source_runs_again_only_after_leaving_the_list() {
    let scenario = Scenario::new();
    let source = scenario.source();
    source.make_read_only();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();

    source.misbehave_times(Call::List, Fault::Fail("down"), 1);
    scenario.crew(["start"]);
    scenario.crew(["start"]).success();
    assert_eq!(
        run.state(),
        "complete",
        "a failed listing is not an absence"
    );

    source.offer([]);
    scenario.crew(["start"]).success();
    scenario.start_task("T-1", &[]);
    assert_eq!(run.state(), "running");
}

#[test]
fn a_task_whose_completion_is_unheard_does_not_run_again_even_after_cleanup() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario
        .source()
        .misbehave(Call::Completed, Fault::Fail("down"));
    run.agent().crew(["done"]).success();

    scenario.crew(["start"]).success();
    scenario.crew(["cleanup", "T-1"]).success();
    scenario.crew(["start"]).success();

    run.assert_absent();
    assert_eq!(claims(&scenario), 1);
    assert_eq!(run.verdict()["skipReason"], "ineligible");
}

#[test]
fn a_freed_slot_is_not_filled_with_the_task_that_just_completed() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.source().keep_listing();
    scenario
        .source()
        .offer([task("T-1", &[]), task("T-2", &[])]);
    let _watcher = scenario.watch();

    scenario.run("T-1").agent().crew(["done"]).success();

    scenario.run("T-2").wait_for_state("running");
    assert_eq!(claims(&scenario), 1);
}

#[test]
fn a_task_that_keeps_coming_back_backs_off_from_its_second_repeat() {
    let scenario = Scenario::new();
    scenario.source().keep_listing();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    scenario.crew(["start"]).success();
    run.agent().wait_for_launch(2);
    run.agent().crew(["done"]).success();

    scenario.crew(["start"]).success();

    assert_eq!(claims(&scenario), 2);
    assert_eq!(run.verdict()["skipReason"], "ineligible");
}

#[test]
fn leaving_the_list_resets_the_backoff_after_a_failure() {
    let scenario = Scenario::new();
    let source = scenario.source();
    source.keep_listing();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done", "--outcome", "failed"]).success();
    scenario.crew(["start"]).success();
    assert_eq!(claims(&scenario), 1);

    source.offer([]);
    scenario.crew(["start"]).success();
    scenario.start_task("T-1", &[]);

    assert_eq!(claims(&scenario), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn backoff_doubles_and_three_failures_hold_a_repo_across_restarts() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.configure(json!({"workspace": {"prepareWorktree": "false"}}));
    scenario.source().offer([task("T-1", &["web"])]);
    let clock = scenario.fake_clock();

    // Each `start` is a new process. The second failure, at minute 1, backs off until minute 3. The
    // third holds the repo, which is probed after two minutes and then after four.
    let backoffs = [(0, 1), (0, 1), (1, 2), (2, 2), (3, 3)];
    for (minutes, expected) in backoffs
        .into_iter()
        .chain([(4, 3), (5, 4), (8, 4), (9, 5), (10, 5)])
    {
        clock.set_offset_minutes(minutes);
        scenario.crew(["start"]);
        scenario.wait_for_no_host();
        assert_eq!(claims(&scenario), expected, "at minute {minutes}");
    }
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("held")
        .says("--force");

    scenario.configure(json!({"workspace": {"prepareWorktree": null}}));
    scenario.crew(["start", "T-1", "--force"]).success();
    assert_eq!(scenario.run("T-1").state(), "running");
}
