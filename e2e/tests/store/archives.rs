//! Removal keeps everything that git held for a task, says so, and `--restore` brings it back.

use super::*;
use crate::git::with_and_without_sandbox;
use crate::removal::assert_only_archived;

with_and_without_sandbox!(
    a_pull_that_stopped_in_a_rebase_comes_back_with_its_autostash,
    a_pull_that_stopped_in_a_merge_comes_back_with_its_autostash,
);

fn a_pull_that_stopped_in_a_rebase_comes_back_with_its_autostash(scenario: &Scenario) {
    a_conflict_outlives_cleanup(scenario, "rebase", "--rebase");
}

fn a_pull_that_stopped_in_a_merge_comes_back_with_its_autostash(scenario: &Scenario) {
    a_conflict_outlives_cleanup(scenario, "merge", "--no-rebase");
}

fn a_conflict_outlives_cleanup(scenario: &Scenario, operation: &str, flag: &str) {
    let web = scenario.repo("web");
    web.publish("notes.txt", "notes\n");
    let run = scenario.start_task("T-1", &["web"]);
    let ours = run.agent().commit("web", "README.md", "Ours");
    let theirs = web.advance_remote("README.md", "Theirs\n");
    in_web(&run, "echo draft >notes.txt");
    let describe = "git status; git ls-files --stage; cat README.md notes.txt";
    let abort = format!("git {operation} --abort; test $(git rev-parse HEAD) = {ours}");
    let go_on = format!(
        "echo Both >README.md; git add README.md; GIT_EDITOR=true git {operation} --continue
        git merge-base --is-ancestor {theirs} HEAD"
    );

    for (launch, ending) in [(2, abort), (3, go_on)] {
        let pull = format!("git -C web pull {flag} --autostash origin main");
        run.agent().step(&pull).exits(1).says("conflict");
        let before = in_web(&run, describe);

        let cleanup = scenario.crew(["cleanup", "T-1", "--force"]).success();
        web.assert_nothing_left_of(&run);
        web.prune();
        resume(scenario, &["--restore"], launch);

        assert_eq!(in_web(&run, describe), before);
        in_web(&run, &ending);
        let after = in_web(
            &run,
            "git branch --show-current; git status -s; cat notes.txt",
        );
        assert_eq!(after, format!("{}\n M notes.txt\ndraft", run.branch()));
        cleanup.says("stash").says(operation);
    }
    web.wait_for_tip(&run.branch(), &in_web(&run, "git rev-parse HEAD"));
}

#[test]
fn stashes_branches_tags_reflogs_and_settings_are_named_kept_and_restored() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let work = "for name in experiment spike/two; do
          git switch -q -c $name; git commit -q --allow-empty -m $name; git switch -q -
        done
        git commit -q --allow-empty -m Tagged; git tag -a -m Release v1; git reset -q --hard HEAD^
        git commit -q --allow-empty -m Dropped; git reset -q --hard HEAD^
        git commit -q --allow-empty -m Kept; git tag light; git config task.own kept
        echo one >README.md; git stash push -q -m One; echo two >new.txt; git stash push -qu -m Two
        git rev-parse experiment spike/two stash@{0} stash@{1}";
    let held = in_web(&run, work);
    let describe = "git stash list --patch; git for-each-ref refs/heads refs/tags
        git show v1; git config task.own; git fsck --no-dangling";
    let before = in_web(&run, describe);
    let show_reflog = "git reflog --format='%H %gs'";
    let reflog = in_web(&run, show_reflog);

    let cleanup = scenario.crew(["cleanup", "T-1"]).success();

    cleanup.says("stash").says("experiment").says("spike/two");
    web.assert_nothing_left_of(&run);
    held.lines()
        .for_each(|commit| assert_only_archived(&web, commit));
    assert_eq!(web.git(["stash", "list"]) + &web.git(["tag"]), "");
    resume(&scenario, &["--restore"], 2);
    assert_eq!(in_web(&run, describe), before);
    assert!(in_web(&run, show_reflog).contains(&reflog));
    assert_eq!(in_web(&run, "git stash pop >&2; cat new.txt"), "two");
}

#[test]
fn a_stash_made_while_the_clone_could_not_take_it_outlives_cleanup() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    // No ref can be made below this one.
    web.git(["update-ref", "refs/crew/stash", "HEAD"]);
    let stash = in_web(
        &run,
        "echo draft >README.md; git stash -q; git rev-parse stash",
    );
    scenario.crew(["pause", "T-1"]).success();
    web.git(["update-ref", "-d", "refs/crew/stash"]);

    let cleanup = scenario.crew(["cleanup", "T-1", "--force"]).success();

    assert_only_archived(&web, &stash);
    cleanup.says("stash");
    resume(&scenario, &["--restore"], 2);
    assert_eq!(in_web(&run, "git stash pop -q; cat README.md"), "draft");
}
