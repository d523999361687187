//! Past a limit, or without room to write: a quick refusal that names the cause, and nothing lost.

use crew_e2e::*;

#[test]
fn an_oversized_or_overdeep_config_is_refused() {
    let scenario = Scenario::new();
    write(
        scenario.config_file(),
        format!("{{}}{}", " ".repeat(1 << 20)),
    );
    scenario.crew(["start"]).exits(1).says("1 MiB");

    write(
        scenario.config_file(),
        format!("{{\"a\":{}", "[".repeat(100_000)),
    );
    scenario.crew(["start"]).exits(1).says("64");
}

#[test]
fn a_source_that_never_stops_talking_is_cut_off() {
    let scenario = Scenario::new();
    let source = scenario.source();
    write_executable(
        source.bundle.join("flood"),
        "#!/bin/sh\nexec cat /dev/zero\n",
    );
    source.manifest(json!({"commands": {"list": "flood"}}));

    scenario
        .crew(["status"])
        .success()
        .says("unavailable")
        .says("64 MiB");
}

#[test]
fn a_source_call_past_its_time_is_ended() {
    let scenario = Scenario::new();
    scenario.configure(json!({"orchestrator": {"sourceTimeoutMilliseconds": 300}}));
    scenario.source().misbehave(Call::List, Fault::Hang);

    scenario.crew(["start"]).says("sourceTimeoutMilliseconds");

    wait_until("every process to end", || scenario.processes().is_empty());
}

#[test]
fn a_hook_past_its_time_fails_the_run() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let workspace = json!({"prepareWorktree": "sleep 600", "hookTimeoutMilliseconds": 300});
    scenario.configure(json!({"workspace": workspace}));
    scenario.source().offer([task("T-1", &["web"])]);

    scenario
        .crew(["start", "T-1"])
        .exits(1)
        .says("hookTimeoutMilliseconds");

    assert_eq!(scenario.run("T-1").record()["reason"], "provision");
    wait_until("every process to end", || scenario.processes().is_empty());
}

#[test]
fn an_in_session_request_over_a_mebibyte_is_refused() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    // One argument holds 128 KiB at most, but JSON takes six bytes for each control character.
    let script = "wide=$(head -c 120000 /dev/zero | tr '\\0' '\\1')\n\
                  crew artifact add \"a$wide\" --title \"$wide\"";

    run.agent().step(script).exits(1).says("1 MiB");

    assert_eq!(run.record()["artifacts"], json!([]));
    run.agent().crew(["done"]).success();
}

#[test]
fn a_run_takes_a_thousand_artifacts_and_no_more() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.wait_for_no_host();
    let mut record = run.record();
    let artifact = |number| json!({"kind": "file", "locator": format!("{number}.md")});
    record["artifacts"] = (1..1_000).map(artifact).collect();
    write(run.record_file(), record.to_string());

    run.agent().crew(["artifact", "add", "last.md"]).success();
    run.agent()
        .crew(["artifact", "add", "over.md"])
        .exits(1)
        .matches("1,?000");

    run.agent().crew(["done"]).success();
    let told = &scenario.source().events("T-1", "completed")[0];
    assert_eq!(told["artifacts"].as_array().unwrap().len(), 1_000);
}

/// Runs a script in a mount namespace of its own, where even root meets a real failure.
#[cfg(target_os = "linux")]
fn with_mounts(scenario: &Scenario, mounts: &[&str], script: &str) -> Output {
    let mut command = scenario.command("bwrap");
    command.args(["--dev-bind", "/", "/"]).args(mounts);
    command.args(["sh", "-c", script]);
    command
        .env("CREW", crew_binary())
        .env("STATE", scenario.state_directory());
    Output::of(command)
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_only_state_directory_is_a_clear_error_and_nothing_is_claimed() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    scenario.source().add(task("T-2", &[]));
    scenario.wait_for_no_host();
    let (state, before) = (text(scenario.state_directory()), run.record());
    let read_only = |script| with_mounts(&scenario, &["--ro-bind", &state, &state], script);

    for script in ["\"$CREW\" start", "\"$CREW\" done --task T-1"] {
        read_only(script)
            .exits(1)
            .says(&state)
            .says("read-only file system");
    }
    read_only("\"$CREW\" status").success().says("running");

    assert_eq!(run.record(), before);
    assert!(scenario.source().history("T-2").is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_keeps_the_last_good_record_and_crew_carries_on_once_there_is_room() {
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);
    scenario.source().add(task("T-2", &[]));
    scenario.wait_for_no_host();
    let runs = text(scenario.state_directory().join("runs"));
    let saved = text(scenario.root().join("saved"));
    let mounts = ["--bind", &runs, &saved, "--size", "65536", "--tmpfs", &runs];
    let script = format!(
        r#"cd "$STATE/runs"; cp {saved}/* .; cat /dev/zero >.filler 2>/dev/null
        "$CREW" artifact add a.md --task T-1; echo "artifact exits $?"
        "$CREW" done --task T-1; echo "done exits $?"
        "$CREW" start T-2; echo "start exits $?"
        cmp fixture-t-1.json {saved}/fixture-t-1.json && echo "intact: $(ls)"
        rm .filler
        "$CREW" done --task T-1 --message later"#
    );

    let output = with_mounts(&scenario, &mounts, &script)
        .success()
        .says("no space left");

    let output = output
        .says("artifact exits 1")
        .says("done exits 1")
        .says("start exits 1");
    output.says("intact: fixture-t-1.json\n");
    let told = scenario.source().events("T-1", "completed");
    assert_eq!(told.len(), 1, "what was not saved was not sent");
    assert_eq!(told[0]["message"], "later");
    assert_eq!(told[0]["artifacts"], json!([]));
    assert!(scenario.source().history("T-2").is_empty());
}
