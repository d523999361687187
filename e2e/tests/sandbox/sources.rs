//! A source gets its bundle, its scratch and what its manifest declares.

use crew_e2e::*;

use super::servers::{CURL, Server, THROUGH_PROXY};
use super::word;

/// Replaces the source's `list` with one that makes each attempt, and gives the names of those that succeeded.
pub fn succeeding_attempts(scenario: &Scenario, attempts: &[(&str, String)]) -> String {
    let source = scenario.source();
    let script: String = attempts
        .iter()
        .map(|(name, attempt)| format!("if ({attempt}) >/dev/null 2>&1; then echo {name}; fi\n"))
        .collect();
    let reply = json!({"ok": true, "data": {"tasks": []}});
    write_executable(
        source.bundle.join("probe"),
        format!(
            "#!/bin/sh\n{{\n{script}}} >\"$GROUNDCREW_SOURCE_SCRATCH/succeeded\"\necho '{reply}'\n"
        ),
    );
    source.manifest(json!({"commands": {"list": "probe"}}));
    scenario.crew(["start"]).success();
    read(source.scratch.join("succeeded"))
        .trim()
        .replace('\n', " ")
}

#[test]
fn sandbox_03_a_source_reaches_only_what_it_declares() {
    let scenario = Scenario::sandboxed();
    let (declared, undeclared) = (Server::start(), Server::start());
    let (source, todo) = (scenario.source(), scenario.home().join("notes/todo.txt"));
    write(&todo, "");
    write(scenario.home().join("notes/diary"), "");
    source.manifest(json!({"network": [declared.address], "writablePaths": [todo]}));
    let bundle = word(&source.bundle);

    let succeeded = succeeding_attempts(
        &scenario,
        &[
            ("read-bundle", format!("cat {bundle}/source.json")),
            ("write-bundle", format!("echo >{bundle}/new")),
            ("write-todo", "echo task >>~/notes/todo.txt".into()),
            ("write-beside-todo", "echo >~/notes/new".into()),
            ("read-beside-todo", "cat ~/notes/diary".into()),
            ("write-home", "echo >~/new".into()),
            (
                "read-config",
                format!("cat {}", word(scenario.config_file())),
            ),
            ("declared", format!("{CURL} {}", declared.address)),
            ("undeclared", format!("{CURL} {}", undeclared.address)),
            (
                "undeclared-proxied",
                format!("{CURL} {THROUGH_PROXY} {}", undeclared.address),
            ),
        ],
    );

    assert_eq!(succeeded, "read-bundle write-todo declared");
    assert_eq!(read(todo), "task\n");
    assert!(undeclared.heard().is_empty());
    assert!(
        read(scenario.log_file()).contains(&undeclared.address),
        "the refusal is logged"
    );
}
