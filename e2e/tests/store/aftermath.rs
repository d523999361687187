//! Archives of stores that are unusual or broken, and archives that have expired.

use super::*;

/// Has a poll expire every archive.
fn expire(scenario: &Scenario) {
    let clock = scenario.fake_clock();
    clock.set_offset_minutes(400 * 24 * 60);
    scenario.source().change("T-1", json!({"terminal": true}));
    scenario.crew(["start"]).success();
    scenario.wait_for_log("archive_expired");
    scenario.wait_for_no_host();
    scenario.unset("LD_PRELOAD");
    scenario.source().change("T-1", json!({"terminal": false}));
}

#[test]
fn no_commit_or_stash_expires_with_the_store() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let work = r#"new() { git commit-tree -p HEAD -m "$1" 'HEAD^{tree}'; }
        for name in a+/b a/+b $(printf 'long%.0s' $(seq 50))/$(printf 'name%.0s' $(seq 50)); do
          git branch $name $(new $name); git rev-parse $name
        done
        echo draft >README.md; git stash push -qm Draft; git rev-parse stash
        git worktree add -q --detach ../side; cd ../side
        git commit -q --allow-empty -m Side; git rev-parse HEAD"#;
    let commits = in_web(&run, work);

    scenario
        .crew(["cleanup", "T-1"])
        .success()
        .says("4 commits");
    expire(&scenario);
    web.prune();

    for commit in commits.lines() {
        assert!(!web.refs_holding(commit).is_empty(), "{commit} is lost");
    }
    scenario
        .shell(scenario.state_directory(), "test ! -e archive/*/*/git/web")
        .success();
    scenario
        .crew(["resume", "T-1", "--restore"])
        .success()
        .says("expired");
    // The scripted agent's own files have expired too.
    run.agent().wait_for_launch(1);
    assert!(in_web(&run, "git stash list").ends_with("Draft"));
    in_web(
        &run,
        "git rev-parse --verify a+/b; git rev-parse --verify a/+b",
    );
}

#[test]
fn a_store_that_git_refuses_is_restored_from_the_clone() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    scenario.crew(["status"]).success();
    in_web(
        &run,
        "echo draft >draft.txt; echo '[bad' >>$(git rev-parse --git-common-dir)/config",
    );
    scenario.crew(["cleanup", "T-1", "--force"]).success();

    let restored = scenario.crew(["resume", "T-1", "--restore"]).success();

    restored.says("git/web");
    run.agent().wait_for_launch(2);
    assert_eq!(
        in_web(&run, "git rev-parse HEAD; cat draft.txt"),
        format!("{commit}\ndraft")
    );
}
