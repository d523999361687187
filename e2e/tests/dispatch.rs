//! What starts, what waits, and why.

use crew_e2e::*;

#[test]
fn dispatch_01_a_task_gets_a_worktree_a_session_and_one_claim() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let remote_tip = web.advance_remote("news.txt", "news");
    let described = json!({"description": "The redirect loops"});
    scenario
        .source()
        .offer([task_with("T-1", &["web"], described)]);

    scenario.crew(["start"]).success().says("T-1");

    let run = scenario.run("T-1");
    let record = run.record();
    assert_eq!(record["state"], "running");
    assert_eq!(record["version"], 1);
    assert_eq!(record["taskId"], "fixture:T-1");
    assert_eq!(record["source"], "fixture");
    assert_eq!(record["agentProfile"], "scripted");
    assert_eq!(record["resumeCount"], 0);
    assert_eq!(record["sessionName"], "crew-fixture-t-1");
    assert_eq!(record["workspaceDirectory"], text(run.workspace()));
    assert_eq!(record["repos"], json!(["web"]));
    assert!(record.get("outcome").is_none());
    let run_id = regex_lite::Regex::new("^r_[0-9a-f]{8}$").unwrap();
    assert!(run_id.is_match(record["runId"].as_str().unwrap()));
    for event in ["claimed", "state_running"] {
        assert!(run.events().contains(&event.into()), "no {event}");
    }
    assert_eq!(
        read_json(run.marker_file()).unwrap(),
        json!({"version": 1, "taskId": "fixture:T-1", "branch": "crew/fixture-t-1", "repos": ["web"]})
    );

    let worktree = run.worktree("web");
    assert_eq!(
        scenario.git(&worktree, ["branch", "--show-current"]),
        run.branch()
    );
    assert_eq!(web.tip(&run.branch()), Some(remote_tip));
    assert_eq!(web.tip(&format!("{}@{{upstream}}", run.branch())), None);

    assert_eq!(scenario.tmux().sessions(), [run.session_name()]);
    let launch = run.agent().wait_for_launch(1);
    for words in ["T-1", "Title of T-1", "The redirect loops"] {
        assert!(launch.prompt().contains(words), "{}", launch.prompt());
    }
    assert_eq!(launch.directory, run.workspace());
    assert_eq!(record["sessionId"], launch.session_id());
    assert_eq!(launch.environment["GROUNDCREW_TASK_ID"], "fixture:T-1");
    assert_eq!(
        launch.environment["GROUNDCREW_WORKSPACE"],
        text(run.workspace())
    );
    assert_eq!(
        scenario.source().history("T-1"),
        [json!({"type": "claimed", "runId": record["runId"]})]
    );
}

#[test]
fn dispatch_02_a_task_beyond_the_slots_waits_unclaimed() {
    let scenario = Scenario::new();
    scenario.slots(1);
    scenario
        .source()
        .offer([task("T-1", &[]), task("T-2", &[])]);

    scenario.crew(["start"]).success();

    assert_eq!(scenario.run("T-1").state(), "running");
    scenario.run("T-2").assert_absent();
    assert_eq!(scenario.run("T-2").verdict()["skipReason"], "slots-full");
    assert!(scenario.source().history("T-2").is_empty());
    scenario
        .crew(["status", "T-2"])
        .success()
        .says("slots-full");
}

#[test]
fn dispatch_03_priority_wins_across_sources_then_listing_order() {
    let scenario = Scenario::new();
    scenario.slots(3);
    let ranked = |id, priority: f64| task_with(id, &[], json!({"priority": priority}));
    let own = [
        ranked("low", 1.0),
        ranked("z", 2.5),
        ranked("a", 2.5),
        ranked("high", 3.0),
    ];
    scenario.source().offer(own);
    scenario
        .add_source("other")
        .offer([task("none", &[]), ranked("top", 9.0)]);

    scenario.crew(["start"]).success();

    let started: Vec<_> = scenario.runs().into_iter().map(|run| run.task_id).collect();
    assert_eq!(started, ["fixture:high", "fixture:z", "other:top"]);
}

