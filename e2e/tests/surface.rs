//! What people and monitoring scripts read: output, the log and exit codes.

use crew_e2e::*;
use regex_lite::Regex;

#[test]
fn surface_03_status_prints_local_truth_when_the_source_fails() {
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);
    scenario
        .source()
        .misbehave(Call::Any, Fault::Fail("the tracker is down"));

    let status = scenario
        .crew(["status"])
        .success()
        .says("T-1")
        .says("running");

    status.says("unavailable").says("the tracker is down");
    let shown = scenario.crew(["status", "--json"]).success().json();
    assert_eq!(shown["queue"]["available"], false);
    scenario.crew(["status", "T-1"]).success().says("running");
}

#[test]
fn surface_04_every_log_line_and_state_file_fits_the_contract() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.source().offer([task("T-2", &["ghost"])]);
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    scenario.crew(["pause", "T-1"]).success();
    scenario.crew(["resume", "T-1"]).success();
    run.agent()
        .step("crew progress half; crew artifact add a.md; crew done")
        .success();
    assert_contracted_values(&run.record());
    assert_contracted_values(&scenario.run("T-2").verdict());
    scenario
        .crew(["cleanup", "T-1"])
        .success()
        .never_says("{\"");
    scenario.wait_for_no_host();

    let log = scenario.log();
    let modules = [
        "acquisition",
        "dispatch",
        "run",
        "workspace",
        "session",
        "sandbox",
        "shell",
    ];
    let snake_case = Regex::new("^[a-z][a-z0-9]*(_[a-z0-9]+)*$").unwrap();
    for line in &log {
        let field = |name: &str| line[name].as_str().unwrap_or_default();
        assert_contracted_values(line);
        assert!(!field("ts").is_empty(), "{line}");
        assert!(
            ["debug", "info", "warn", "error"].contains(&field("level")),
            "{line}"
        );
        assert!(modules.contains(&field("module")), "{line}");
        assert!(snake_case.is_match(field("event")), "{line}");
        assert!(
            field("runId").is_empty() || !field("taskId").is_empty(),
            "{line}"
        );
        assert!(
            !line.as_object().unwrap().values().any(Value::is_object),
            "{line}"
        );
    }
    let own = log.iter().filter(|line| line["taskId"] == run.task_id);
    assert!(
        own.count() >= 5,
        "a task's story can be filtered out of the log"
    );
}

/// Absent values are omitted, and times are UTC.
fn assert_contracted_values(value: &Value) {
    match value {
        Value::Null => panic!("a null was written"),
        Value::Array(items) => items.iter().for_each(assert_contracted_values),
        Value::Object(fields) => {
            if let Some(time) = fields.get("ts").map(|time| time.as_str().unwrap()) {
                assert!(
                    time.ends_with('Z') && time.parse::<jiff::Timestamp>().is_ok(),
                    "{time}"
                );
            }
            fields.values().for_each(assert_contracted_values);
        }
        _ => {}
    }
}

#[test]
fn usage_errors_exit_1_so_that_2_keeps_its_meaning() {
    let scenario = Scenario::new();
    for command in [
        "frobnicate",
        "start --nope",
        "pause",
        "cleanup",
        "cleanup T-1 --all",
        "start --agent x",
    ] {
        let refused = scenario.crew(command.split(' ')).exits(1);
        assert!(
            refused.stdout.is_empty() && !refused.stderr.is_empty(),
            "{refused}"
        );
    }
    scenario.crew(["--help"]).success().says("start");
    scenario
        .crew(["--version"])
        .success()
        .matches(r"\d+\.\d+\.\d+");
}

#[test]
fn an_unknown_task_is_named_in_the_error() {
    let scenario = Scenario::new();
    for command in ["status", "pause", "resume", "cleanup"] {
        scenario.crew([command, "T-404"]).exits(1).says("T-404");
    }
    scenario.run("T-404").assert_absent();
}

#[test]
fn a_missing_or_misspelt_config_names_the_fix() {
    Scenario::unconfigured()
        .crew(["start"])
        .exits(1)
        .says("crew init");

    let scenario = Scenario::new();
    scenario.configure(json!({"orchestrator": {"maximumInProgres": 2}}));
    let refused = scenario.crew(["start"]).exits(1);
    refused.says("crew.config.jsonc").says("maximumInProgress");
    assert!(scenario.source().calls().is_empty());
}

#[test]
fn control_characters_from_trackers_and_agents_never_reach_the_terminal() {
    let scenario = Scenario::new();
    let loud = "before\u{1b}]0;title\u{7}\u{9b}2J\rafter";
    let titled = |id| task_with(id, &[], json!({"title": loud}));
    scenario
        .source()
        .offer([titled("T-1"), titled("T-2"), task("T-3", &[loud])]);
    scenario.slots(1);

    let mut outputs = vec![
        scenario.crew(["start", "--dry-run"]),
        scenario.crew(["start"]),
    ];
    let agent = scenario.run("T-1").agent();
    outputs.push(agent.crew(["progress", loud]));
    outputs.push(agent.crew(["artifact", "add", "a.md", "--title", loud]));
    outputs.push(agent.crew(["done", "--message", loud]));
    for command in [
        "status",
        "status T-1",
        "status T-2",
        "status T-3",
        "start T-3",
    ] {
        outputs.push(scenario.crew(command.split(' ')).says("before"));
    }

    for output in outputs {
        let is_control = |letter: char| letter.is_control() && letter != '\n';
        assert!(!output.text().contains(is_control), "{output:?}");
    }
}

#[test]
fn the_state_directory_is_the_users_alone() {
    use std::os::unix::fs::PermissionsExt;
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);

    let mode = scenario
        .state_directory()
        .metadata()
        .unwrap()
        .permissions()
        .mode();

    assert_eq!(mode & 0o077, 0, "{mode:o}");
}
