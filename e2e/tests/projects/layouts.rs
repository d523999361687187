//! A task finds its clone in each layout that people use, and its work gets there.

use crew_e2e::*;

#[test]
fn every_usual_layout_goes_from_start_to_cleanup() {
    let scenario = Scenario::sandboxed();
    let origin = scenario.repo("origin");
    let lay_out = r#"
        git clone -q "$remote" forge.example/acme/api
        git clone -q --bare "$remote" site/.bare
        echo 'gitdir: ./.bare' >site/.git
        git -C site worktree add -q main
        git clone -q --bare "$remote" tools/.bare
        git clone -q --bare "$remote" docs.git
        git clone -q "$remote" ../elsewhere/real
        ln -s ../elsewhere/real linked"#;
    let script = format!("remote={}\n{lay_out}", quote(text(&origin.remote)));
    scenario.shell(scenario.base_directory(), &script).success();
    scenario.crew(["doctor"]).says("(6 clones)");
    let repos = [
        (
            "acme/api",
            "forge.example/acme/api",
            "forge.example/acme/api",
        ),
        ("site", "site", "site"),
        ("tools", "tools", "tools/.bare"),
        ("docs", "docs", "docs.git"),
        ("linked", "linked", "../elsewhere/real"),
    ];

    for (id, is_sandboxed) in [("T-1", true), ("T-2", false)] {
        scenario.confine(is_sandboxed);
        let run = scenario.start_task(id, &repos.map(|(asked, ..)| asked));
        let commits = repos.map(|(_, name, _)| run.agent().commit(name, "fix.txt", name));
        run.agent().crew(["done"]).success();

        for ((.., clone), commit) in repos.iter().zip(commits) {
            let clone = scenario.base_directory().join(clone);
            assert_eq!(scenario.git(clone, ["rev-parse", &run.branch()]), commit);
        }
        scenario.crew(["cleanup", id]).success();
        run.assert_absent();
        scenario.crew(["resume", id, "--restore"]).success();
        assert_eq!(read(run.worktree("tools").join("fix.txt")), "tools\n");
    }
}

#[test]
fn nothing_in_a_workspace_passes_for_a_clone() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    scenario.configure(json!({"workspace": {"worktreeDirectory": "~/dev/tasks"}}));
    let agent = scenario.start_task("T-1", &["web"]).agent();

    agent.step("git init -q planted; ln -s ~ home").success();

    for name in [
        "planted",
        "tasks/t-1/planted",
        "t-1/web",
        "tasks/t-1/home/dev/web",
    ] {
        agent.crew(["repo", "add", name]).exits(2);
    }
}
