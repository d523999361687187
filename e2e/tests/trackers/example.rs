//! The bundle in `docs/sources/writing-a-bundle.md`, installed and run exactly as the page says.

use crew_e2e::*;

const PAGE: &str = include_str!("../../../docs/sources/writing-a-bundle.md");

/// The first code block in this language.
fn block(language: &str) -> &'static str {
    let (_, rest) = PAGE.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_documented_bundle_runs_a_task_in_the_sandbox() {
    let scenario = Scenario::sandboxed();
    scenario.shell(scenario.home(), block("sh")).success();
    scenario.configure(serde_json::from_str(block("jsonc")).unwrap());
    scenario.crew(["source", "doctor"]).success().says("inbox");
    scenario.crew(["start"]).success();

    let run = scenario.run("inbox:hello");
    assert!(
        run.agent()
            .wait_for_launch(1)
            .prompt()
            .contains("Write a greeting")
    );
    assert!(!scenario.home().join("inbox/hello.task").exists());
    run.agent().crew(["done"]).success();
    run.wait_for_state("complete");
    assert!(scenario.home().join("inbox/hello.delivered").exists());
}
