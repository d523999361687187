//! The whole fleet, from any machine.

use super::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\u{1b}[2J'); DROP TABLE groundcrew_leases; --";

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

    let need = wait_for("the need", || {
        fleet(&scenario)[0]["runs"][0]["needs"].get(0).cloned()
    });
    for field in ["kind", "message", "hint"] {
        assert_eq!(need[field], run.status()["needs"][0][field]);
    }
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
