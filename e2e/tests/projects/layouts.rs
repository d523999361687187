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

#[test]
fn a_bare_clone_has_its_hooks_and_its_settings_and_hides_no_ordinary_clone() {
    let scenario = Scenario::sandboxed();
    let remote = text(scenario.repo("acme/web").remote);
    for name in ["web.git", "docs.git"] {
        scenario.git(
            scenario.base_directory(),
            ["clone", "--bare", &remote, name],
        );
    }
    let hook = scenario
        .base_directory()
        .join("docs.git/hooks/post-checkout");
    write_executable(hook, "#!/bin/sh\ntouch checked-out\n");
    let verify = ["test -f checked-out && test -f prepared"];
    let settings = json!({"prepareWorktree": "touch prepared", "verifyCommands": verify});
    scenario.configure(json!({"workspace": {"repositories": {"docs": settings}}}));

    let run = scenario.start_task("T-1", &["web", "docs"]);

    assert_eq!(run.record()["repos"], json!(["acme/web", "docs"]));
    // The dirty worktree has the verification run in a checkout of its own.
    run.agent().crew(["done", "--allow-dirty"]).success();
}

#[test]
fn a_bare_clones_included_files_come_from_its_checkout() {
    let scenario = Scenario::sandboxed();
    let origin = scenario.repo("origin");
    origin.publish(".gitignore", ".env\n");
    let lay_out = format!(
        "git clone -q --bare {} site/.bare; cd site; echo 'gitdir: ./.bare' >.git
         echo .env >.worktreeinclude",
        quote(text(&origin.remote))
    );
    scenario
        .shell(scenario.base_directory(), &lay_out)
        .success();
    let rehearsed = scenario.crew(["doctor", "--repo", "site/"]).success();
    rehearsed.says("put it in a checkout of main");

    let check_out =
        "cd site; git worktree add -q main; mv .worktreeinclude main; echo A=1 >main/.env";
    scenario
        .shell(scenario.base_directory(), check_out)
        .success();

    let run = scenario.start_task("T-1", &["site"]);
    assert_eq!(read(run.worktree("site").join(".env")), "A=1\n");
}
