//! A task carries on when its clone moves, and when the sandbox is turned on or off.

use super::*;

const WORK: &str =
    "echo staged >README.md; git add README.md; echo edited >README.md; echo >new.txt";
const DESCRIBE: &str = "git status -sb; git log --oneline; git diff; git diff --cached";

#[test]
fn a_clone_that_moved_under_an_owner_is_found_again() {
    let scenario = Scenario::sandboxed();
    let mut web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    scenario.crew(["pause", "T-1"]).success();
    scenario.wait_for_no_host();

    let base = scenario.base_directory();
    scenario
        .shell(&base, "mkdir acme; mv web acme/web")
        .success();
    web.path = base.join("acme/web");

    let status = scenario.crew(["status", "T-1"]).success();
    status.says("Fix it").never_says("move it back");
    resume(&scenario, &[], 2);
    let commit = run.agent().commit("web", "more.txt", "Carry on");
    run.agent().crew(["done"]).success();
    assert_eq!(web.tip(&run.branch()), Some(commit));
    scenario.crew(["cleanup", "T-1"]).success();
    web.assert_nothing_left_of(&run);
}

#[test]
fn a_store_stays_a_store_with_the_sandbox_off() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let before = in_web(&run, &format!("{WORK}; {DESCRIBE}"));
    scenario.crew(["pause", "T-1"]).success();

    scenario.confine(false);
    resume(&scenario, &[], 2);

    assert!(run.store("web").is_dir() && web.worktrees().is_empty());
    assert_eq!(in_web(&run, DESCRIBE), before);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &commit);
    scenario.crew(["cleanup", "T-1", "--force"]).success();
    web.assert_nothing_left_of(&run);
}

#[test]
fn an_ordinary_worktree_moves_into_a_store_when_it_is_resumed_or_restored_confined() {
    for (stop, flags) in [
        ("pause T-1", &[][..]),
        ("cleanup T-1 --force", &["--restore"]),
    ] {
        let scenario = Scenario::new();
        let web = scenario.repo("web");
        let run = scenario.start_task("T-1", &["web"]);
        web.assert_worktrees_of([&run]);
        run.agent().commit("web", "fix.txt", "Fix it");
        let before = in_web(&run, &format!("{WORK}; {DESCRIBE}"));
        scenario.crew(stop.split(' ')).success();

        scenario.confine(true);
        resume(&scenario, flags, 2);

        web.assert_worktrees_of([&run]);
        assert_eq!(in_web(&run, DESCRIBE), before);
        let commit = run.agent().commit("web", "more.txt", "Carry on");
        web.wait_for_tip(&run.branch(), &commit);
    }
}
