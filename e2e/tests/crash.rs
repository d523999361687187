//! What a killed crew, a reboot or a person's `rm` leaves behind, and what reconcile makes of it.

use crew_e2e::*;

#[test]
fn crash_01_a_killed_watcher_leaves_its_agent_working() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    scenario.source().offer([task("T-1", &["web"])]);
    let watcher = scenario.watch();
    let run = scenario.run("T-1");
    let before = run.wait_for_state("running");
    let pid = run.agent().wait_for_launch(1).pid;

    watcher.kill();
    scenario.crew(["start"]).success();

    assert_eq!(run.state(), "running");
    assert_eq!(run.record()["runId"], before["runId"]);
    assert_eq!(web.worktrees(), [run.worktree("web")]);
    assert_eq!(
        run.agent().step("echo $PPID").stdout.trim(),
        pid.to_string()
    );
    assert_eq!(scenario.source().history("T-1").len(), 1);
    run.agent().crew(["done"]).success();
    assert_eq!(scenario.source().events("T-1", "completed").len(), 1);
}

#[test]
fn the_hint_for_a_directory_of_unknown_origin_removes_nothing_else() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    let [odd, namesake] = ["my notes", "T-1"].map(|name| run.workspace().with_file_name(name));
    write(odd.join("notes.txt"), "mine");
    write(namesake.join("notes.txt"), "mine");

    let flags = scenario.crew(["status", "--json"]).success().json()["flags"].take();
    let orphans = (flags.as_array().unwrap().iter()).filter(|it| it["kind"] == "orphan-workspace");

    let hint = "crew cleanup 'my notes' --force";
    assert_eq!(
        Vec::from_iter(orphans.flat_map(|it| it.get("hint"))),
        [hint]
    );
    scenario.crew(["cleanup", "my notes"]).exits(1).says(hint);
    scenario.crew(["cleanup", "my notes", "--force"]).success();
    assert!(!odd.exists() && namesake.exists() && run.workspace().exists());
}

#[test]
fn crash_02_forced_cleanup_of_an_orphan_takes_only_its_exact_path() {
    let scenario = Scenario::new();
    let [orphan, neighbour] = ["T-1", "T-12"].map(|id| scenario.run(id).workspace());
    write(orphan.join("notes.txt"), "mine");
    write(neighbour.join("notes.txt"), "theirs");

    scenario.crew(["start"]).success();
    scenario.crew(["status"]).success().says("fixture-t-12");
    scenario
        .crew(["cleanup", "fixture:T-1"])
        .exits(1)
        .says("--force");
    assert!(orphan.exists());

    scenario
        .crew(["cleanup", "fixture:T-1", "--force"])
        .success();
    assert!(!orphan.exists());
    assert_eq!(read(neighbour.join("notes.txt")), "theirs");
}

#[test]
fn crash_03_cleanup_refuses_a_dirty_worktree_until_forced() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().step("echo draft >web/draft.txt").success();

    scenario
        .crew(["cleanup", "T-1"])
        .exits(1)
        .says("draft.txt")
        .says("--force");
    assert_eq!(run.state(), "running");
    run.agent().step("test -f web/draft.txt").success();

    scenario.crew(["cleanup", "T-1", "--force"]).success();
    run.assert_absent();
    assert!(web.worktrees().is_empty());
}

/// A finished run whose session has ended and whose workspace a person has deleted.
fn stale_run(scenario: &Scenario) -> Run<'_> {
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    run.agent().exit(0);
    run.wait_for_no_session();
    scenario.wait_for_no_host();
    std::fs::remove_dir_all(run.workspace()).unwrap();
    run
}

#[test]
fn crash_04_a_record_with_nothing_on_disk_is_cleared() {
    let scenario = Scenario::new();
    let run = stale_run(&scenario);

    scenario.crew(["start"]).success();

    run.assert_absent();
    assert_eq!(
        scenario.wait_for_log("reconcile_gc_run_record")["taskId"],
        run.task_id
    );
    scenario.crew(["status", "T-1"]).success().says("delivered");
}

