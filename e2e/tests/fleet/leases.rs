//! Which machine gets a task, and how long it keeps it.

use super::*;
use crate::conversation::{brief_with, heard, listening, say, wait_until_heard};

#[test]
fn a_task_that_is_leased_elsewhere_names_the_machine_and_is_never_claimed() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    keep_alive(&first);
    first.start_task("T-1", &["web"]);
    second
        .source()
        .offer([task("T-1", &["web"]), task("T-2", &["web"])]);

    second
        .crew(["start", "--dry-run"])
        .success()
        .says("build-1");
    second.crew(["start"]).success().says("runs on build-1");
    second
        .crew(["start", "T-1", "--force"])
        .exits(1)
        .says("build-1");

    second.run("T-2").wait_for_state("running");
    second.run("T-1").assert_absent();
    assert_eq!(json!(second.source().history("T-1")), json!([]));
    let verdict = &status(&second)["queue"]["tasks"][0]["verdict"];
    assert!(verdict["detail"].as_str().unwrap().contains("build-1"));
    assert_eq!(first.run("T-1").record()["lease"]["token"], 1);
}

#[test]
fn a_task_goes_to_the_machine_with_its_repos_a_slot_and_its_profile() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    first.slots(1);
    second.repo("api");
    second.configure(
        json!({"agents": {"profiles": {"special": {"command": "scripted-agent start"}}}}),
    );
    let tasks = [
        task("A-1", &["api"]),
        task_with("S-1", &["web"], json!({"agent": "special"})),
        task("W-1", &["web"]),
        task("W-2", &["web"]),
    ];

    for scenario in [&first, &second] {
        scenario.source().offer(tasks.clone());
        scenario.crew(["start"]).success();
    }

    let started = |it: &Scenario| Vec::from_iter(it.runs().into_iter().map(|it| it.slug));
    assert_eq!(started(&first), ["fixture-w-1"]);
    assert_eq!(
        started(&second),
        ["fixture-a-1", "fixture-s-1", "fixture-w-2"]
    );
}

#[test]
fn a_listing_from_before_the_completion_does_not_run_the_task_again() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let source = second.source();
    source.offer([task("T-1", &["web"])]);
    source.misbehave(Call::List, Fault::Hang);
    let slow = second.spawn(second.crew_command(["start"]));
    wait_until("the listing to begin", || {
        !source.calls_of("list").is_empty()
    });

    deliver(&first.start_task("T-1", &["web"]));
    first.crew(["cleanup", "T-1", "--force"]).success();
    first.crew(["start"]).success();
    wait_for_lease(&postgres, TASK, "build-1|1|t");
    source.recover();

    slow.finish()
        .success()
        .says("build-1 has just finished with it");
    second.run("T-1").assert_absent();
    // A newer listing means that a person has put it back.
    second.crew(["start"]).success();
    second.run("T-1").wait_for_state("running");
    assert_eq!(lease(&postgres, TASK), "build-2|2|f");
}

#[test]
fn a_crew_looks_the_leases_up_again_before_it_gives_a_slot_to_another_task() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let source = second.source();
    second.slots(1);
    source.offer([
        task("T-0", &[]),
        task("T-1", &[]),
        task_with("T-2", &[], json!({"hasBrief": true})),
        task("T-3", &[]),
    ]);
    brief_with(
        &second,
        r#"touch "$GROUNDCREW_SOURCE_SCRATCH/downloaded""#,
        json!({}),
    );
    // Its decision about the others waits behind this claim.
    source.misbehave_times(Call::Claimed, Fault::Reject("no"), 1);
    source.wrap("update", r#"until [ -f "${real%/*}/open" ]; do touch "$GROUNDCREW_SOURCE_SCRATCH/entered"; sleep 0.1; done; exec "$real""#);
    let slow = second.spawn(second.crew_command(["start"]));
    wait_until("the first claim", || {
        source.scratch.join("entered").exists()
    });
    first.start_task("T-1", &[]);
    first.start_task("T-2", &[]);

    write(source.bundle.join("open"), "");

    slow.finish().success();
    second.run("T-3").wait_for_state("running");
    assert!(!source.scratch.join("downloaded").exists());
    for lost in ["T-1", "T-2"] {
        assert_eq!(second.run(lost).verdict()["detail"], "it runs on build-1");
        assert!(source.history(lost).is_empty());
        second.run(lost).assert_absent();
    }
}

