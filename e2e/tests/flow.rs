//! What passes between the agent, the record and the source.

use crew_e2e::*;

#[test]
fn flow_01_commits_alone_are_observed_and_not_reported() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().commit("web", "fix.txt", "Quiet work");

    let status = scenario.crew(["status", "T-1"]).success();
    status
        .says("Quiet work")
        .says("nothing reported")
        .says("attach");
    let shown = &scenario.crew(["status", "--json"]).success().json()["runs"][0];
    assert_eq!(shown["observed"]["repos"][0]["commitsAhead"], 1);
    assert_eq!(shown["reported"]["artifacts"], json!([]));
    assert_eq!(run.state(), "running");
}

#[test]
fn flow_02_artifacts_of_each_kind_arrive_intact() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    let artifacts = [
        (
            "pr",
            "https://example.invalid/pull/1?a=b&c=%20#top",
            "It's \"done\"",
        ),
        ("ticket", "OPS-12", "$(date) `date`"),
        ("file", "notes/résumé 1.md", "计划"),
    ];

    for (kind, locator, title) in artifacts {
        run.agent()
            .crew(["artifact", "add", locator, "--kind", kind, "--title", title])
            .success();
    }
    run.agent().crew(["done"]).success();

    let expected = artifacts
        .map(|(kind, locator, title)| json!({"kind": kind, "locator": locator, "title": title}));
    assert_eq!(
        scenario.source().events("T-1", "completed")[0]["artifacts"],
        json!(expected)
    );
}

#[test]
fn flow_03_a_rejected_claim_leaves_only_its_verdict_and_the_slot_goes_on() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    scenario.slots(1);
    let source = scenario.source();
    source.offer([task("T-1", &["web"]), task("T-2", &[])]);
    source.misbehave_times(Call::Claimed, Fault::Reject("taken by another crew"), 1);

    scenario.crew(["start"]).success();

    let run = scenario.run("T-1");
    run.assert_absent();
    assert_eq!(web.tip(&run.branch()), None);
    assert_eq!(run.verdict()["skipReason"], "claim-rejected");
    assert!(source.history("T-1").is_empty());
    assert_eq!(scenario.run("T-2").state(), "running");
    scenario.crew(["status"]).success().says("claim-rejected");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("taken by another crew");
}

#[test]
fn flow_04_progress_reaches_the_record_status_and_the_source() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);

    run.agent().crew(["progress", "tests are green"]).success();

    assert!(
        run.record()["events"]
            .to_string()
            .contains("tests are green")
    );
    scenario.crew(["status"]).success().says("tests are green");
    assert_eq!(
        scenario.source().wait_for_event("T-1", "progress"),
        json!({"type": "progress", "runId": run.record()["runId"], "note": "tests are green"})
    );
}

#[test]
fn flow_05_done_without_a_watcher_reads_no_source_and_starts_nothing() {
    let scenario = Scenario::new();
    scenario.slots(1);
    let source = scenario.source();
    source.offer([task("T-1", &[]), task("T-2", &[])]);
    scenario.crew(["start"]).success();
    let before = source.calls().len();

    scenario.run("T-1").agent().crew(["done"]).success();
    scenario.wait_for_no_host();

    let later: Vec<_> = source.calls().split_off(before);
    assert_eq!(later.len(), 1, "{later:?}");
    assert_eq!(later[0]["request"]["event"]["type"], "completed");
    scenario.run("T-2").assert_absent();
}

#[test]
fn flow_06_the_core_never_runs_gh() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent()
        .step("gh pr create; crew artifact add https://example.invalid/pull/1; crew done")
        .success();

    for command in ["status", "status T-1", "start", "cleanup T-1"] {
        scenario.crew(command.split(' ')).success();
    }

    assert_eq!(scenario.gh_calls(), ["pr create"]);
}

#[test]
fn a_secret_reaches_its_source_and_nothing_else() {
    let scenario = Scenario::new();
    let secret = "made-up-5f3a9c1e";
    scenario.set("TRACKER_PASSWORD", secret);
    scenario.set("UNRELATED", "plain");
    scenario
        .source()
        .manifest(json!({"secrets": ["TRACKER_PASSWORD"]}));
    let run = scenario.start_task("T-1", &[]);
    scenario.wait_for_no_host();

    run.agent()
        .step("env; crew done")
        .success()
        .never_says(secret);
    // A file that a host renames under `grep` would make it exit 2.
    scenario.wait_for_no_host();

    for call in scenario.source().calls() {
        let names = call["environment"].as_str().unwrap();
        assert!(
            names.contains("TRACKER_PASSWORD") && !names.contains("UNRELATED"),
            "{names}"
        );
    }
    scenario
        .shell(scenario.home(), &format!("grep -r -l {secret} ."))
        .exits(1);
    for process in scenario.processes() {
        assert!(!process.command.contains(secret), "{process:?}");
    }
}
