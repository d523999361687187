//! Bundles that users bring.

use crew_e2e::*;

fn bundle(scenario: &Scenario, kind: &str) -> Value {
    let listing = scenario.crew(["source", "list", "--json"]).success().json();
    let mut bundles = listing["bundles"].as_array().unwrap().iter();
    bundles
        .find(|bundle| bundle["kind"] == kind)
        .unwrap()
        .clone()
}

#[test]
fn plugin_01_a_user_bundle_is_listed_and_serves_tasks() {
    let scenario = Scenario::new();

    let listed = bundle(&scenario, "fixture");
    assert_eq!(listed["origin"], "user");
    assert_eq!(listed["protocolVersion"], 1);
    assert_eq!(listed["commands"], json!(["list", "get", "update"]));
    scenario
        .crew(["source", "list"])
        .success()
        .matches("fixture.*user.*1.*list.*get.*update");

    assert_eq!(scenario.start_task("T-1", &[]).state(), "running");
}

#[test]
fn plugin_02_a_user_bundle_overrides_a_shipped_one() {
    let scenario = Scenario::new();
    assert_eq!(bundle(&scenario, "todo-txt")["origin"], "shipped");
    scenario.add_source("todo-txt").offer([task("mine", &[])]);

    scenario.crew(["start"]).success();

    assert_eq!(scenario.run("todo-txt:mine").state(), "running");
    assert_eq!(bundle(&scenario, "todo-txt")["origin"], "user");
    scenario
        .crew(["source", "list"])
        .success()
        .says("overrides");
}

#[test]
fn plugin_03_an_unsupported_protocol_is_loud_and_the_others_work() {
    let scenario = Scenario::new();
    let future = scenario.add_source("future");
    future.manifest(json!({"protocolVersion": 99}));

    scenario
        .crew(["source", "list"])
        .says("future")
        .says("99")
        .says("support");
    scenario
        .crew(["status"])
        .success()
        .says("future")
        .says("99");
    scenario.crew(["doctor"]).exits(1).says("future").says("99");
    scenario.source().offer([task("T-1", &[])]);
    scenario.crew(["start"]).says("99");

    assert_eq!(scenario.run("T-1").state(), "running");
    assert!(future.calls().is_empty());
}

#[test]
fn plugin_04_a_broken_manifest_is_a_warning_that_names_the_file() {
    let scenario = Scenario::new();
    let manifest = scenario.install_bundle("broken").bundle.join("source.json");
    write(&manifest, "{\"protocolVersion\": ");

    scenario
        .crew(["source", "list"])
        .success()
        .says(text(manifest))
        .says("fixture");

    assert_eq!(scenario.start_task("T-1", &[]).state(), "running");
}

#[test]
fn plugin_05_a_bundle_without_update_is_read_only() {
    let scenario = Scenario::new();
    scenario.source().make_read_only();

    assert_eq!(bundle(&scenario, "fixture")["readOnly"], true);
    scenario
        .crew(["source", "list"])
        .success()
        .says("read-only")
        .never_says("error");
}

#[test]
fn a_bundle_without_get_is_searched_through_list() {
    let scenario = Scenario::new();
    scenario
        .source()
        .manifest(json!({"commands": {"get": null}}));
    scenario
        .source()
        .offer([task("T-1", &[]), task("T-2", &[])]);

    scenario.crew(["start", "fixture:T-2"]).success();

    assert_eq!(scenario.run("T-2").state(), "running");
    scenario.run("T-1").assert_absent();
}

#[test]
fn one_malformed_task_is_reported_and_the_rest_count() {
    let scenario = Scenario::new();
    scenario
        .source()
        .offer([json!({"id": "odd", "title": 7}), task("T-1", &[])]);

    scenario.crew(["start"]).success().says("odd");

    assert_eq!(scenario.runs().len(), 1);
    assert_eq!(scenario.run("T-1").state(), "running");
}

#[test]
fn a_listing_is_told_which_tasks_linger() {
    let scenario = Scenario::new();
    scenario
        .start_task("T-1", &[])
        .agent()
        .crew(["done"])
        .success();

    scenario.crew(["start"]).success();

    let listing = scenario.source().calls_of("list").pop().unwrap();
    assert_eq!(listing["request"]["lingering"], json!(["T-1"]));
}
