//! An outage costs a few claims, and ends by itself.

use super::*;

fn claims(scenario: &Scenario) -> usize {
    let updates = scenario.source().calls_of("update");
    let claims = updates
        .iter()
        .filter(|it| it.to_string().contains("\"claimed\""));
    claims.count()
}

/// Makes the hook of `web` fail for as long as the returned file exists.
fn outage(scenario: &Scenario) -> std::path::PathBuf {
    let file = scenario.root().join("network/down");
    write(&file, "");
    let hook = format!("test ! -e {}", quote(text(&file)));
    scenario.configure(json!({
        "sandbox": {"readOnlyDirectories": [file.parent()]},
        "workspace": {"repositories": {"web": {"prepareWorktree": hook}}},
    }));
    file
}

#[test]
fn a_failing_hook_holds_its_repo_and_no_other() {
    let scenario = night();
    scenario.timers(NEVER, NEVER);
    scenario.slots(1);
    let _repos = ["web", "api"].map(|name| scenario.repo(name));
    outage(&scenario);
    let task = |number| acted_task(&format!("T-{number}"), &["api", "web"], &["finish"]);
    scenario.source().offer((1..=10).map(task));
    scenario
        .source()
        .add(acted_task("A-1", &["api"], &["finish"]));
    let watcher = scenario.watch();

    assert_delivered_once(&scenario, &scenario.run("A-1"));
    assert_eq!(claims(&scenario), 4);
    let status = scenario.crew(["status"]).success();
    status
        .says("repo web is held")
        .never_says("repo api is held");
    watcher.stop().success();
    scenario.crew(["start"]).success();
    assert_eq!(claims(&scenario), 4, "the hold survives a restart");

    let mended = json!({"web": {"prepareWorktree": "true"}});
    scenario.configure(json!({"workspace": {"repositories": mended}}));
    scenario.crew(["start"]).success().says("Started");
}

#[test]
fn after_an_outage_every_task_is_delivered_with_no_force() {
    let scenario = night();
    scenario.timers(100, NEVER);
    scenario.repo("web");
    let outage = outage(&scenario);
    let ids = ["T-1", "T-2", "T-3", "T-4", "T-5", "T-6"];
    let task = |id| acted_task(id, &["web"], &["finish"]);
    scenario.source().offer(ids.map(task));
    let _watcher = scenario.watch();
    wait_until("several probes", || claims(&scenario) >= 8);

    std::fs::remove_file(outage).unwrap();
    for id in ids {
        let run = scenario.run(id);
        run.wait_for_record("delivered", |it| it["outcome"] == "delivered");
    }
    scenario.crew(["status"]).never_says("held");
}

#[test]
fn a_held_profile_is_probed_and_recovers() {
    let scenario = night();
    scenario.timers(100, NEVER);
    scenario.slots(1);
    scenario.configure(json!({"orchestrator": {"maximumNudges": 0}}));
    let dying = ["T-1", "T-2", "T-3", "T-4"].map(|id| offer(&scenario, id, &["exit 1"]));
    let sound = ["T-5", "T-6"].map(|id| offer(&scenario, id, &["finish"]));
    let _watcher = scenario.watch();

    scenario.wait_for_log("profile_held");
    for run in &sound {
        assert_delivered_once(&scenario, run);
    }
    assert!(dying.iter().all(|run| run.state() == "paused"));
    scenario.crew(["status"]).never_says("held");
}