#[test]
fn crash_04_nothing_is_cleared_or_paused_while_tmux_does_not_answer() {
    let scenario = Scenario::new();
    let live = scenario.start_task("T-2", &[]);
    let stale = stale_run(&scenario);
    scenario.install(
        "tmux",
        "#!/bin/sh\necho 'protocol version mismatch' >&2\nexit 1\n",
    );

    scenario.crew(["start"]);
    scenario
        .crew(["cleanup", "T-2"])
        .exits(1)
        .says("protocol version mismatch");

    assert_eq!(stale.state(), "complete");
    assert_eq!(live.state(), "running");
    live.agent().step("true").success();
    scenario
        .crew(["status"])
        .success()
        .says("protocol version mismatch");
}

#[test]
fn crash_05_a_run_killed_during_its_hook_is_collected_and_dispatched_again() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let hook = crate::supervision::GatedHook::install(&scenario);
    scenario.source().offer([task("T-1", &["web"])]);
    let watcher = scenario.watch();
    let hook_pid = hook.wait_until_entered();
    let run = scenario.run("T-1");
    let interrupted = run.record();

    watcher.kill();
    wait_until("the hook to end with crew", || !is_alive(hook_pid));
    scenario.source().change("T-1", json!({"blocked": true}));
    scenario.crew(["start"]).success();

    run.assert_absent();
    assert!(web.worktrees().is_empty());
    for thing in ["worktree", "session", "run_record"] {
        let line = scenario.wait_for_log(&format!("reconcile_gc_{thing}"));
        assert_eq!(line["taskId"], run.task_id);
    }
    let released = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(released["outcome"], "stopped");
    assert_eq!(released["reason"], "interrupted");
    assert_eq!(released["runId"], interrupted["runId"]);

    hook.open();
    scenario.source().change("T-1", json!({"blocked": false}));
    scenario.crew(["start"]).success();
    run.agent().wait_for_launch(1);
    assert_eq!(scenario.agent_starts(), ["fixture:T-1"]);
}

#[test]
fn after_a_reboot_runs_are_paused_with_their_work_and_can_resume() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "kept.txt", "Keep this");
    run.agent().step("echo draft >web/draft.txt").success();
    let _watcher = scenario.watch();

    scenario.kill_everything();
    scenario.crew(["start"]).success();

    assert_eq!(run.state(), "paused");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("gone")
        .says("resume");
    scenario.crew(["resume", "T-1"]).success();
    assert_eq!(run.agent().wait_for_launch(2).mode(), "resume");
    run.agent()
        .step("cat web/draft.txt; git -C web rev-parse HEAD")
        .says("draft")
        .says(commit);
    assert_eq!(scenario.source().history("T-1").len(), 1);
}

#[test]
fn a_record_with_only_the_contracted_fields_loads() {
    let scenario = Scenario::new();
    let run = scenario.run("T-1");
    write(run.workspace().join("notes.txt"), "mine");
    let record = json!({
        "version": 1, "taskId": run.task_id, "runId": "r_0123abcd", "source": "fixture",
        "agentProfile": "scripted", "state": "paused", "resumeCount": 0,
        "sessionName": run.session_name(), "workspaceDirectory": run.workspace(),
        "repos": [], "artifacts": [], "events": [],
    });
    write(run.record_file(), record.to_string());

    scenario.crew(["status", "T-1"]).success().says("paused");
    scenario.crew(["cleanup", "T-1"]).success();

    run.assert_absent();
    assert_eq!(
        scenario.source().events("T-1", "completed")[0]["runId"],
        "r_0123abcd"
    );
}

#[test]
fn an_unreadable_record_keeps_its_task_from_starting_twice() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.wait_for_no_host();
    write(run.record_file(), "{\"version\": 1, \"task");

    scenario.crew(["start"]).success();
    scenario.crew(["start", "T-1", "--force"]).exits(1);

    assert_eq!(read(run.record_file()), "{\"version\": 1, \"task");
    assert_eq!(scenario.source().history("T-1").len(), 1);
    run.agent().step("true").success();
    scenario.crew(["status"]).success().says("fixture-t-1.json");
}
