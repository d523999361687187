//! How runs end, and what is left afterwards.

use crew_e2e::*;

const PULL_REQUEST: &str = "https://forge.example.invalid/acme/web/pull/7";

#[test]
fn complete_01_an_artifact_reaches_the_record_the_source_and_status() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();

    agent.commit("web", "fix.txt", "Stop the redirect loop");
    agent
        .crew([
            "artifact",
            "add",
            PULL_REQUEST,
            "--title",
            "Fix",
            "--repo",
            "web",
        ])
        .success();
    agent.crew(["done"]).success();

    let artifacts = json!([{"kind": "pr", "locator": PULL_REQUEST, "title": "Fix", "repo": "web"}]);
    assert_eq!(run.record()["artifacts"], artifacts);
    assert_eq!(
        scenario.source().events("T-1", "completed")[0]["artifacts"],
        artifacts
    );
    for event in ["artifact_reported", "writeback_completed"] {
        assert!(run.events().contains(&event.into()), "no {event}");
    }
    let status = scenario
        .crew(["status", "T-1"])
        .success()
        .says("Title of T-1");
    let status = status.says("observed").says("Stop the redirect loop");
    status
        .says("reported")
        .says(PULL_REQUEST)
        .says("cleanup")
        .says("jq");
}

#[test]
fn complete_02_delivery_is_heard_once_frees_the_slot_and_leaves_the_workspace() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.slots(1);
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().crew(["done"]).success();

    let record = run.record();
    assert_eq!(record["state"], "complete");
    assert_eq!(record["outcome"], "delivered");
    assert!(run.has_session(), "the session stays open for review");
    scenario.start_task("T-2", &[]);
    assert!(run.worktree("web").join("README.md").exists());
    assert_eq!(
        scenario.source().events("T-1", "completed"),
        [
            json!({"type": "completed", "runId": record["runId"], "outcome": "delivered", "artifacts": []})
        ]
    );
}

#[test]
fn complete_03_an_agent_that_cannot_be_executed_is_rolled_back() {
    // crew can see that the first is missing; only the shell can tell for the second.
    for command in ["no-such-agent", "true && no-such-agent"] {
        let scenario = Scenario::new();
        let web = scenario.repo("web");
        scenario.configure(json!({"agents": {"profiles": {"scripted": {"command": command}}}}));
        scenario.source().offer([task("T-1", &["web"])]);

        scenario.crew(["start"]);

        let run = scenario.run("T-1");
        let record = run.wait_for_state("complete");
        assert_eq!(record["outcome"], "failed");
        assert_eq!(record["reason"], "launch");
        assert!(!run.workspace().exists());
        assert_eq!(web.tip(&run.branch()), None);
        assert!(web.worktrees().is_empty());
        run.wait_for_no_session();
        let told = &scenario.source().events("T-1", "completed")[0];
        assert_eq!(told["outcome"], "failed");
        assert_eq!(told["reason"], "launch");
        scenario
            .crew(["status", "T-1"])
            .success()
            .says("no-such-agent");
    }
}

#[test]
fn a_failed_hook_is_rolled_back_and_its_output_is_shown() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let hook = "echo \"lockfile is $((6 * 7)) days old\" >&2; exit 3";
    scenario.configure(json!({"workspace": {"prepareWorktree": hook}}));
    scenario.source().offer([task("T-1", &["web"])]);

    scenario.crew(["start", "T-1"]).exits(1).says("42 days old");

    let run = scenario.run("T-1");
    assert_eq!(run.record()["reason"], "provision");
    assert_eq!(
        scenario.source().events("T-1", "completed")[0]["reason"],
        "provision"
    );
    assert!(!run.workspace().exists());
    assert_eq!(web.tip(&run.branch()), None);
    assert!(scenario.agent_starts().is_empty());

    scenario.crew(["start"]).success();
    scenario
        .crew(["status"])
        .success()
        .matches("T-1.*failed|failed.*T-1");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("42 days old");
}

#[test]
fn complete_04_a_failure_carries_its_message_and_invents_nothing() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "half.txt", "Half of it");

    run.agent()
        .crew(["done", "--outcome", "failed", "--message", "needs a key"])
        .success();

    let told = &scenario.source().events("T-1", "completed")[0];
    assert_eq!(told["outcome"], "failed");
    assert_eq!(told["message"], "needs a key");
    assert_eq!(told["artifacts"], json!([]));
    assert!(told.get("reason").is_none());
    assert!(run.worktree("web").join("half.txt").exists());
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("needs a key");
}

