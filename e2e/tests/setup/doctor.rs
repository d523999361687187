use crew_e2e::*;

/// The details of the checks at one level, each after its name.
pub fn at_level(report: &Value, level: &str) -> String {
    let checks = report["checks"].as_array().unwrap().iter();
    let line = |check: &Value| {
        format!(
            "{}: {}\n",
            check["name"].as_str().unwrap(),
            check["detail"].as_str().unwrap()
        )
    };
    checks
        .filter(|check| check["level"] == level)
        .map(line)
        .collect()
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[test]
fn surface_02_doctor_names_each_failure() {
    let scenario = Scenario::new();
    scenario
        .source()
        .misbehave(Call::List, Fault::Fail("the tracker is down"));
    scenario.configure(json!({
        "workspace": {"baseDirectory": "~/nowhere"},
        "agents": {"profiles": {"ghost": {"command": "no-such-agent --flag"}}},
    }));

    scenario
        .crew(["doctor"])
        .exits(1)
        .says("no-such-agent")
        .says("the tracker is down")
        .says("nowhere");

    let report = scenario.crew(["doctor", "--json"]).exits(1).json();
    let failures = at_level(&report, "failure");
    assert_eq!(
        (report["ok"].as_bool(), failures.lines().count()),
        (Some(false), 3),
        "{failures}"
    );
    assert_holds(
        &failures,
        &[
            "agent ghost: ",
            "source fixture: ",
            "workspace.baseDirectory",
        ],
    );
    assert!(scenario.agent_starts().is_empty());
}

#[test]
fn surface_07_source_doctor_makes_a_real_call_to_each_source() {
    let scenario = Scenario::new();
    scenario.source().offer([task("T-1", &[])]);
    scenario
        .crew(["source", "doctor"])
        .success()
        .says("listed 1 task")
        .never_says("presenter");
    assert_eq!(scenario.source().calls().len(), 1);

    scenario
        .add_source("broken")
        .misbehave(Call::List, Fault::Garbage);
    let report = scenario
        .crew(["source", "doctor", "--json"])
        .exits(1)
        .json();
    assert_holds(&at_level(&report, "failure"), &["source broken: "]);
    assert_holds(&at_level(&report, "ok"), &["source fixture: "]);
}

#[test]
fn a_bundle_of_another_protocol_version_fails_and_a_broken_unused_one_warns() {
    let scenario = Scenario::new();
    let torn = scenario.install_bundle("torn").bundle.join("source.json");
    write(&torn, "{");
    scenario.crew(["doctor"]).success().says(text(torn));

    scenario
        .install_bundle("future")
        .manifest(json!({"protocolVersion": 99}));
    let report = scenario.crew(["doctor", "--json"]).exits(1).json();
    assert_holds(&at_level(&report, "failure"), &["future", "99", "{1}"]);
    assert_holds(&at_level(&report, "ok"), &["source fixture: "]);
}

#[test]
fn a_sources_missing_needs_are_named_until_they_are_met() {
    let scenario = Scenario::new();
    scenario
        .source()
        .manifest(json!({"secrets": ["FIXTURE_TOKEN"], "prerequisites": ["tracker-cli"]}));
    scenario
        .crew(["source", "doctor"])
        .exits(1)
        .says("FIXTURE_TOKEN")
        .says("secrets.env")
        .says("tracker-cli");

    scenario.install("tracker-cli", "#!/bin/sh\n");
    scenario.install("op", "#!/bin/sh\nprintf made-up-secret\n");
    write(
        scenario.config_directory().join("secrets.env"),
        "FIXTURE_TOKEN=op://vault/item/field\n",
    );
    scenario
        .crew(["source", "doctor"])
        .success()
        .never_says("made-up-secret");
    assert_holds(
        &scenario.source().calls()[0]["environment"].to_string(),
        &["FIXTURE_TOKEN"],
    );
}

#[test]
fn risks_are_warnings_that_never_print_a_secret() {
    let scenario = Scenario::sandboxed();
    scenario.set("AWS_SECRET_ACCESS_KEY", "made-up-aws");
    scenario.configure(json!({
        "sources": [{"kind": "fixture", "sandbox": false}],
        "workspace": {"environment": {"DEPLOY_TOKEN": "made-up-deploy"}},
    }));
    scenario
        .source()
        .manifest(json!({"commands": {"get": null}}));
    scenario
        .shell(
            scenario.config_directory(),
            "echo A=made-up-file >secrets.env; chmod 644 secrets.env",
        )
        .success();
    scenario.tmux().open("crew-forgotten", "cat");

    let report = scenario
        .crew(["doctor", "--json"])
        .success()
        .never_says("made-up")
        .json();

    assert_holds(
        &at_level(&report, "warning"),
        &[
            "workspace.environment.DEPLOY_TOKEN",
            "source fixture: it runs unsandboxed",
            "no `get`",
            "chmod 600",
            "crew-forgotten is a stray",
        ],
    );
    assert_holds(&at_level(&report, "note"), &["AWS_SECRET_ACCESS_KEY"]);
    assert_holds(&at_level(&report, "ok"), &["sandbox: "]);
    assert!(scenario.tmux().has("crew-forgotten"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_sandbox_that_does_not_work_fails_unless_it_is_turned_off() {
    let scenario = Scenario::sandboxed();
    scenario.install(
        "bwrap",
        "#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n",
    );
    let report = scenario.crew(["doctor", "--json"]).exits(1).json();
    assert_holds(
        &at_level(&report, "failure"),
        &["sandbox: ", "No permissions", "GROUNDCREW_SANDBOX=off"],
    );

    scenario.set("GROUNDCREW_SANDBOX", "off");
    let report = scenario.crew(["doctor", "--json"]).success().json();
    assert_holds(
        &at_level(&report, "warning"),
        &["sandbox: GROUNDCREW_SANDBOX=off"],
    );
}

#[test]
fn a_running_task_is_no_stray_and_an_invalid_config_hides_no_other_check() {
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);
    write(
        scenario.config_file(),
        "{\n\"workspace\": { \"baseDir\": \"~/dev\" } }",
    );

    let report = scenario
        .crew(["doctor", "--json"])
        .exits(1)
        .never_says("stray")
        .json();

    assert_holds(
        &at_level(&report, "failure"),
        &["crew.config.jsonc:2: workspace.baseDir", "`baseDirectory`"],
    );
    assert_holds(
        &at_level(&report, "ok"),
        &["git: ", "presenter: tmux", "(1 run)"],
    );
}

#[test]
fn a_workflow_profile_is_checked_by_its_headless_program() {
    let scenario = Scenario::new();
    scenario.configure(json!({"agents": {"profiles": {
        "absent": {"command": "sh", "headless": "no-such-role --print", "workflow": "plan"},
        "present": {"command": "no-such-agent", "headless": "sh", "workflow": "plan"},
    }}}));
    scenario
        .crew(["doctor"])
        .exits(1)
        .says("no-such-role was not found")
        .never_says("no-such-agent");
}

#[test]
fn a_git_that_cannot_forecast_conflicts_is_a_warning() {
    let scenario = Scenario::new();
    let git = quote(text(which::which("git").unwrap()));
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] || exec {git} \"$@\"\necho git version 2.37.1\n"
    );
    scenario.install("git", &script);

    let report = scenario.crew(["doctor", "--json"]).json();

    assert_holds(&at_level(&report, "warning"), &["2.37.1", "install 2.38"]);
}

#[test]
fn doctor_warns_of_what_would_not_reach_the_agent_as_meant() {
    let scenario = Scenario::new();
    scenario.configure(json!({
        "prompts": {"initial": "{{title}}: {{descripton}} {{ not one }}"},
        "workspace": {"environment": {"MY_TOKEN": "made-up-value"}},
    }));

    let report = scenario.crew(["doctor"]).success();

    (report.says("{{descripton}} is no placeholder"))
        .never_says("{{title}}")
        .never_says("not one")
        .matches("MY_TOKEN.*sandbox.passEnvironment");
}
