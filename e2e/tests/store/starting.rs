//! What the user's git does or has left in the clone does not keep a task from starting.

use std::time::{Duration, Instant};

use super::*;
use crate::git::with_and_without_sandbox;

with_and_without_sandbox!(
    pruning_worktrees_during_a_dispatch_fails_no_start,
    a_lock_that_a_killed_watcher_left_on_the_branch_does_not_block_the_task,
    a_failed_hook_leaves_nothing_in_the_clone,
);

fn pruning_worktrees_during_a_dispatch_fails_no_start(scenario: &Scenario) {
    let web = scenario.repo("web");
    scenario.slots(8);
    let ids = Vec::from_iter((1..=8).map(|number| format!("T-{number}")));
    let tasks = ids.iter().map(|id| task(id, &["web"]));
    scenario.source().offer(tasks);
    let pruning = repeat(scenario, &web, "git worktree prune");

    scenario.crew(["start"]).success();

    drop(pruning);
    for run in ids.iter().map(|id| scenario.run(id)) {
        assert_eq!(run.state(), "running");
        let status = scenario.git(run.worktree("web"), ["status", "-sb"]);
        assert_eq!(status, format!("## {}", run.branch()));
    }
    web.assert_worktrees_of(&scenario.runs());
}

fn a_lock_that_a_killed_watcher_left_on_the_branch_does_not_block_the_task(scenario: &Scenario) {
    let web = scenario.repo("web");
    let branch = scenario.run("T-1").branch();
    let lock = web.path.join(format!(".git/refs/heads/{branch}.lock"));
    let locked = Instant::now();
    write(&lock, "");

    let run = scenario.start_task("T-1", &["web"]);

    let waited = locked.elapsed();
    assert!(
        waited > Duration::from_millis(2_500),
        "a young lock may be a live git's"
    );
    assert_eq!(web.tip(&branch), web.tip("main"));
    assert!(!lock.exists());
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&branch, &commit);
}

fn a_failed_hook_leaves_nothing_in_the_clone(scenario: &Scenario) {
    let web = scenario.repo("web");
    let before = describe_clone(scenario, &web);
    scenario.configure(json!({"workspace": {"prepareWorktree": "false"}}));
    scenario.source().add(task("T-1", &["web"]));

    scenario.crew(["start"]).exits(1);

    web.assert_nothing_left_of(&scenario.run("T-1"));
    assert_eq!(describe_clone(scenario, &web), before);
}