#[test]
fn dispatch_04_a_blocked_task_starts_once_it_is_unblocked() {
    let scenario = Scenario::new();
    let (source, run) = (scenario.source(), scenario.run("T-1"));
    source.offer([task_with("T-1", &[], json!({"blocked": true}))]);

    scenario.crew(["start"]).success();
    run.assert_absent();
    assert_eq!(run.verdict()["skipReason"], "ineligible");
    assert!(
        run.verdict()["detail"]
            .as_str()
            .unwrap()
            .contains("blocked")
    );

    source.change("T-1", json!({"blocked": false}));
    scenario.crew(["start"]).success();
    assert_eq!(run.state(), "running");
    assert_eq!(run.verdict(), Value::Null);
}

#[test]
fn dispatch_05_an_unrouted_task_stays_queued() {
    let scenario = Scenario::new();
    scenario.configure(json!({"agents": {"default": null}}));
    let misrouted = task_with("T-2", &[], json!({"agent": "nobody"}));
    scenario.source().offer([task("T-1", &[]), misrouted]);

    scenario.crew(["start"]).success();

    for run in ["T-1", "T-2"].map(|id| scenario.run(id)) {
        run.assert_absent();
        assert_eq!(run.verdict()["skipReason"], "ineligible");
    }
    let status = scenario.crew(["status"]).success();
    status.says("T-1").says("ineligible").says("nobody");
}

#[test]
fn dispatch_06_a_missing_repo_makes_and_claims_nothing() {
    let scenario = Scenario::new();
    scenario
        .source()
        .offer([task("T-1", &["ghost", "phantom"])]);

    scenario.crew(["start"]).success();

    let run = scenario.run("T-1");
    run.assert_absent();
    assert!(scenario.source().calls_of("update").is_empty());
    assert_eq!(run.verdict()["skipReason"], "repo-not-on-disk");
    assert_eq!(run.verdict()["detail"], "ghost, phantom");
    let skip = scenario.wait_for_log("dispatch_skip");
    assert_eq!(skip["skipReason"], "repo-not-on-disk");
    assert_eq!(skip["taskId"], "fixture:T-1");
    scenario
        .crew(["status"])
        .success()
        .says("repo-not-on-disk")
        .says("ghost");
}

#[test]
fn dispatch_07_force_skips_eligibility_and_slots_but_not_repos_or_a_live_run() {
    let scenario = Scenario::new();
    scenario.slots(1);
    let source = scenario.source();
    scenario.start_task("T-1", &[]);
    source.add(task_with("T-2", &[], json!({"blocked": true})));
    source.add(task("T-3", &["ghost"]));

    scenario
        .crew(["start", "T-2"])
        .exits(1)
        .says("blocked")
        .says("--force");
    scenario.run("T-2").assert_absent();
    scenario.crew(["start", "T-2", "--force"]).success();
    assert_eq!(scenario.run("T-2").state(), "running");

    let refused = scenario.crew(["start", "T-3", "--force"]).exits(2);
    refused.says("ghost").says(text(scenario.base_directory()));
    scenario.run("T-3").assert_absent();

    scenario
        .crew(["start", "T-1", "--force"])
        .exits(1)
        .says("running");
    assert_eq!(source.events("T-1", "claimed").len(), 1);
}

#[test]
fn dispatch_08_an_existing_task_branch_is_reused() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    web.git(["switch", "-c", "crew/fixture-t-1"]);
    let earlier = web.commit("earlier.txt", "earlier", "Earlier work");
    web.git(["switch", "main"]);

    let run = scenario.start_task("T-1", &["web"]);

    assert_eq!(
        scenario.git(run.worktree("web"), ["rev-parse", "HEAD"]),
        earlier
    );
}

