//! crew sees that work was merged, whoever merged it and however.

use super::*;

fn squash(repo: &Repo, run: &Run) {
    repo.git(["merge", "-q", "--squash", &run.branch()]);
    repo.git(["commit", "-qm", "Squashed elsewhere"]);
}

#[test]
fn a_merge_a_squash_and_a_rebase_are_seen_after_later_edits_to_the_same_lines() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let ids = ["T-1", "T-2", "T-3", "T-4"];
    let [merged, squashed, rebased, half] = ids.map(|id| {
        let run = scenario.start_task(id, &["web"]);
        run.agent().commit("web", id, "First");
        run.agent().commit("web", id, "Second");
        run.agent().crew(["done"]).success();
        run
    });
    web.git(["merge", "-q", "--no-ff", &merged.branch()]);
    squash(&web, &squashed);
    web.git(["cherry-pick", &format!("origin/main..{}", rebased.branch())]);
    web.git(["cherry-pick", &format!("{}~", half.branch())]);
    for id in ids {
        web.publish(id, "Edited later");
    }

    let status = scenario.crew(["status", "--json"]).success().json();
    let conflicts = status["conflicts"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(conflicts.map(|it| &it["taskId"])),
        ["fixture:T-4"]
    );
    let seen = [&merged, &squashed, &rebased, &half].map(|run| run.status()["merged"].clone());
    assert_eq!(seen, [true, true, true, false]);
    scenario
        .crew(["status"])
        .success()
        .says("crew cleanup --merged");

    let removed = scenario.crew(["cleanup", "--merged"]).success();
    removed.says("fixture:T-2 is still open at its source");
    assert_eq!(
        Vec::from_iter(scenario.runs().into_iter().map(|it| it.task_id)),
        ["fixture:T-4"]
    );
    assert!(scenario.source().events("T-2", "landed").is_empty());
}

#[test]
fn the_watcher_learns_of_a_merge_and_frees_its_place_in_the_review_count() {
    let scenario = scenario();
    let web = scenario.repo("web");
    scenario.configure(json!({"orchestrator": {"maximumAwaitingReview": 1}}));
    scenario.poll_every(200);
    let first = deliver(&scenario, "T-1", &["web"], "a.txt");
    scenario.source().add(task("T-2", &["web"]));
    let _watcher = scenario.watch();
    scenario.run("T-2").wait_for_verdict("ineligible");

    web.advance_remote("a.txt", "T-1\n");

    scenario.run("T-2").wait_for_state("running");
    assert!(first.events().contains(&"merged".into()));
    assert!(scenario.source().events("T-1", "landed").is_empty());
    scenario.crew(["land", "--all"]).success().says("already");
    assert_eq!(scenario.source().events("T-1", "landed").len(), 1);
}

#[test]
fn work_that_was_added_after_the_merge_is_not_merged() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");
    scenario.crew(["land", "T-1"]).success();
    run.agent().commit("web", "later.txt", "Later");

    assert_eq!(run.status()["merged"], false);
    scenario
        .crew(["cleanup", "--merged"])
        .success()
        .says("Nothing to clean up");
    assert!(web.tip(&run.branch()).is_some());
}

#[test]
fn on_a_terminal_cleanup_asks_before_it_takes_unmerged_work() {
    let scenario = scenario();
    scenario.repo("web");
    let landed = deliver(&scenario, "T-1", &["web"], "a.txt");
    let unmerged = deliver(&scenario, "T-2", &["web"], "b.txt");
    scenario.crew(["land", "T-1"]).success();
    let tmux = scenario.tmux();
    let answer = |window: &str, key: &str| {
        let command = format!(
            "{} cleanup --all; echo Ended; sleep 600",
            quote(text(crew_binary()))
        );
        tmux.open(window, &command);
        tmux.wait_for_screen(window, "[y/N]");
        let screen = tmux.screen(window);
        assert!(
            screen.contains("fixture:T-2") && !screen.contains("fixture:T-1"),
            "{screen}"
        );
        tmux.run(["send-keys", "-t", window, key]).success();
        tmux.wait_for_screen(window, "Ended");
    };

    answer("declines", "n");
    assert_eq!([landed.state(), unmerged.state()], ["absent", "complete"]);
    answer("agrees", "y");
    unmerged.assert_absent();
}
