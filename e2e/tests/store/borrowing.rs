//! Whatever a store can reach in the clone outlasts the user's deleting and pruning.

use super::*;

/// A commit on a new branch of the clone, which nothing else holds.
fn commit_aside(web: &Repo, branch: &str) -> String {
    web.git(["switch", "-c", branch]);
    let commit = web.commit(&format!("{branch}.txt"), branch, branch);
    web.git(["switch", "main"]);
    commit
}

#[track_caller]
fn assert_whole_after_pruning(web: &Repo, run: &Run, commit: &str) {
    web.prune();
    in_web(run, &format!("git fsck --full; git show {commit}"));
}

#[test]
fn branches_and_tags_that_the_user_deletes_stay_whole_in_the_store() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let commits = ["old", "light", "annotated"].map(|name| commit_aside(&web, name));
    web.git(["tag", "v1", "light"]);
    web.git(["tag", "-a", "-m", "Second", "v2", "annotated"]);
    web.git(["branch", "-D", "light", "annotated"]);
    let run = scenario.start_task("T-1", &["web"]);
    let pins = format!("refs/crew/stores/{}/", run.slug);
    assert_ne!(web.git(["for-each-ref", &pins]), "");

    web.git(["branch", "-D", "old"]);
    web.git(["tag", "-d", "v1", "v2"]);

    assert_whole_after_pruning(&web, &run, "old v1 v2");
    assert_eq!(
        in_web(&run, "git rev-parse old v1 v2^{}"),
        commits.join("\n")
    );
    scenario.crew(["cleanup", "T-1"]).success();
    web.assert_nothing_left_of(&run);
}

#[test]
fn what_the_agent_comes_to_borrow_later_stays_too() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);

    // Once the clone has packed a commit, the agent's gc drops its own copy.
    let first = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &first);
    web.prune();
    let amend = "git gc -q --prune=now; echo again >fix.txt; git commit -qa --amend -m Again";
    let amended = in_web(&run, &format!("{amend}; git rev-parse HEAD"));
    web.wait_for_tip(&run.branch(), &amended);
    assert_whole_after_pruning(&web, &run, &first);

    // A fetch copies nothing that the clone already has.
    let topic = commit_aside(&web, "topic");
    web.git(["push", "origin", "topic"]);
    in_web(&run, "git fetch -q; git rev-parse origin/topic");
    scenario.crew(["status"]).success();
    web.git(["push", "origin", ":topic"]);
    web.git(["branch", "-D", "topic"]);
    assert_whole_after_pruning(&web, &run, &topic);
}