#[test]
fn complete_05_a_read_only_source_hears_nothing_and_its_task_runs_once() {
    let scenario = Scenario::new();
    scenario.source().make_read_only();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["progress", "halfway"]).success();
    run.agent().crew(["done"]).success();
    let finished = run.record();

    scenario.crew(["start"]).success();
    assert_eq!(run.record()["runId"], finished["runId"]);
    assert_eq!(run.state(), "complete");
    scenario.crew(["status"]).success().says("read-only");

    scenario.crew(["cleanup", "T-1"]).success();
    scenario.crew(["start"]).success();
    run.assert_absent();
    assert!(scenario.source().calls_of("update").is_empty());
}

#[test]
fn complete_06_cleanup_after_delivery_archives_and_tells_the_source_nothing() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success();
    let heard = scenario.source().history("T-1");

    scenario.crew(["cleanup", "T-1"]).success().says("archive");

    run.assert_absent();
    assert!(web.worktrees().is_empty());
    assert_eq!(web.tip(&run.branch()), None);
    let holders = web.refs_holding(&commit);
    assert!(
        holders
            .iter()
            .any(|name| name.starts_with("refs/crew/archive/"))
    );
    assert_eq!(scenario.source().history("T-1"), heard);
    scenario.crew(["status", "T-1"]).success().says("delivered");
}

#[test]
fn complete_07_a_terminal_task_is_reaped_unless_it_is_dirty_or_unfinished() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let runs = ["clean", "dirty", "busy"].map(|id| scenario.start_task(id, &["web"]));
    let [clean, dirty, busy] = &runs;
    clean.agent().crew(["done"]).success();
    dirty.agent().crew(["done"]).success();
    write(dirty.worktree("web").join("notes.txt"), "not committed");
    for id in ["clean", "dirty", "busy"] {
        scenario.source().change(id, json!({"terminal": true}));
    }

    scenario.crew(["start"]).success();

    clean.wait_for_state("absent");
    clean.assert_absent();
    assert_eq!(
        scenario.wait_for_log("workspace_reaped")["taskId"],
        clean.task_id
    );
    scenario.crew(["start"]).success();
    scenario.wait_for_no_host();
    let warnings = scenario.logged("reap_skipped_dirty");
    assert_eq!(warnings.len(), 1, "it warns once");
    assert_eq!(warnings[0]["level"], "warn");
    assert_eq!(
        read(dirty.worktree("web").join("notes.txt")),
        "not committed"
    );
    assert_eq!(busy.state(), "running");
    busy.agent().step("true").success();
}

#[test]
fn complete_08_done_refuses_a_dirty_worktree_by_name() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    agent
        .step("echo new >web/untracked.txt; echo more >>web/README.md")
        .success();

    let refused = agent.crew(["done"]).exits(1).matches("dirty|uncommitted");
    refused
        .says("untracked.txt")
        .says("README.md")
        .says("--allow-dirty");
    assert_eq!(run.state(), "running");
    assert!(scenario.source().events("T-1", "completed").is_empty());

    agent.crew(["done", "--allow-dirty"]).success();
    assert_eq!(run.record()["outcome"], "delivered");
}

#[test]
fn a_second_done_changes_nothing() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();

    run.agent()
        .crew(["done", "--outcome", "failed"])
        .says("already");

    assert_eq!(run.record()["outcome"], "delivered");
    assert_eq!(scenario.source().events("T-1", "completed").len(), 1);
}

#[test]
fn cleanup_all_leaves_working_agents_and_cleanup_by_name_stops_one() {
    let scenario = Scenario::new();
    let [finished, working] = ["T-1", "T-2"].map(|id| scenario.start_task(id, &[]));
    finished.agent().crew(["done"]).success();

    scenario.crew(["cleanup", "--all"]).success();
    finished.assert_absent();
    working.agent().step("true").success();

    scenario.crew(["cleanup", "T-2"]).success();
    working.assert_absent();
    assert_eq!(
        scenario.source().events("T-2", "completed")[0]["outcome"],
        "stopped"
    );
}

#[test]
fn finished_sessions_beyond_the_slots_are_closed_oldest_first() {
    let scenario = Scenario::new();
    scenario.slots(1);
    let [oldest, newest] = ["T-1", "T-2"].map(|id| {
        let run = scenario.start_task(id, &[]);
        run.agent().crew(["done"]).success();
        run
    });

    scenario.crew(["start"]).success();

    oldest.wait_for_no_session();
    assert!(oldest.workspace().exists());
    assert!(newest.has_session());
}
