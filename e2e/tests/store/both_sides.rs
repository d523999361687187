//! The person and the agent share one store, and the person also keeps using the clone.

use super::*;

fn with_large_files(scenario: &Scenario) -> Repo<'_> {
    let web = scenario.repo("web");
    web.git(["lfs", "install"]);
    web.publish(".gitattributes", "*.big filter=lfs -text\n");
    web
}

#[test]
fn pruning_large_files_in_the_worktree_leaves_the_clones() {
    let scenario = Scenario::sandboxed();
    let web = with_large_files(&scenario);
    let run = scenario.start_task("T-1", &["web"]);
    web.commit("mine.big", "mine\n", "Not pushed");

    scenario.git(run.worktree("web"), ["lfs", "prune"]);
    let commit = scenario.commit(run.worktree("web"), "ours.big", "ours\n", "On the host");

    web.git(["lfs", "fsck"]);
    web.wait_for_tip(&run.branch(), &commit);
    web.git(["switch", "-q", &run.branch()]);
    assert_eq!(read(web.path.join("ours.big")), "ours\n");
    assert_eq!(
        in_web(&run, "rm ours.big; git restore .; cat ours.big"),
        "ours"
    );
}

#[test]
fn a_link_in_the_store_does_not_turn_the_persons_gc_against_the_clone() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let mine = web.commit("mine.txt", "mine", "Not pushed");
    let objects = word(web.path.join(".git/objects"));
    let plant =
        format!("cd $(git rev-parse --git-common-dir); mv objects moved; ln -s {objects} objects");
    in_web(&run, &plant);

    scenario.try_git(run.worktree("web"), ["gc", "--prune=now"]);
    scenario.try_git(run.worktree("web"), ["prune"]);

    web.git(["show", &mine]);
    scenario.crew(["status", "T-1"]).says("damaged");
}

#[test]
fn the_persons_remotes_and_worktrees_come_back_with_the_store() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let (worktree, mine) = (run.worktree("web"), scenario.home().join("mine"));
    scenario.git(&worktree, ["remote", "add", "fork", "/fork"]);
    scenario.git(&worktree, ["worktree", "add", "--detach", &text(&mine)]);
    let commit = scenario.commit(&mine, "mine.txt", "mine", "Mine");

    scenario
        .crew(["cleanup", "T-1"])
        .success()
        .says(text(&mine));
    resume(&scenario, &["--restore"], 2);

    assert_eq!(
        scenario.git(&worktree, ["remote", "get-url", "fork"]),
        "/fork"
    );
    assert_eq!(scenario.git(&mine, ["rev-parse", "HEAD"]), commit);
}

#[test]
fn taking_the_persons_commit_keeps_what_is_staged() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    in_web(
        &run,
        "echo staged >README.md; git add README.md; echo edited >README.md",
    );
    scenario.crew(["pause", "T-1"]).success();
    web.git(["switch", "-q", &run.branch()]);
    let mine = web.commit("mine.txt", "mine\n", "Mine");

    resume(&scenario, &[], 2);

    let seen = in_web(
        &run,
        "git rev-parse HEAD; git show :README.md; cat README.md mine.txt",
    );
    assert_eq!(seen, format!("{mine}\nstaged\nedited\nmine"));
}

#[test]
fn a_branch_that_the_agent_deleted_does_not_come_back() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.git(["branch", "early"]);
    let run = scenario.start_task("T-1", &["web"]);
    web.git(["branch", "crew/late"]);
    scenario.crew(["pause", "T-1"]).success();
    resume(&scenario, &[], 2);

    in_web(&run, "git branch -D early crew/late");
    scenario.crew(["pause", "T-1"]).success();
    resume(&scenario, &[], 3);

    assert_eq!(in_web(&run, "git branch --list early crew/late"), "");
}

#[test]
fn a_lock_that_a_killed_crew_left_does_not_keep_the_stores_branches_behind() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let lock = "$(git rev-parse --git-common-dir)/refs/remotes/origin";
    in_web(
        &run,
        &format!("mkdir -p {lock}; touch -t 200001010000 {lock}/main.lock"),
    );
    scenario.crew(["pause", "T-1"]).success();
    let newer = web.publish("newer.txt", "x");

    resume(&scenario, &[], 2);

    assert_eq!(in_web(&run, "git rev-parse origin/main"), newer);
}

#[test]
fn commits_that_the_agent_fetched_are_not_counted_as_its_own() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    web.advance_remote("upstream.txt", "x");

    in_web(&run, "git fetch -q; git rebase -q origin/main");

    wait_until("only the task's commit to be counted", || {
        let shown = scenario.crew(["status", "T-1", "--json"]).json();
        shown["run"]["observed"]["repos"][0]["commitsAhead"] == 1
    });
    assert!(
        !scenario
            .crew(["status", "T-1", "--diff"])
            .mentions("upstream.txt")
    );
}

#[test]
fn references_that_the_person_tidied_away_are_made_again() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.git(["switch", "-qc", "side"]);
    let side = web.commit("side.txt", "side", "Side");
    web.git(["switch", "-q", "main"]);
    let run = scenario.start_task("T-1", &["web"]);
    scenario.crew(["pause", "T-1"]).success();
    let tidy = "git for-each-ref --format='delete %(refname)' refs/crew | git update-ref --stdin";
    scenario.shell(&web.path, tidy).success();

    resume(&scenario, &[], 2);
    web.git(["branch", "-D", "side"]);
    web.prune();

    in_web(&run, &format!("git fsck; git show {side}"));
    run.agent().crew(["done"]).success();
}

#[test]
fn another_tasks_commit_that_the_agent_fetched_stays() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    web.git(["switch", "-qc", "crew/other"]);
    let other = web.commit("other.txt", "other", "Other");
    web.git(["push", "-q", &text(&web.remote), "crew/other"]);
    web.git(["switch", "-q", "main"]);

    in_web(&run, "git fetch -q");
    scenario.crew(["status"]).success();
    web.git(["branch", "-D", "crew/other"]);
    web.prune();

    in_web(&run, &format!("git fsck; git show {other}"));
}
