//! A machine that stops renewing, and what it may do when it returns.

use nix::sys::signal::Signal;

use super::*;

pub fn take_over_after(scenario: &Scenario, milliseconds: u64) {
    scenario.configure(json!({"fleet": {"takeOverAfterMilliseconds": milliseconds}}));
}

#[test]
fn a_silent_machines_task_moves_on_force_and_its_old_run_tells_nobody() {
    let postgres = Postgres::start();
    let (first, second) = (Scenario::sandboxed(), machine(&postgres, "build-2"));
    join(&first, &postgres, "build-1");
    let web = first.repo("web");
    let landing = json!({"verifyCommands": ["true"], "landing": {"automatic": true}});
    first.configure(json!({"workspace": {"repositories": {"web": landing}}}));
    let before = first.git(&web.remote, ["for-each-ref"]);
    let mut frozen = first.watch();
    let run = first.start_task("T-1", &["web"]);
    second.source().offer([task("T-1", &["web"])]);
    let _watcher = second.watch();

    frozen.signal(Signal::SIGSTOP);

    let flag = wait_for_flag(&second, "machine-silent");
    assert_eq!(flag["subject"], "build-1");
    assert_eq!(flag["hint"], "crew start fixture:T-1 --force");
    second.source().wait_for_polls(3);
    second.run("T-1").assert_absent();
    second.crew(["start", "T-1", "--force"]).success();
    assert_eq!(lease(&postgres, "fixture:T-1"), "build-2|2|f");
    assert_eq!(fleet(&second)[0]["runs"], json!([]), "it has moved");
    let heard = second.source().history("T-1");
    assert_eq!(
        heard[0]["runId"],
        run.record()["runId"],
        "its claim is released first"
    );
    assert_eq!(
        [&heard[0]["reason"], &heard[1]["type"]],
        ["interrupted", "claimed"]
    );

    frozen.signal(Signal::SIGCONT);

    run.agent().crew(["progress", "Back again"]).success();
    first
        .crew(["resume", "T-1"])
        .success()
        .says("build-2 has taken it over");
    deliver(&run).says("build-2 has taken it over");
    first
        .crew(["land", "T-1"])
        .exits(1)
        .says("build-2 has taken it over")
        .never_says("hint: crew land");
    first
        .crew(["resume", "T-1", "--message", "More"])
        .exits(1)
        .says("build-2");
    first.source().change("T-1", json!({"terminal": true}));
    first.source().wait_for_polls(3);
    let needs = status(&first)["runs"][0]["needs"].take();
    assert_eq!(needs[0]["kind"], "lease-lost", "{needs}");
    assert_eq!(first.source().history("T-1").len(), 1, "only its claim");
    assert_eq!(first.git(&web.remote, ["for-each-ref"]), before);
    assert!(run.worktree("web").join("fix.txt").exists());
}

#[test]
fn a_delivery_that_was_made_while_cut_off_is_never_reported_after_a_takeover() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let run = first.start_task("T-1", &["web"]);
    first.wait_for_no_host();
    first.set(
        "GROUNDCREW_FLEET_URL",
        format!("postgres://127.0.0.1:{}", free_port()),
    );
    run.agent().commit("web", "fix.txt", "Fix it");
    first
        .crew(["done", "--task", "T-1"])
        .success()
        .says("has not heard yet");
    first.wait_for_no_host();
    second.source().offer([task("T-1", &["web"])]);
    wait_for_flag(&second, "machine-silent");
    second.crew(["start", "T-1", "--force"]).success();

    first.set("GROUNDCREW_FLEET_URL", postgres.url());
    first.crew(["start"]).success();

    let record = run.wait_for_record("the loss", |it| it["lease"]["lostTo"] == "build-2");
    assert_eq!(record["pendingWritebacks"], Value::Null);
    assert!(first.source().events("T-1", "completed").is_empty());
}

#[test]
fn a_line_in_progress_is_taken_over_after_the_set_time_but_a_delivered_one_is_not() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let file = share_todo_file(
        [&first, &second],
        "Half done id:a repo:web\nDelivered id:b repo:web\n",
    );
    let watcher = first.watch();
    for task in ["todo:a", "todo:b"] {
        first.run(task).wait_for_state("running");
    }
    deliver(&first.run("todo:b"));
    take_over_after(&second, 1);
    let _watcher = second.watch();

    watcher.kill();

    let record = second.run("todo:a").wait_for_state("running");
    assert!(read(&file).contains(record["runId"].as_str().unwrap()));
    assert_eq!(lease(&postgres, "todo:b"), "build-1|1|f");
    assert_eq!(second.runs().len(), 1);
}

