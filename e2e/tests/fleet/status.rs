//! The whole fleet, from any machine.

use super::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\u{1b}[2J'); DROP TABLE groundcrew_leases; --";

#[track_caller]
fn assert_same_need(scenario: &Scenario, task: &str, kind: &str) {
    let need = wait_for_need(scenario, task, kind);
    let own = scenario.crew(["status", task, "--json"]).success().json();
    let own = &own["run"]["needs"][0];
    for field in ["kind", "message", "hint"] {
        assert_eq!(need[field], own[field]);
    }
}

#[test]
fn every_machine_shows_with_its_runs_needs_and_usage() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    keep_alive(&first);
    second
        .crew(["status", "--fleet"])
        .success()
        .says("No machine has joined");
    first.use_acting_agents();
    first.source().offer([
        acted_task("T-1", &["web"], &["finish"]),
        task_with("O'Brien\0", &["web"], json!({"title": "Odd"})),
    ]);
    first.crew(["start"]).success();
    first.run("T-1").wait_for_state("complete");
    second
        .source()
        .offer([task_with("T'2", &["web"], json!({"title": HOSTILE}))]);
    second.crew(["start"]).success();
    let lost = second.runs().remove(0);
    lost.agent().wait_for_launch(1);
    lost.agent().exit(3);

    let machines = wait_for("both reports", || {
        let machines = fleet(&second);
        let is_current =
            machines[0]["runs"][0]["outcome"] == "delivered" && machines[1]["silent"] == true;
        (is_current && machines[1]["runs"][0]["state"] == "paused").then_some(machines)
    });

    assert_eq!(
        [&machines[0]["name"], &machines[1]["name"]],
        ["build-1", "build-2"]
    );
    assert_eq!(
        [&machines[0]["isThisMachine"], &machines[1]["isThisMachine"]],
        [false, true]
    );
    assert_eq!(machines[0]["silent"], false);
    assert!(
        machines[0]["usageToday"]["outputTokens"].as_u64() > Some(0),
        "{machines}"
    );
    assert_eq!(machines[1]["runs"][0]["title"], HOSTILE);
    assert_eq!(machines[1]["runs"][0]["needs"][0]["kind"], "session-gone");
    let schema =
        read_json(crate::rules::repository().join("schemas/crew.fleet-status.schema.json"));
    let report = first.crew(["status", "--fleet", "--json"]).json();
    jsonschema::validate(&schema.unwrap(), &report).unwrap();
    let text = first.crew(["status", "--fleet"]).success();
    text.matches("build-1.*this machine")
        .matches("build-2.*silent")
        .says("the session is gone")
        .never_says("\u{1b}[2J");

    let page = first.serve_page(&[]);
    for size in [PHONE, DESKTOP] {
        let browser = first.browse(&page, size);
        browser.click("[href=fleet]");
        browser.wait_for_text("#fleet", "<img src=x");
        browser.wait_for_text("#fleet", "the session is gone");
        crate::page::assert_sound(&browser, "the fleet");
        browser.keep_screenshot(&format!("fleet-{}", size.0));
    }
}

#[test]
fn a_failed_run_needs_the_same_of_the_fleet_as_of_its_machine() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().crew(["done", "--outcome", "failed"]).success();

    assert_same_need(&scenario, TASK, "failed");
}

#[test]
fn the_fleet_shows_what_only_git_knows_of_a_run() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    let _watcher = scenario.watch();

    run.agent().commit("web", "more.txt", "More");

    assert_same_need(&scenario, TASK, "stale-delivery");
}

#[test]
fn a_machine_that_nobody_looks_at_keeps_no_answers_about_old_tips() {
    let postgres = Postgres::start();
    let scenario = Scenario::sandboxed();
    join(&scenario, &postgres, "build-1");
    let web = scenario.repo("web");
    deliver(&scenario.start_task("T-1", &["web"]));
    let _watcher = scenario.watch();
    let cache = scenario.state_directory().join("cache");
    let is_cached = |tip: &str| {
        scenario
            .shell(&cache, &format!("grep -q {tip} *.json"))
            .code
            == 0
    };

    let tips = ["old.txt", "new.txt"].map(|file| {
        let tip = web.publish(file, "More");
        wait_until("a search for the merge", || is_cached(&tip));
        tip
    });

    assert!(!is_cached(&tips[0]));
}

#[test]
fn the_fleet_shows_a_lost_session_that_no_record_has() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let [lost, other] = ["T-1", "T-2"].map(|id| scenario.start_task(id, &[]));
    scenario.wait_for_no_host();
    scenario.kill_everything();

    scenario.crew(["pause", "T-2"]).success();

    assert_same_need(&scenario, TASK, "session-gone");
    assert_eq!(lost.record()["state"], "running");
    assert_eq!(other.record()["state"], "paused");
}

#[test]
fn one_machine_needs_no_database() {
    let scenario = Scenario::new();
    scenario.set("GROUNDCREW_FLEET_URL", "not even a URL");

    let run = scenario.start_task("T-1", &[]);

    assert_eq!(run.record()["lease"], Value::Null);
    assert_eq!(run.agent().step("env").success().stdout.find("FLEET"), None);
    scenario
        .crew(["status", "--fleet"])
        .exits(1)
        .says("no `fleet`");
}

#[test]
fn a_task_of_another_machine_is_not_called_unknown() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-2");

    for command in ["status", "land", "resume", "cleanup"] {
        scenario
            .crew([command, "T-1"])
            .exits(1)
            .says("crew status --fleet");
    }
}

#[test]
fn a_lease_that_nothing_renews_is_flagged() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);

    scenario.configure(json!({"fleet": null}));

    assert_eq!(run.status()["flags"][0]["kind"], "lease-unrenewed");
}
