//! A worktree is gone only when it is provably absent, whatever has moved around it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::git::with_and_without_sandbox;
use crew_e2e::*;

with_and_without_sandbox!(
    a_base_directory_behind_a_link_keeps_working,
    a_renamed_clone_holds_everything_until_it_is_back,
    a_worktree_that_may_be_elsewhere_is_not_gone,
);

fn move_and_link(from: &Path, to: &Path) {
    fs::rename(from, to).unwrap();
    symlink(to, from).unwrap();
}

fn a_base_directory_behind_a_link_keeps_working(scenario: &Scenario) {
    let web = scenario.repo("web");
    let config = json!({"verifyCommands": ["test -f fix.txt && git status"]});
    web.publish(".groundcrew/config.json", &config.to_string());
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    agent.step("echo draft > web/draft.txt").success();

    move_and_link(&scenario.base_directory(), &scenario.home().join("moved"));

    agent.crew(["done"]).exits(1).says("web/draft.txt");
    scenario.crew(["status", "T-1"]).success().says("draft.txt");
    scenario.crew(["pause", "T-1"]).success();
    scenario.crew(["resume", "T-1"]).success();
    agent.wait_for_launch(2);
    let commit = agent.commit("web", "fix.txt", "Fix it");
    let done = agent.crew(["done", "--allow-dirty"]);
    done.success().says("verified");
    scenario.source().change("T-1", json!({"terminal": true}));
    scenario.crew(["start"]).success().says("dirty");

    fs::remove_file(run.worktree("web").join("draft.txt")).unwrap();
    scenario.crew(["start"]).success();
    run.wait_for_state("absent");
    web.assert_nothing_left_of(&run);
    assert_eq!(web.tip(&run.branch()), None);
    scenario.crew(["resume", "T-1", "--restore"]).success();
    agent.wait_for_launch(3);
    assert_eq!(web.tip(&run.branch()), Some(commit));
    agent.commit("web", "more.txt", "Carry on");
    agent.crew(["done"]).success().says("verified");
}

fn a_renamed_clone_holds_everything_until_it_is_back(scenario: &Scenario) {
    let web = scenario.repo("web");
    let [running, closed] = ["T-1", "T-2"].map(|id| scenario.start_task(id, &["web"]));
    closed.agent().crew(["done"]).success();
    scenario.source().change("T-2", json!({"terminal": true}));
    for run in [&running, &closed] {
        write(run.worktree("web").join("draft.txt"), "draft");
    }
    scenario.crew(["pause", "T-1"]).success();
    let renamed = web.path.with_file_name("website");
    fs::rename(&web.path, &renamed).unwrap();
    let explains = |output: Output| output.says(text(&web.path)).says("move it back");

    explains(scenario.crew(["start"]));
    explains(scenario.crew(["status", "T-1"]));
    explains(scenario.crew(["done", "--task", "T-1"]).exits(1));
    explains(scenario.crew(["resume", "T-1"]).exits(1));
    explains(scenario.crew(["cleanup", "T-2"]).exits(1));

    // A new clone in its place does not know the worktrees.
    let clone = ["clone", "-q", &text(&web.remote), "web"];
    scenario.git(scenario.base_directory(), clone);
    scenario.crew(["start"]);
    explains(scenario.crew(["done", "--task", "T-1"]).exits(1));
    explains(scenario.crew(["cleanup", "T-2"]).exits(1));

    fs::remove_dir_all(&web.path).unwrap();
    fs::rename(&renamed, &web.path).unwrap();
    for id in ["T-1", "T-2"] {
        let refusal = scenario.crew(["cleanup", id]).exits(1);
        refusal.says("web/draft.txt");
    }
}

fn a_worktree_that_may_be_elsewhere_is_not_gone(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().crew(["done"]).success();
    run.kill_session();
    write(run.worktree("web").join("draft.txt"), "draft");
    scenario.source().change("T-1", json!({"terminal": true}));
    let elsewhere = scenario.home().join("elsewhere");
    let assert_kept = || {
        scenario.crew(["start"]);
        scenario.crew(["cleanup", "T-1"]).exits(1);
        assert_eq!(run.state(), "complete");
    };

    for path in [run.worktree("web"), run.workspace()] {
        move_and_link(&path, &elsewhere);
        assert_kept();
        fs::remove_file(&path).unwrap();
        fs::rename(&elsewhere, &path).unwrap();
    }

    // A link that leads nowhere is what a disk that is not mounted leaves.
    let root = scenario.worktree_directory();
    fs::rename(&root, &elsewhere).unwrap();
    symlink(scenario.home().join("disk"), &root).unwrap();
    assert_kept();
    let refusal = scenario.crew(["cleanup", "T-1", "--force"]).exits(1);
    refusal.says("mount");
    fs::rename(&elsewhere, scenario.home().join("disk")).unwrap();
    assert_kept();
    web.assert_worktrees_of([&run]);
    assert_eq!(read(run.worktree("web").join("draft.txt")), "draft");
}
