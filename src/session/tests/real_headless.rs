//! The real CLIs without a terminal: a fresh HOME, made-up keys, and no network but loopback.

use std::time::Duration;

use crew_e2e::model_server::{
    MADE_UP_KEY, ModelServer, Reply, agent_directories, with_only_loopback,
};
use crew_process::Cancellation;
use crew_session::{HeadlessError, HeadlessRequest, headless};
use serde_json::json;

use crate::Machine;

pub fn machine(model: &ModelServer) -> Machine {
    let mut machine = Machine::new();
    let path = agent_directories()
        .into_iter()
        .chain(["/usr/bin".into(), "/bin".into()]);
    machine.set("PATH", std::env::join_paths(path).unwrap());
    for (name, value) in model.point_agents_here(machine.home.path()) {
        machine.set(name, value);
    }
    machine.write("repo/file", "");
    machine
}

/// The namespace that this runs in stands for the sandbox when the agent may write.
fn ask(
    machine: &Machine,
    preset: &str,
    prompt: &str,
    read_only: bool,
) -> Result<String, HeadlessError> {
    let call = headless(HeadlessRequest {
        profile: &machine.profile(preset, json!({})),
        prompt,
        read_only,
        directory: &machine.path("repo"),
        agent_home: &machine.path("run"),
        sandboxed: !read_only,
        environment: machine.environment.clone(),
    });
    let call = call.unwrap();
    let invocation = call.invocation().timeout(Duration::from_secs(120));
    call.final_text(&invocation.run(&Cancellation::new()).unwrap())
}

fn answers_writes_and_fails(preset: &str) {
    let model = ModelServer::start(|request| match &request.tool_result {
        _ if request.text.contains("Refuse this") => Reply::Refusal("No credit is left".into()),
        None => Reply::Shell("echo changed >file".into()),
        Some(_) => Reply::Text("Two\nlines".into()),
    });
    let machine = machine(&model);
    let long = "A long question. ".repeat(13_000);
    assert_eq!(ask(&machine, preset, &long, true).unwrap(), "Two\nlines");
    assert!(model.requests()[0].text.contains(long.trim()));
    assert_eq!(machine.read("repo/file"), "");
    assert_eq!(
        ask(&machine, preset, "/edit it", false).unwrap(),
        "Two\nlines"
    );
    assert_eq!(machine.read("repo/file"), "changed\n");
    let error = ask(&machine, preset, "Refuse this", true).unwrap_err();
    assert!(error.to_string().contains("No credit is left"), "{error}");
}

#[test]
fn claude() {
    with_only_loopback(|| answers_writes_and_fails("claude"));
}

#[test]
fn codex() {
    with_only_loopback(|| answers_writes_and_fails("codex"));
}

#[test]
fn pi() {
    with_only_loopback(|| answers_writes_and_fails("pi"));
}

#[test]
fn codex_needs_only_a_key() {
    with_only_loopback(|| {
        let model = ModelServer::obedient();
        let mut machine = machine(&model);
        std::fs::remove_dir_all(machine.path(".codex")).unwrap();
        machine.set("OPENAI_API_KEY", MADE_UP_KEY);
        machine.set("OPENAI_BASE_URL", format!("{}/v1", model.url()));
        assert_eq!(
            ask(&machine, "codex", "Say so", true).unwrap(),
            "That is all."
        );
        assert!(model.requests()[0].credential.ends_with(MADE_UP_KEY));
    });
}

#[test]
fn claude_reads_what_its_instructions_import() {
    with_only_loopback(|| {
        let model = ModelServer::obedient();
        let machine = machine(&model);
        machine.write(".claude/CLAUDE.md", "@STYLE.md\n");
        machine.write(".claude/STYLE.md", "THE-USERS-STYLE\n");
        ask(&machine, "claude", "Say so", true).unwrap();
        assert!(model.requests()[0].holds("THE-USERS-STYLE"));
    });
}