#[test]
fn a_crew_that_loses_the_race_claims_nothing_and_fills_its_slot() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let source = second.source();
    second.slots(1);
    let contested = task_with("T-1", &[], json!({"hasBrief": true}));
    source.offer([contested, task("T-2", &[])]);
    let waits = r#"until [ -f "${reply%/*}/open" ]; do touch "$GROUNDCREW_SOURCE_SCRATCH/entered"; sleep 0.1; done"#;
    brief_with(&second, waits, json!({}));
    let slow = second.spawn(second.crew_command(["start"]));
    wait_until("the brief", || source.scratch.join("entered").exists());
    first.start_task("T-1", &[]);

    write(source.bundle.join("open"), "");

    slow.finish().success();
    second.run("T-2").wait_for_state("running");
    let lost = second.run("T-1");
    let skips = second.logged("dispatch_skip");
    assert!(
        skips
            .iter()
            .any(|it| it["detail"] == "build-1 has its lease")
    );
    assert_eq!(lost.verdict()["detail"], "it runs on build-1");
    assert!(source.history("T-1").is_empty());
    lost.assert_absent();
}

#[test]
fn no_lease_is_taken_or_moved_for_a_task_whose_brief_cannot_be_read() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    brief_with(&second, "exit 1", json!({}));
    let task = task_with("T-1", &["web"], json!({"hasBrief": true}));
    second.source().offer([task]);

    second.crew(["start"]).says("could not be read");
    assert_eq!(lease(&postgres, TASK), "");

    deliver(&first.start_task("T-1", &["web"]));
    first.wait_for_no_host();
    let forced = second.crew(["start", "T-1", "--force"]);
    forced.exits(1).says("could not be read");
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
}

#[test]
fn a_message_on_the_ticket_goes_to_the_machine_with_the_work() {
    let postgres = Postgres::start();
    let [first, second] = ["build-1", "build-2"].map(|name| {
        let scenario = listening(Scenario::sandboxed());
        join(&scenario, &postgres, name);
        scenario
    });
    let run = first.start_task("T-1", &["web"]);
    deliver(&run);
    second.source().add(task("T-1", &["web"]));
    // A tracker may list the task as one that has started, or as ready again.
    for started in [true, false] {
        say(&second, "T-1", &["ONE-MORE-THING"]);
        second.source().change("T-1", json!({"started": started}));
        second.crew(["start"]).success();
    }

    say(&first, "T-1", &["ONE-MORE-THING"]);
    let _watcher = first.watch();

    wait_until_heard(&run, "ONE-MORE-THING");
    assert_eq!(heard(&run).matches("ONE-MORE-THING").count(), 1);
    assert!(second.runs().is_empty());
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
}

#[test]
fn a_task_that_a_read_only_source_keeps_listing_stays_done_after_its_cleanup() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    for scenario in [&first, &second] {
        scenario.source().make_read_only();
        scenario.source().offer([task("T-1", &["web"])]);
    }
    deliver(&first.start_task("T-1", &["web"]));
    first.crew(["cleanup", "T-1", "--force"]).success();
    first.crew(["start"]).success();
    first.wait_for_no_host();

    second.crew(["start"]).success().says("build-1 has run it");

    second.run("T-1").assert_absent();
    second.crew(["start", "T-1", "--force"]).success();
}

#[test]
fn follow_ups_and_dependents_stay_with_the_work() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let blocked = json!({"blocked": true, "blockedBy": ["T-1"]});
    let dependent = task_with("T-2", &["web"], blocked);
    let run = first.start_task("T-1", &["web"]);
    deliver(&run);
    first.wait_for_no_host();
    for scenario in [&second, &first] {
        scenario.configure(json!({"orchestrator": {"stackDependents": true}}));
        scenario.source().add(dependent.clone());
    }
    second.source().add(task("T-1", &["web"]));

    second.crew(["start"]).success();
    first.crew(["start"]).success();
    first.crew(["resume", "T-1", "--message", "More"]).success();

    assert!(second.runs().is_empty());
    wait_for_verdict(&second.run("T-1"), "build-1 has run it");
    wait_for_verdict(
        &second.run("T-2"),
        "builds on fixture:T-1, which is on build-1",
    );
    assert!(first.run("T-2").worktree("web").join("fix.txt").exists());
    assert_eq!(run.wait_for_state("running")["lease"]["token"], 1);
}

#[test]
fn a_task_that_cannot_be_set_up_is_tried_on_three_machines() {
    let postgres = Postgres::start();
    let machines = ["build-1", "build-2", "build-3"].map(|name| machine(&postgres, name));

    for (scenario, expected) in machines
        .iter()
        .zip(["build-1|1|t", "build-2|2|t", "build-3|3|f"])
    {
        scenario.configure(json!({"workspace": {"prepareWorktree": "exit 1"}}));
        scenario.source().offer([task("T-1", &["web"])]);
        scenario.crew(["start"]).exits(1);
        scenario.crew(["start"]).success();
        scenario.wait_for_no_host();

        scenario.run("T-1").assert_absent();
        assert_eq!(lease(&postgres, TASK), expected);
    }

    machines[0].crew(["start"]).success().says("build-3");
    assert!(machines[0].logged("lease_lost").is_empty());
}

