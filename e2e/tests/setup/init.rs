use crew_e2e::*;

use super::newcomer;

/// The file from its first brace on, which must be plain JSON.
fn settings(file: impl AsRef<std::path::Path>) -> Value {
    let text = read(file);
    serde_json::from_str(&text[text.find('{').unwrap()..]).unwrap()
}

fn init_then_dispatch(arguments: &[&str]) {
    let scenario = newcomer();
    let source = scenario.install_bundle("fixture");
    source.offer([task("T-1", &["web"])]);

    scenario.crew(arguments).success().says("crew start");

    let written = settings(scenario.config_file());
    assert_eq!(written["workspace"], json!({"baseDirectory": "~/dev"}));
    assert_eq!(written["sources"], json!([{"kind": "fixture"}]));
    assert_eq!(written["agents"]["default"], "claude");
    scenario.crew(["doctor"]).success();

    scenario.crew(["start"]).success();
    let run = scenario.run("T-1");
    let launch = run.agent().wait_for_launch(1);
    assert!(launch.arguments.concat().contains("Title of T-1"));
    assert_eq!(run.state(), "running");
    assert_eq!(
        scenario.git(run.worktree("web"), ["branch", "--show-current"]),
        run.branch()
    );
    assert_eq!(source.events("T-1", "claimed").len(), 1);
}

#[test]
fn surface_01_init_with_closed_input_writes_a_config_that_dispatches() {
    init_then_dispatch(&["init"]);
}

#[test]
fn surface_05_init_yes_writes_a_config_that_dispatches() {
    init_then_dispatch(&["init", "--yes"]);
}

#[test]
fn with_no_tracker_it_starts_a_todo_file_and_the_schema_accepts_the_config() {
    let scenario = newcomer();
    scenario
        .install_bundle("locked")
        .manifest(json!({"secrets": ["LOCKED_TOKEN"]}));

    scenario
        .crew(["init", "--yes"])
        .success()
        .says("todo.txt")
        .says("listed 0 tasks");

    let written = settings(scenario.config_file());
    assert_eq!(written["sources"], json!([{"kind": "todo-txt"}]));
    assert!(read(scenario.config_directory().join("todo.txt")).contains("repo:"));
    let schema = read_json(
        scenario
            .config_directory()
            .join(written["$schema"].as_str().unwrap()),
    )
    .unwrap();
    assert!(jsonschema::is_valid(&schema, &written));
    assert!(!jsonschema::is_valid(
        &schema,
        &json!({"workspace": {"baseDirectory": "~", "typo": 1}})
    ));
}

#[test]
fn linear_is_chosen_when_its_key_is_set_and_github_never_for_a_token_alone() {
    let scenario = newcomer();
    scenario.set("GITHUB_TOKEN", "made-up");
    scenario.set("LINEAR_API_KEY", "made-up");
    let text = scenario.crew(["init", "--dry-run"]).success().stdout;
    let settings: Value = serde_json::from_str(&text[text.find('{').unwrap()..]).unwrap();
    assert_eq!(settings["sources"], json!([{"kind": "linear"}]));
}

#[test]
fn an_existing_config_is_replaced_only_by_force_and_then_kept_as_a_copy() {
    let scenario = Scenario::new();
    let before = read(scenario.config_file());

    scenario.crew(["init", "--yes"]).success().says("--force");
    scenario
        .crew(["init", "--yes", "--force", "--dry-run"])
        .success()
        .says("baseDirectory");
    assert_eq!(read(scenario.config_file()), before);

    scenario
        .crew(["init", "--yes", "--force"])
        .success()
        .says(".1.bak");
    assert_ne!(read(scenario.config_file()), before);
    assert_eq!(
        read(scenario.config_directory().join("crew.config.jsonc.1.bak")),
        before
    );
}

#[test]
fn a_dry_run_writes_nothing_and_local_writes_here() {
    let scenario = newcomer();
    scenario
        .crew(["init", "--dry-run", "--local"])
        .success()
        .says("todo-txt");
    assert!(!scenario.config_directory().exists() && !scenario.state_directory().exists());

    scenario
        .crew_in(scenario.base_directory(), ["init", "--local"])
        .success();
    let local = scenario.base_directory().join("crew.config.jsonc");
    assert!(!scenario.config_file().exists());
    scenario
        .crew_in(scenario.base_directory(), ["doctor"])
        .success()
        .says(text(local));
    scenario.crew(["doctor"]).exits(1).says("crew init");
}

#[test]
fn on_a_terminal_it_asks_and_uses_the_answers() {
    let scenario = newcomer();
    scenario.install("codex", "#!/bin/sh\n");
    let tmux = scenario.tmux();
    tmux.open("init", &format!("{} init; cat", quote(text(crew_binary()))));

    tmux.wait_for_screen("init", "Where are your repos cloned?");
    tmux.send_keys("init", ["~/my code", "Enter"]);
    tmux.wait_for_screen("init", "codex");
    tmux.send_keys("init", ["Space", "Enter"]);
    tmux.wait_for_screen("init", "todo-txt");
    tmux.send_keys("init", ["Enter"]);
    tmux.wait_for_screen("init", "crew start --watch");

    let written = settings(scenario.config_file());
    assert_eq!(written["workspace"]["baseDirectory"], "~/my code");
    assert_eq!(
        written["agents"],
        json!({"default": "codex", "profiles": {"codex": {}}})
    );
    assert!(scenario.home().join("my code").is_dir());
}

#[test]
fn surface_06_a_v1_config_is_converted_and_its_run_files_are_left_alone() {
    let scenario = newcomer();
    let v1 = r#"
        import { writeFileSync } from "node:fs";
        writeFileSync("ran", "");
        export default {
          workspace: { projectDir: "~/dev", knownRepositories: ["web"] },
          agents: { default: "claude", definitions: { claude: { color: "orange" } } },
          orchestrator: { maximumInProgress: 2, pollIntervalMilliseconds: Number(process.env.POLL) },
          workspaceKind: "tmux",
          sources: [{ kind: "linear", enabled: false }, { kind: "todo-txt", todoPath: "~/tasks.txt" }],
        };"#;
    let v1_file = scenario.config_directory().join("crew.config.ts");
    write(&v1_file, v1);
    let v1_run = scenario.state_directory().join("runs/eng-1.json");
    let v1_record = r#"{"task":"eng-1","repository":"web","state":"running"}"#;
    write(&v1_run, v1_record);
    scenario
        .crew(["start"])
        .exits(1)
        .says("v1")
        .says("crew init");

    scenario
        .crew(["init", "--yes"])
        .success()
        .says("workspace.projectDir → workspace.baseDirectory")
        .says("workspaceKind → presenter")
        .matches("dropped +workspace.knownRepositories")
        .matches("dropped +agents.definitions.claude.color")
        .says("orchestrator.pollIntervalMilliseconds: could not be evaluated");

    assert_eq!(
        settings(scenario.config_file()),
        json!({
            "$schema": "./crew.config.schema.json",
            "workspace": {"baseDirectory": "~/dev"},
            "agents": {"default": "claude", "profiles": {"claude": {}}},
            "orchestrator": {"maximumInProgress": 2, "stackDependents": true},
            "presenter": "tmux",
            "sources": [{"kind": "todo-txt", "environment": {"TODO_FILE": "~/tasks.txt"}}],
        })
    );
    scenario
        .crew(["doctor"])
        .success()
        .says("unrecognized state files")
        .says("eng-1.json");
    assert_eq!((read(v1_file), read(v1_run)), (v1.into(), v1_record.into()));
    assert!(!scenario.home().join("ran").exists());
}
