//! A run keeps the config and the confinement that it began with, whoever serves its requests.

use std::path::PathBuf;

use crew_e2e::*;

/// A project config and the global one, each with a todo.txt source of the same name, and a run of
/// the project's task `a`.
fn two_backlogs(scenario: &Scenario, project_settings: Value) -> (PathBuf, Run<'_>) {
    scenario.repo("web");
    let project = scenario.home().join("project");
    let mut config = scenario.config();
    config["sources"] =
        json!([{"kind": "todo-txt", "environment": {"TODO_FILE": project.join("todo.txt")}}]);
    config["workspace"]["repositories"] = json!({"web": project_settings});
    write(project.join("crew.config.jsonc"), config.to_string());
    write(project.join("todo.txt"), "Fix it id:a repo:web\n");
    scenario.configure(json!({"sources": null}));
    write(
        scenario.config_directory().join("todo.txt"),
        "x 2030-01-01 Buy milk id:a\n",
    );
    scenario.crew_in(&project, ["start"]).success();
    scenario.wait_for_no_host();
    (project, scenario.run("todo-txt:a"))
}

#[test]
fn a_completion_reaches_its_own_backlog_and_another_cannot_reap_it() {
    let scenario = Scenario::new();
    let (project, run) = two_backlogs(&scenario, json!({}));
    write(project.join("crew.config.jsonc"), "{ typo");

    scenario.crew(["done", "--task", "a"]).success();
    scenario.crew(["start"]).success();

    assert!(read(project.join("todo.txt")).contains("status:in-review"));
    assert!(run.worktree("web").is_dir());
}

#[test]
fn a_delivery_is_verified_by_the_config_that_dispatched_it() {
    let scenario = Scenario::new();
    let (_, run) = two_backlogs(&scenario, json!({"verifyCommands": ["false"]}));

    scenario
        .crew_in(run.workspace(), ["done"])
        .exits(1)
        .says("verification failed");
}

#[test]
fn a_sandboxed_run_is_verified_in_the_sandbox_by_a_tree_that_has_it_off() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let outside = scenario.home().join("outside");
    let commands = [format!("touch {}", quote(text(&outside)))];
    scenario
        .configure(json!({"workspace": {"repositories": {"web": {"verifyCommands": commands}}}}));
    scenario.start_task("T-1", &["web"]);
    scenario.wait_for_no_host();
    scenario.set("GROUNDCREW_SANDBOX", "off");

    scenario
        .crew(["done", "--task", "T-1"])
        .exits(1)
        .says("verification failed");

    assert!(!outside.exists());
}