#[test]
fn runs_from_before_the_fleet_or_a_lost_database_get_their_leases_back() {
    let postgres = Postgres::start();
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);

    join(&scenario, &postgres, "build-1");
    let _watcher = scenario.watch();

    run.wait_for_record("its lease", |it| it["lease"]["token"] == 1);
    postgres.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    wait_until("its lease", || fleet(&scenario)[0]["leases"] == 1);
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
}

#[test]
fn force_leaves_a_delivery_with_its_machine_until_the_task_is_ready_again() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let file = share_todo_file([&first, &second], "Fix it id:a repo:web\n");
    first.crew(["start"]).success();
    deliver(&first.run("todo:a"));
    first.wait_for_no_host();

    for flags in [&["--force"][..], &["--force", "--dry-run"], &[]] {
        second
            .crew(["start", "todo:a"].iter().chain(flags))
            .exits(1)
            .says("make it ready");
    }

    assert_eq!(lease(&postgres, "todo:a"), "build-1|1|f");
    write(&file, "Fix it id:a repo:web\n");
    second.crew(["start", "todo:a", "--force"]).success();
}

#[test]
fn a_restored_backup_does_not_take_a_lease_from_a_later_token() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    first.configure(json!({"workspace": {"prepareWorktree": "exit 1"}}));
    first.source().offer([task("T-1", &["web"])]);
    first.crew(["start"]).exits(1);
    wait_for_lease(&postgres, TASK, "build-1|1|t");
    postgres.query("CREATE TABLE backup AS TABLE groundcrew_leases");
    let run = second.start_task("T-1", &["web"]);

    postgres.query("TRUNCATE groundcrew_leases; INSERT INTO groundcrew_leases TABLE backup");

    deliver(&run).never_says("taken it over");
    assert_eq!(lease(&postgres, TASK), "build-2|2|f");
}

#[test]
fn a_failed_claim_is_released_although_an_earlier_run_here_had_an_older_token() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    for (scenario, released) in [(&first, "build-1|1|t"), (&second, "build-2|2|t")] {
        scenario.configure(json!({"workspace": {"prepareWorktree": "exit 1"}}));
        scenario.source().offer([task("T-1", &["web"])]);
        scenario.crew(["start"]).exits(1);
        wait_for_lease(&postgres, TASK, released);
    }
    // This keeps the failed run's record from being collected.
    write(first.run("T-1").workspace().join("kept"), "");
    first.source().misbehave(Call::Update, Fault::Fail("down"));
    first.crew(["start", "T-1", "--force"]).exits(1);
    first.wait_for_no_host();
    first.source().recover();

    first.crew(["start"]);

    let heard = first.source().events("T-1", "completed");
    assert_eq!(heard[1]["reason"], "interrupted");
    assert!(first.logged("lease_lost").is_empty());
}

#[test]
fn a_crew_that_is_killed_around_its_lease_runs_the_task_once() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    first.slots(8);
    for (id, point) in [
        ("T-1", "run.created"),
        ("T-2", "lease.taken"),
        ("T-3", "run.Leased"),
    ] {
        first.source().add(task(id, &[]));
        first.wait_for_no_host();
        let trap = first.trap(&format!("kill:{point}"));
        trap.arm();
        first.crew(["start"]);
        assert!(trap.has_fired(), "{point}");

        second.source().add(task(id, &[]));
        second.crew(["start"]).success();
        wait_until("the task to run", || {
            first.crew(["start"]);
            [&first, &second]
                .iter()
                .any(|it| it.run(id).state() == "running")
        });

        let launches = [&first, &second].map(|it| it.run(id).agent().launches().len());
        assert!(launches[0] + launches[1] <= 1, "{point}");
        assert_ne!(first.run(id).state(), second.run(id).state(), "{point}");
    }
}

#[test]
fn a_fleet_actor_that_panics_is_restarted_and_keeps_the_leases() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let trap = scenario.trap("panic:actor.fleet");
    let _watcher = scenario.watch();
    let run = scenario.start_task("T-1", &["web"]);

    trap.arm();

    assert_eq!(scenario.wait_for_log("actor_restarted")["actor"], "fleet");
    deliver(&run);
    scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
}