#[test]
fn dispatch_09_a_task_listed_after_its_acknowledged_completion_runs_again() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.source().keep_listing();
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "one.txt", "First round");
    run.agent().crew(["done"]).success();
    let first = run.record();

    scenario.crew(["start"]).success();

    assert_eq!(run.agent().wait_for_launch(2).mode(), "start");
    assert_eq!(run.state(), "running");
    assert_ne!(run.record()["runId"], first["runId"]);
    assert_eq!(
        scenario.git(run.worktree("web"), ["rev-parse", "HEAD"]),
        commit
    );
    assert_eq!(scenario.source().events("T-1", "claimed").len(), 2);
}

#[test]
fn routing_goes_by_flag_then_task_then_source_then_default() {
    let scenario = Scenario::new();
    let profile = scenario.config()["agents"]["profiles"]["scripted"].clone();
    scenario.install_bundle("routed").offer([
        task("plain", &[]),
        task_with("own", &[], json!({"agent": "by-task"})),
        task_with("flagged", &[], json!({"agent": "by-task"})),
    ]);
    scenario.source().offer([task("T-1", &[])]);
    scenario.configure(json!({
        "sources": [{"kind": "fixture"}, {"kind": "routed", "agent": "by-source"}],
        "agents": {"profiles": {"by-flag": profile, "by-task": profile, "by-source": profile}},
    }));

    scenario
        .crew(["start", "routed:own", "--agent", "nobody"])
        .exits(1)
        .says("nobody");
    scenario
        .crew(["start", "routed:flagged", "--agent", "by-flag"])
        .success();
    scenario.crew(["start"]).success();

    for (task, profile) in [
        ("routed:flagged", "by-flag"),
        ("routed:own", "by-task"),
        ("routed:plain", "by-source"),
        ("T-1", "scripted"),
    ] {
        assert_eq!(scenario.run(task).record()["agentProfile"], profile);
    }
}

#[test]
fn a_task_is_named_by_its_local_id_in_any_case_unless_that_is_ambiguous() {
    let scenario = Scenario::new();
    scenario
        .source()
        .offer([task("OPS-1", &[]), task("OPS-2", &[])]);
    scenario.add_source("other").offer([task("OPS-2", &[])]);

    scenario.crew(["start", "ops-1"]).success();
    scenario.crew(["pause", "Ops-1"]).success();
    assert_eq!(scenario.run("OPS-1").state(), "paused");

    let refused = scenario.crew(["start", "OPS-2"]).exits(1);
    refused.says("fixture:OPS-2").says("other:OPS-2");
    scenario.crew(["start", "OPS-9"]).exits(1).says("OPS-9");
    assert_eq!(scenario.runs().len(), 1);
}

#[test]
fn a_dry_run_prints_the_plan_and_changes_nothing() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    web.advance_remote("news.txt", "news");
    scenario.slots(1);
    let tasks = [
        task("T-1", &["web"]),
        task("T-2", &[]),
        task("T-3", &["ghost"]),
    ];
    scenario.source().offer(tasks);
    let refs = web.git(["for-each-ref"]);

    let plan = scenario.crew(["start", "--dry-run"]).success();
    plan.says("T-1").matches("T-2.*slots").matches("T-3.*ghost");
    scenario
        .crew(["start", "T-1", "--dry-run"])
        .success()
        .says("T-1");

    scenario.run("T-1").assert_absent();
    assert_eq!(scenario.run("T-2").verdict(), Value::Null);
    assert!(scenario.source().calls_of("update").is_empty());
    assert_eq!(web.git(["for-each-ref"]), refs);
}

#[test]
fn new_work_waits_while_too_many_deliveries_await_review() {
    let scenario = Scenario::new();
    scenario.configure(json!({"orchestrator": {"maximumAwaitingReview": 1}}));
    scenario
        .start_task("T-1", &[])
        .agent()
        .crew(["done"])
        .success();
    scenario.source().add(task("T-2", &[]));
    let next = scenario.run("T-2");

    scenario.crew(["start"]).success();
    next.assert_absent();
    assert!(
        next.verdict()["detail"]
            .as_str()
            .unwrap()
            .contains("review")
    );

    scenario.crew(["cleanup", "T-1"]).success();
    scenario.crew(["start"]).success();
    assert_eq!(next.state(), "running");
}