#[test]
fn a_takeover_that_is_cut_short_is_finished_later() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let file = share_todo_file([&first, &second], "Half done id:a repo:web\n");
    first.crew(["start"]).success();
    wait_for_flag(&second, "machine-silent");
    let trap = second.trap("kill:lease.taken");
    trap.arm();

    second.crew(["start", "todo:a", "--force"]);

    assert!(trap.has_fired());
    let _watcher = second.watch();
    let record = second.run("todo:a").wait_for_state("running");
    assert!(read(&file).contains(record["runId"].as_str().unwrap()));
}

#[test]
fn the_time_for_which_the_database_was_down_is_nobodys_silence() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    first.start_task("T-1", &["web"]);
    second.source().offer([task("T-1", &["web"])]);
    take_over_after(&second, 3_600_000);
    second.crew(["start"]).success();
    first.wait_for_no_host();
    second.wait_for_no_host();
    let earlier = |column: &str| format!("{column} = {column} - interval '2 hours'");
    let shift =
        |columns: String| postgres.query(&format!("UPDATE groundcrew_machines SET {columns}"));
    shift([earlier("seen_at"), earlier("present_since")].join(", "));

    let _watcher = second.watch();

    second.source().wait_for_polls(3);
    wait_for_verdict(&second.run("T-1"), "silent since");
    second.run("T-1").assert_absent();
    wait_until(
        "the takeover, once this machine has seen that much silence",
        || {
            shift(earlier("present_since"));
            second.run("T-1").state() == "running"
        },
    );
}

#[test]
fn a_short_outage_moves_nothing_however_short_the_set_time() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    take_over_after(&second, 1);
    [&first, &second].into_iter().for_each(keep_alive);
    first.start_task("T-1", &["web"]);
    second.source().offer([task("T-1", &["web"])]);
    second.crew(["start"]).success();
    first.wait_for_no_host();
    second.wait_for_no_host();
    postgres.query(
        "UPDATE groundcrew_machines SET present_since = now() - interval '1 day',
         seen_at = now() - CASE name WHEN 'build-1' THEN interval '62 s' ELSE interval '52 s' END",
    );

    second.crew(["start"]).success().says("silent since");

    second.run("T-1").assert_absent();
}

#[test]
fn a_task_that_was_taken_over_during_its_hook_gets_no_agent() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let hook = "touch entered; until [ -f open ]; do sleep 0.1; done";
    first.configure(json!({"workspace": {"prepareWorktree": hook}}));
    for scenario in [&first, &second] {
        scenario.source().offer([task("T-1", &["web"])]);
    }
    let (mut frozen, run) = (first.watch(), first.run("T-1"));
    wait_until("the hook", || run.worktree("web").join("entered").exists());
    frozen.signal(Signal::SIGSTOP);
    wait_for_flag(&second, "machine-silent");
    second.crew(["start", "T-1", "--force"]).success();

    write(run.worktree("web").join("open"), "");
    frozen.signal(Signal::SIGCONT);

    assert!(
        first
            .wait_for_log("start_failed")
            .to_string()
            .contains("build-2")
    );
    assert!(!run.has_session() && first.logged("run_started").is_empty());
}

#[test]
fn a_machine_that_reboots_resumes_no_task_that_may_have_moved() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let run = first.start_task("T-1", &["web"]);
    run.agent().wait_for_launch(1);
    first.kill_everything();
    second.source().offer([task("T-1", &["web"])]);
    wait_for_flag(&second, "machine-silent");
    second.crew(["start", "T-1", "--force"]).success();
    postgres.crash();

    let _watcher = first.watch();

    wait_for_unconfirmed_lease(&run, true);
    assert_eq!(
        run.status()["next"],
        "crew resumes it once its lease is confirmed"
    );
    assert_eq!(run.agent().launches().len(), 1);
    postgres.serve();
    assert_eq!(first.wait_for_log("lease_lost")["taskId"], TASK);
    wait_for_unconfirmed_lease(&run, false);
    assert_eq!(run.agent().launches().len(), 1);
}

#[test]
fn a_delivery_that_its_source_has_not_heard_of_is_flagged_and_stays() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    let run = first.start_task("T-1", &["web"]);
    first
        .source()
        .misbehave(Call::Completed, Fault::Fail("down"));
    deliver(&run);
    second.source().offer([task("T-1", &["web"])]);
    take_over_after(&second, 1);
    let _watcher = second.watch();

    wait_for_flag(&second, "machine-silent");

    second.run("T-1").assert_absent();
    second.crew(["start", "T-1", "--force"]).success();
    assert_eq!(
        second.source().history("T-1")[0]["runId"],
        run.record()["runId"]
    );
}
