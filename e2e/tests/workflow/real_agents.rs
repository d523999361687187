//! The real Claude Code and Codex, against a model server on loopback.

use crew_e2e::model_server::{ModelServer, Reply, agent_directories, with_only_loopback};

use super::*;

fn with_real_agents() -> Scenario {
    let scenario = Scenario::unconfigured();
    scenario.unset("GROUNDCREW_SANDBOX");
    agent_directories()
        .iter()
        .for_each(|directory| scenario.add_to_path(directory));
    scenario
}

/// Writes a file when it is the implementer, and otherwise copies the prompt's headings and example.
fn model() -> ModelServer {
    ModelServer::start(|request| {
        if request.holds("role in the execution phase") && request.tool_result.is_none() {
            return Reply::Shell("echo Hello > greeting.txt".into());
        }
        let format = request.text.rsplit("# Your reply").next().unwrap();
        let headings: String = format
            .lines()
            .filter_map(|line| {
                Some(format!(
                    "{}\n",
                    line.strip_prefix("- `")?.strip_suffix('`')?
                ))
            })
            .collect();
        let envelope = &format[format.find("<!--").unwrap_or(0)..];
        match request.tool_result {
            Some(_) => Reply::Text("## Implementation Summary\n## Standards Compliance\n## Changed Files\n## Tests Added or Updated".into()),
            None if request.holds("role in the requirements phase") => Reply::Text(headings),
            None => Reply::Text(headings + envelope),
        }
    })
}

fn plans_and_implements(host: &str) {
    with_only_loopback(|| {
        let (scenario, model) = (with_real_agents(), model());
        model
            .point_agents_here(scenario.home())
            .into_iter()
            .for_each(|(name, value)| scenario.set(name, value));
        scenario.set("DEVCREW_HOST", host);
        let repo = repo(&scenario, "true");
        plan_headless(&scenario, &repo);
        let state = state_after(&scenario, &repo, &["continue"]);
        assert_eq!(
            (place(&state), &state["changedFiles"]),
            ("review ready".into(), &json!(["greeting.txt"]))
        );
        assert_eq!(
            (&state["roles"][1]["backend"], &state["roles"][1]["format"]),
            (&json!(host), &json!("structured"))
        );
        assert_eq!(changes(&repo), "");
    });
}

#[test]
fn claude_code_plans_and_implements() {
    plans_and_implements("claude");
}

#[test]
fn codex_plans_and_implements() {
    plans_and_implements("codex");
}

#[test]
fn init_registers_a_server_that_claude_code_connects_to_and_overwrites_nothing() {
    with_only_loopback(|| {
        let scenario = with_real_agents();
        let repo = scenario.repo("web");
        write(
            scenario.home().join(".codex/config.toml"),
            "model = \"mine\"\n",
        );
        workflow(&scenario, &repo, &["init"])
            .success()
            .says("wrote")
            .says("with codex")
            .says("with claude");
        // The variable answers the question whether the folder is trusted.
        scenario
            .shell(&repo.path, "CLAUDE_CODE_SANDBOXED=1 claude mcp get crew")
            .success()
            .says("connected")
            .never_says("failed");
        scenario
            .shell(&repo.path, "codex mcp get crew")
            .success()
            .says("workflow serve --stdio");
        let files = [
            repo.path.join(".devcrew/config.json"),
            scenario.home().join(".codex/config.toml"),
        ];
        write(&files[0], r#"{"version": 1, "executionMode": "apply"}"#);
        let before = files.clone().map(read);
        workflow(&scenario, &repo, &["init"])
            .success()
            .says("kept")
            .never_says("registered");
        assert!(before[1].contains("model = \"mine\"") && files.map(read) == before);
        assert_eq!(changes(&repo), "");
    });
}
