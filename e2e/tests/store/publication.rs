//! The task's branch follows the store into the clone, unless the person is in the way.

use super::*;

fn unpublished(run: &Run) -> String {
    format!("refs/crew/stores/{}/unpublished", run.slug)
}

/// Asserts that crew says where the task's tip is, and has left the clone's branch alone.
#[track_caller]
fn assert_held_back(scenario: &Scenario, web: &Repo, branch_tip: &str, task_tip: &str) {
    let run = scenario.run("T-1");
    for line in ["status", "status T-1", "done --task T-1"] {
        let output = scenario.crew(line.split(' ')).success();
        output.says(unpublished(&run));
    }
    assert_eq!(web.tip(&run.branch()).as_deref(), Some(branch_tip));
    assert_eq!(web.tip(&unpublished(&run)).as_deref(), Some(task_tip));
}

#[test]
fn the_branch_arrives_by_itself_and_before_any_command_answers() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let (agent, branch) = (run.agent(), run.branch());
    web.assert_worktrees_of([&run]);
    assert!(
        ["inner", "outer"]
            .iter()
            .all(|side| run.store("web").join(side).is_dir())
    );

    scenario.wait_for_no_host();
    web.wait_for_tip(&branch, &agent.commit("web", "a.txt", "With no watcher"));
    let watcher = scenario.watch();
    let amend = "git commit -q --amend -m 'With a watcher'; git rev-parse HEAD";
    web.wait_for_tip(&branch, &in_web(&run, amend));
    watcher.stop().success();

    // With the session paused, only the command itself can bring the later commits.
    for line in ["pause T-1", "status", "status T-1", "done --task T-1"] {
        let commit = scenario.commit(run.worktree("web"), "a.txt", line, line);
        scenario.crew(line.split(' ')).success();
        assert_eq!(web.tip(&branch), Some(commit), "{line}");
    }
    let last = scenario.commit(run.worktree("web"), "a.txt", "last", "Last");
    scenario.crew(["cleanup", "T-1"]).success();
    crate::removal::assert_only_archived(&web, &last);
    web.assert_nothing_left_of(&run);
}

#[test]
fn the_person_can_switch_to_the_task_branch_and_it_does_not_move_under_them() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let first = run.agent().commit("web", "one.txt", "One");
    web.wait_for_tip(&run.branch(), &first);

    web.git(["switch", &run.branch()]);
    let second = run.agent().commit("web", "two.txt", "Two");

    assert_held_back(&scenario, &web, &first, &second);
    assert_eq!(web.git(["status", "--porcelain"]), "");
    web.git(["switch", "main"]);
    let status = scenario.crew(["status", "T-1"]).success();
    status.never_says(unpublished(&run));
    assert_eq!(web.tip(&run.branch()), Some(second));
}

#[test]
fn when_both_sides_have_moved_neither_is_overwritten() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    web.git(["switch", &run.branch()]);
    let persons = web.commit("mine.txt", "mine", "The person's");
    web.git(["switch", "main"]);

    let agents = run.agent().commit("web", "fix.txt", "The agent's");

    assert_held_back(&scenario, &web, &persons, &agents);
    assert_eq!(in_web(&run, "git rev-parse HEAD"), agents);
    scenario.crew(["cleanup", "T-1"]).success();
    web.assert_nothing_left_of(&run);
    web.prune();
    for commit in [persons, agents] {
        assert!(!web.refs_holding(&commit).is_empty());
    }
}

#[test]
fn a_branch_that_cannot_be_moved_is_shown_and_tried_again() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let lock = web
        .path
        .join(format!(".git/refs/heads/{}.lock", run.branch()));
    write(&lock, "");
    // A lock that stays young is a live git's, so crew may not remove it.
    let holder = repeat(
        &scenario,
        &web,
        &format!("touch -c {}; sleep 0.2", word(&lock)),
    );

    let commit = run.agent().commit("web", "fix.txt", "Fix it");

    assert_held_back(&scenario, &web, &web.tip("main").unwrap(), &commit);
    drop(holder);
    std::fs::remove_file(lock).unwrap();
    web.wait_for_tip(&run.branch(), &commit);
    let status = scenario.crew(["status", "T-1"]).success();
    status.never_says(unpublished(&run));
}

#[test]
fn a_resumed_task_starts_from_the_persons_commit_with_what_the_clone_has_gained() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    in_web(
        &run,
        "echo edited >README.md; echo draft >draft.txt; git config task.own kept",
    );
    let moved = text(web.remote.with_file_name("moved.git"));
    web.git(["clone", "--bare", &text(&web.remote), &moved]);

    for (launch, flag) in [(2, "--no-amend"), (3, "--amend")] {
        scenario.crew(["pause", "T-1"]).success();
        web.git(["switch", &run.branch()]);
        write(web.path.join("fix.txt"), flag);
        web.git(["commit", "--all", flag, "-m", "Review"]);
        web.git(["switch", "main"]);
        let persons = web.tip(&run.branch()).unwrap();
        let (gained, email) = (
            format!("gained-{launch}"),
            format!("{launch}@example.invalid"),
        );
        web.git(["branch", &gained]);
        web.git(["config", "user.email", &email]);
        web.git(["remote", "set-url", "origin", &moved]);

        resume(&scenario, &[], launch);

        assert_eq!(in_web(&run, "git rev-parse HEAD"), persons);
        assert_eq!(in_web(&run, "cat fix.txt"), flag);
        assert_eq!(
            in_web(&run, "git status --porcelain"),
            " M README.md\n?? draft.txt"
        );
        let settings = format!(
            "git show-ref -q --heads {gained}
            git config user.email; git remote get-url origin; git config task.own"
        );
        assert_eq!(in_web(&run, &settings), format!("{email}\n{moved}\nkept"));
    }
    let next = run.agent().commit("web", "more.txt", "Carry on");
    web.wait_for_tip(&run.branch(), &next);
}

#[test]
fn a_long_wait_for_a_store_is_explained_and_ends_with_the_branch_published() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    scenario.crew(["pause", "T-1"]).success();
    let another_crew = std::fs::File::open(run.store("web")).unwrap();
    another_crew.lock().unwrap();
    let commit = scenario.commit(run.worktree("web"), "a.txt", "a", "A");

    let status = scenario.spawn(scenario.crew_command(["status", "--verbose"]));

    status.wait_for_text("waiting for another crew process");
    status.wait_for_text(&text(run.store("web")));
    drop(another_crew);
    status.finish().success();
    assert_eq!(web.tip(&run.branch()), Some(commit));
}
