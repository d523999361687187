//! The crash sweep of landing and restacking: nothing lands twice, and no delivery goes stale.

use super::chains::{offer_dependent, stacking, start_dependent};
use super::*;
use crate::sweep::{New, sweep};

crate::git::with_and_without_sandbox!(new: killed_while_landing, killed_while_restacking);

/// One task has two repos, and the other builds on it.
fn killed_while_landing(new: New) {
    sweep(new, |scenario, window| {
        let (web, api) = (stacking(scenario), scenario.repo("api"));
        scenario.source().manifest(json!({"events": ["landed"]}));
        let first = deliver(scenario, "A", &["api", "web"], "a.txt");
        let second = start_dependent(scenario, "B", &["A"]);
        second.agent().commit("web", "a.txt", "B");
        second.agent().crew(["done"]).success();
        configure_repo(scenario, "api", json!({"verifyCommands": ["true"]}));
        scenario.wait_for_no_host();

        window(&mut || {
            scenario.crew(["land", "--all"]);
            scenario.wait_for_no_host();
        });

        scenario.crew(["land", "--all"]).success();
        scenario.crew(["start"]).success();
        assert_eq!(subjects(scenario, &api), ["A"]);
        assert_eq!(subjects(scenario, &web), ["A", "B"]);
        for run in [first, second] {
            let mut told = scenario
                .source()
                .events(&run.task_id["fixture:".len()..], "landed");
            told.dedup();
            assert_eq!(told.len(), 1, "{told:?}");
        }
        let checkouts = scenario.worktree_directory().join(".landing");
        assert!(!checkouts.join("landing_api").exists());
    });
}

fn killed_while_restacking(new: New) {
    sweep(new, |scenario, window| {
        let web = stacking(scenario);
        let blocker = deliver(scenario, "A", &["web"], "a.txt");
        let dependent = start_dependent(scenario, "B", &["A"]);
        dependent.agent().commit("web", "b.txt", "B");
        dependent.agent().crew(["done"]).success();
        blocker.agent().commit("web", "more.txt", "More");
        blocker.agent().crew(["done"]).success();
        scenario.wait_for_no_host();

        window(&mut || {
            scenario.crew(["start"]);
            scenario.wait_for_no_host();
        });

        scenario.crew(["start"]).success();
        let history = web.git(["log", "--format=%s", &dependent.branch()]);
        assert_eq!(history, "B\nMore\nA\nBegin");
        assert!(needs(&dependent).is_empty());
        scenario.crew(["land", "--all"]).success();
        assert_eq!(landed_files(scenario, &web), ["a.txt", "b.txt", "more.txt"]);
    });
}

#[test]
fn a_start_on_two_blockers_that_is_killed_leaves_nothing_and_is_made_again() {
    let scenario = scenario();
    let web = stacking(&scenario);
    let trap = scenario.trap("kill:worktree_placed");
    deliver(&scenario, "A", &["web"], "a.txt");
    deliver(&scenario, "B", &["web"], "b.txt");
    offer_dependent(&scenario, "C", &["A", "B"]);
    scenario.wait_for_no_host();

    trap.arm();
    scenario.crew(["start"]).exits(1);
    let run = scenario.run("C");
    wait_until("the next start", || {
        scenario.crew(["start"]).success();
        run.state() == "running"
    });

    assert_eq!(run.status()["stackedOn"], json!(["fixture:A", "fixture:B"]));
    scenario.crew(["cleanup", "C"]).success();
    web.prune();
    scenario.crew(["resume", "C", "--restore"]).success();
    run.agent()
        .step("test -f web/a.txt -a -f web/b.txt")
        .success();
}
