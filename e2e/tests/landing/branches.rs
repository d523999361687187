//! A task that continues an existing branch.

use super::*;

fn offer(scenario: &Scenario, id: &str, branch: &str) {
    scenario
        .source()
        .add(task_with(id, &["web"], json!({"branch": branch})));
}

fn a_local_or_remote_branch_is_continued_and_never_deleted(scenario: &Scenario) {
    let web = scenario.repo("web");
    for branch in ["local", "remote", "behind"] {
        web.git(["switch", "-q", "-c", &format!("feature/{branch}"), "main"]);
        web.commit("begun.txt", branch, "Begin it");
        offer(scenario, branch, &format!("feature/{branch}"));
    }
    web.git(["switch", "-q", "main"]);
    web.git([
        "push",
        "-q",
        &text(&web.remote),
        "feature/remote",
        "feature/behind",
    ]);
    web.git(["branch", "-D", "feature/remote"]);
    web.git(["branch", "-f", "feature/behind", "main"]);

    scenario
        .crew(["start"])
        .success()
        .says("on branch feature/local");

    for branch in ["local", "remote", "behind"] {
        let run = scenario.run(branch);
        assert_eq!(read(run.worktree("web").join("begun.txt")), branch);
        let commit = run.agent().commit("web", "more.txt", "Go on");
        run.agent().crew(["done"]).success();
        scenario.crew(["cleanup", branch]).success();
        assert_eq!(web.tip(&format!("feature/{branch}")), Some(commit));
    }
}

crate::git::with_and_without_sandbox!(a_local_or_remote_branch_is_continued_and_never_deleted);

#[test]
fn the_default_branch_a_bad_name_and_a_branch_in_use_are_verdicts() {
    let scenario = scenario();
    let web = scenario.repo("web");
    web.git(["branch", "shared"]);
    for (id, branch) in [
        ("T-1", "main"),
        ("T-2", "--force"),
        ("T-3", "shared"),
        ("T-4", "shared"),
    ] {
        offer(&scenario, id, branch);
    }

    scenario.crew(["start"]).success();

    for (id, why) in [
        ("T-1", "default branch"),
        ("T-2", "not a valid"),
        ("T-4", "fixture:T-3"),
    ] {
        let verdict = scenario.run(id).verdict();
        assert!(
            verdict["detail"].as_str().unwrap().contains(why),
            "{verdict}"
        );
        assert!(scenario.source().history(id).is_empty());
    }
    scenario
        .crew(["start", "T-1", "--force"])
        .exits(1)
        .says("default branch");
}

#[test]
fn a_branch_that_exists_nowhere_fails_its_task_until_the_name_is_corrected() {
    let scenario = scenario();
    let web = scenario.repo("web");
    web.git(["branch", "feature/x"]);
    offer(&scenario, "T-1", "feature/y");

    scenario
        .crew(["start"])
        .exits(1)
        .says("no branch feature/y");
    assert_eq!(web.tip("feature/y"), None);

    offer(&scenario, "T-1", "feature/x");
    scenario
        .crew(["start", "T-1", "--force"])
        .success()
        .says("on branch feature/x");
}

#[test]
fn the_persons_own_branch_lands_only_when_it_is_named() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let automatic = json!({"verifyCommands": ["true"], "landing": {"automatic": true}});
    configure_repo(&scenario, "web", automatic);
    web.git(["switch", "-q", "-c", "develop"]);
    web.commit("mine.txt", "mine", "Not ready");
    web.git(["switch", "-q", "main"]);
    offer(&scenario, "T-1", "develop");
    scenario.crew(["start"]).success();
    let agent = scenario.run("T-1").agent();
    agent.commit("web", "more.txt", "More");
    agent.crew(["done"]).success();

    scenario.crew(["start"]).success();
    scenario
        .crew(["status"])
        .success()
        .never_says("crew land --all");
    scenario
        .crew(["land", "--all"])
        .success()
        .says("crew land fixture:T-1");
    assert!(landed_files(&scenario, &web).is_empty());

    scenario.crew(["land", "T-1"]).success();
    assert_eq!(landed_files(&scenario, &web), ["mine.txt", "more.txt"]);
}
