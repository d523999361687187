//! Pausing, resuming, following up, and sessions that end by themselves.

use crew_e2e::*;

#[test]
fn session_01_pause_closes_the_session_and_keeps_the_work() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.slots(1);
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().step("echo draft >web/draft.txt").success();
    let pid = run.agent().wait_for_launch(1).pid;

    scenario
        .crew(["pause", "T-1", "--reason", "lunch"])
        .success();

    assert_eq!(run.state(), "paused");
    assert!(!run.has_session());
    wait_until("the agent to end", || !is_alive(pid));
    assert_eq!(read(run.worktree("web").join("draft.txt")), "draft\n");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("paused")
        .says("lunch");

    scenario.start_task("T-2", &[]);
    assert_eq!(run.state(), "paused", "a poll does not restart it");
    assert_eq!(scenario.source().history("T-1").len(), 1);
}

#[test]
fn session_02_resume_reopens_the_same_conversation_without_a_claim() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    let (first, run_id) = (
        run.agent().wait_for_launch(1),
        run.record()["runId"].clone(),
    );
    scenario.crew(["pause", "T-1"]).success();

    scenario.crew(["resume", "T-1"]).success();

    let second = run.agent().wait_for_launch(2);
    assert_eq!(second.arguments, ["resume", first.session_id()]);
    assert_eq!(second.directory, first.directory);
    let record = run.record();
    assert_eq!(record["state"], "running");
    assert_eq!(record["resumeCount"], 1);
    assert_eq!(record["runId"], run_id);
    assert_eq!(scenario.source().history("T-1").len(), 1);
}

#[test]
fn session_02_resume_without_a_workspace_makes_nothing() {
    let scenario = Scenario::new();
    let deleted = scenario.start_task("T-1", &[]);
    scenario.crew(["pause", "T-1"]).success();
    std::fs::remove_dir_all(deleted.workspace()).unwrap();
    scenario.source().add(task("T-2", &[]));

    scenario.crew(["resume", "T-1"]).exits(1).says("workspace");
    scenario.crew(["resume", "T-2"]).exits(1).says("T-2");

    assert!(!deleted.workspace().exists());
    assert!(!deleted.has_session());
    scenario.run("T-2").assert_absent();
}

#[test]
fn session_03_status_tells_a_gone_session_and_a_stray_and_changes_nothing() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.tmux().open("crew-fixture-nobody", "sleep 600");
    scenario.tmux().open("my-own-work", "sleep 600");
    run.kill_session();
    let before = run.record();

    let status = scenario.crew(["status"]).success().says("gone");
    status
        .says("stray")
        .says("crew-fixture-nobody")
        .never_says("my-own-work");
    assert_eq!(run.record(), before);

    scenario.crew(["start"]).success();
    assert_eq!(run.state(), "paused");
    assert!(run.workspace().exists());
    assert_eq!(
        scenario.wait_for_log("reconcile_stray_session")["level"],
        "warn"
    );
    assert_eq!(
        scenario.tmux().sessions(),
        ["crew-fixture-nobody", "my-own-work"]
    );
}

#[test]
fn a_fresh_resume_starts_another_conversation_from_the_prompt() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.crew(["pause", "T-1"]).success();

    scenario.crew(["resume", "T-1", "--fresh"]).success();

    let [first, second] = [1, 2].map(|number| run.agent().wait_for_launch(number));
    assert_eq!(second.mode(), "start");
    assert_ne!(second.session_id(), first.session_id());
    assert!(second.prompt().contains("Title of T-1"));
    assert_eq!(run.record()["sessionId"], second.session_id());
}

#[test]
fn resume_never_starts_a_second_agent_beside_a_live_one() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    let pid = run.agent().wait_for_launch(1).pid;

    scenario.crew(["resume", "T-1"]).says("running");

    assert_eq!(
        run.agent().step("echo $PPID").stdout.trim(),
        pid.to_string()
    );
    assert_eq!(run.agent().launches().len(), 1);
}

