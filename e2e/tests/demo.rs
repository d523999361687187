//! `docs/demo.sh` is the main job, from a todo.txt line to a branch.

use crew_e2e::*;

#[test]
fn the_demo_delivers_two_branches_and_leaves_nothing_behind() {
    let scenario = Scenario::unconfigured();
    scenario.unset("GROUNDCREW_SANDBOX");
    let scratch = scenario.root().join("tmp");
    std::fs::create_dir(&scratch).unwrap();
    let mut demo = scenario.command(crate::rules::repository().join("docs/demo.sh"));
    demo.env("CREW", crew_binary()).env("TMPDIR", &scratch);

    let output = Output::of(demo).success().says("not an AI");

    output
        .matches(r"(?s)\(A\) Fix the login redirect[^\n]*status:in-review.*status:in-review")
        .matches(r"crew/\S+ +Fix the login redirect")
        .matches(r"crew/\S+ +Add a health check");
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
    assert!(!scenario.state_directory().exists());
    wait_until("every process to end", || scenario.processes().is_empty());
}