#[test]
fn a_resume_may_exceed_the_slots_and_says_so() {
    let scenario = Scenario::new();
    scenario.slots(1);
    let run = scenario.start_task("T-1", &[]);
    scenario.crew(["pause", "T-1"]).success();
    scenario.start_task("T-2", &[]);

    scenario.crew(["resume", "T-1"]).success().says("slot");

    assert_eq!(run.state(), "running");
}

#[test]
fn an_agent_that_exits_leaves_its_run_paused_with_its_last_words() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().step("echo 'out of credit' >/dev/tty").success();

    run.agent().exit(7);

    run.wait_for_state("paused");
    run.wait_for_no_session();
    let status = scenario.crew(["status", "T-1"]).success();
    status
        .says("gone")
        .matches(r"(status|with) 7\b")
        .says("out of credit");
    assert!(run.worktree("web").exists());
    assert!(scenario.source().events("T-1", "completed").is_empty());
}

#[test]
fn resuming_a_completed_task_is_a_follow_up_with_its_own_claim_and_completion() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["artifact", "add", "first.md"]).success();
    run.agent().crew(["done"]).success();
    let first = run.record();
    run.agent().exit(0);
    run.wait_for_no_session();
    assert_eq!(run.state(), "complete");

    scenario
        .crew(["resume", "T-1", "--message", "Also fix\nthe tests"])
        .success();

    let launch = run.agent().wait_for_launch(2);
    assert_eq!(
        launch.arguments,
        [
            "resume",
            first["sessionId"].as_str().unwrap(),
            "Also fix\nthe tests"
        ]
    );
    let second = run.record();
    assert_eq!(second["state"], "running");
    assert_ne!(second["runId"], first["runId"]);
    run.agent().crew(["done"]).success();
    let heard = scenario.source().history("T-1");
    assert_eq!(heard.len(), 4);
    assert_eq!(
        heard[2],
        json!({"type": "claimed", "runId": second["runId"], "followUp": true})
    );
    assert_eq!(heard[3]["runId"], second["runId"]);
}

#[test]
fn a_follow_up_in_a_session_left_open_for_review_can_complete() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();

    scenario.crew(["resume", "T-1"]).success();

    assert_eq!(run.state(), "running");
    run.agent().crew(["done", "--message", "again"]).success();
    let completions = scenario.source().events("T-1", "completed");
    assert_eq!(completions[1]["message"], "again");
    assert_ne!(completions[0]["runId"], completions[1]["runId"]);
}

#[test]
fn a_rejected_follow_up_leaves_the_finished_run_as_it_was() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    let finished = run.record();
    scenario
        .source()
        .misbehave(Call::Claimed, Fault::Reject("reassigned"));

    scenario.crew(["resume", "T-1"]).exits(1).says("reassigned");

    assert_eq!(run.record()["runId"], finished["runId"]);
    assert_eq!(run.record()["outcome"], "delivered");
    assert!(run.workspace().exists());
}

#[test]
fn three_sessions_that_die_at_launch_hold_their_profile() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario.script_agents("echo 'login expired'; exit 1");
    let ids = ["T-1", "T-2", "T-3", "T-4", "T-5"];
    scenario.source().offer(ids.map(|id| task(id, &[])));

    let watcher = scenario.watch();

    let verdict = scenario.run("T-4").wait_for_verdict("ineligible");
    assert!(verdict["detail"].as_str().unwrap().contains("scripted"));
    scenario
        .crew(["status"])
        .success()
        .says("held")
        .says("scripted");
    watcher.stop().success();
    scenario.crew(["start"]).success();
    assert_eq!(
        scenario.agent_starts().len(),
        3,
        "the hold survives a restart"
    );

    scenario.script_agents("");
    scenario.crew(["start", "T-4", "--force"]).success();
    scenario.run("T-4").agent().crew(["done"]).success();
    scenario.crew(["start"]).success();
    assert_eq!(scenario.run("T-5").state(), "running");
}
