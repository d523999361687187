//! What `crew land` refuses, and what it says.

use super::*;

/// A verify command for `web` that lasts until the test lets it end. The sandbox must be off.
struct HeldVerification(std::path::PathBuf);

impl HeldVerification {
    fn install(scenario: &Scenario) -> Self {
        let root = text(scenario.root());
        let wait = format!("touch {root}/began; until [ -f {root}/go-on ]; do sleep 0.05; done");
        configure_repo(scenario, "web", json!({"verifyCommands": [wait]}));
        Self(root.into())
    }

    fn wait_until_begun(&self) {
        wait_until("the verification", || self.0.join("began").exists());
    }

    fn go_on(&self) {
        write(self.0.join("go-on"), "");
    }
}

#[test]
fn a_delivery_that_is_being_removed_says_so() {
    let scenario = scenario();
    scenario.repo("web");
    let trap = scenario.trap("kill:archive_saved");
    deliver(&scenario, "T-1", &["web"], "a.txt");
    trap.arm();
    scenario.crew(["cleanup", "T-1"]);
    assert!(trap.has_fired());

    let refused = scenario.crew(["land", "T-1"]).exits(1);

    refused.says("it is being removed");
}

fn protect(repo: &Repo) -> std::path::PathBuf {
    let hook = repo.remote.join("hooks/pre-receive");
    write_executable(
        &hook,
        "#!/bin/sh\necho 'changes need a pull request' >&2\nexit 1\n",
    );
    hook
}

#[test]
fn a_protected_branch_is_named_and_a_partial_landing_can_be_repeated() {
    let scenario = scenario();
    let (api, web) = (scenario.repo("api"), scenario.repo("web"));
    let run = deliver(&scenario, "T-1", &["api", "web"], "a.txt");
    let hook = protect(&web);

    let refused = scenario.crew(["land", "T-1"]).exits(1);

    refused
        .says("only in api")
        .says("changes need a pull request")
        .says("protected");
    assert_eq!(landed_files(&scenario, &api), ["a.txt"]);
    assert_eq!(run.status()["merged"], false);
    assert!(scenario.source().events("T-1", "landed").is_empty());

    std::fs::remove_file(hook).unwrap();
    scenario.crew(["land", "T-1"]).success();
    assert_eq!(subjects(&scenario, &api), ["T-1"]);
    assert_eq!(subjects(&scenario, &web), ["T-1"]);
    assert_eq!(scenario.source().events("T-1", "landed").len(), 1);
    assert!(needs(&run).is_empty());
}

#[test]
fn a_task_that_fails_in_one_repo_is_pushed_to_none() {
    let scenario = scenario();
    let (api, web) = (scenario.repo("api"), scenario.repo("web"));
    configure_repo(&scenario, "web", json!({"verifyCommands": [NOT_BOTH]}));
    deliver(&scenario, "T-1", &["api", "web"], "one.txt");
    web.advance_remote("two.txt", "two");

    scenario.crew(["land", "T-1"]).exits(1).says("42 clashes");

    assert!(landed_files(&scenario, &api).is_empty());
}

#[test]
fn a_default_branch_that_fails_by_itself_is_blamed_on_no_task() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"verifyCommands": [NOT_BOTH]}));
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");
    web.advance_remote("one.txt", "one");
    web.advance_remote("two.txt", "two");

    scenario
        .crew(["land", "T-1", "--fix"])
        .exits(1)
        .says("main fails by itself");

    assert_eq!(run.state(), "complete");
}

#[test]
fn a_task_that_is_cancelled_during_verification_stays_out() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", &["web"], "a.txt");
    deliver(&scenario, "T-2", &["web"], "b.txt");
    let verification = HeldVerification::install(&scenario);

    let landing = scenario.spawn(scenario.crew_command(["land", "--all"]));
    verification.wait_until_begun();
    scenario.source().change("T-1", json!({"terminal": true}));
    verification.go_on();

    landing.finish().exits(1).says("fixture:T-1").says("closed");
    assert_eq!(landed_files(&scenario, &web), ["b.txt"]);
}

#[test]
fn only_a_current_delivery_that_its_source_confirms_is_landed() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let stale = deliver(&scenario, "T-1", &["web"], "a.txt");
    stale.agent().commit("web", "later.txt", "Later");
    let edited = deliver(&scenario, "T-2", &["web"], "b.txt");
    web.git(["switch", "-q", &edited.branch()]);
    web.commit("mine.txt", "mine", "Mend it by hand");
    web.git(["switch", "-q", "main"]);
    scenario.start_task("T-3", &["web"]);
    deliver(&scenario, "T-4", &["web"], "d.txt");
    scenario
        .start_task("T-5", &["web"])
        .agent()
        .crew(["done"])
        .success();
    scenario.source().misbehave(Call::Get, Fault::Fail("down"));

    let land = |task| scenario.crew(["land", task]).exits(1);
    land("T-1")
        .says("changed after the delivery")
        .says("crew done --task");
    land("T-2").says("has commits that were not delivered");
    land("T-3").says("running");
    land("T-4").says("down");
    land("T-9").says("no run");
    scenario.crew(["land", "T-5"]).success().says("no commits");

    assert!(landed_files(&scenario, &web).is_empty());
}

#[test]
fn a_remote_that_cannot_be_reached_is_not_taken_for_no_remote() {
    let scenario = scenario();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", &["web"], "a.txt");
    let before = web.tip("main");
    std::fs::remove_dir_all(&web.remote).unwrap();

    scenario
        .crew(["land", "T-1"])
        .exits(1)
        .says("cannot fetch main");

    assert_eq!(web.tip("main"), before);
}

#[test]
fn ending_the_command_stops_a_landing_that_has_not_begun_to_push() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");
    let verification = HeldVerification::install(&scenario);
    let _watcher = scenario.watch();
    let landing = scenario.spawn(scenario.crew_command(["land", "--all"]));
    verification.wait_until_begun();

    landing.kill();

    let stopped = scenario.wait_for_log("task_not_landed");
    assert!(
        stopped["msg"].as_str().unwrap().contains("interrupted"),
        "{stopped}"
    );
    assert!(landed_files(&scenario, &web).is_empty());
    assert!(needs(&run).is_empty());
}

#[test]
fn a_landing_that_waits_for_its_turn_takes_no_later_delivery() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", &["web"], "a.txt");
    let second = deliver(&scenario, "T-2", &["web"], "b.txt");
    let verification = HeldVerification::install(&scenario);
    let first = scenario.spawn(scenario.crew_command(["land", "T-1"]));
    verification.wait_until_begun();
    let waiting = scenario.spawn(scenario.crew_command(["land", "T-2"]));
    wait_until("both orders", || {
        scenario.logged("landing_ordered").len() == 2
    });

    second.agent().commit("web", "unseen.txt", "Unseen");
    scenario
        .crew(["done", "--task", "T-2", "--waive", "no time"])
        .success();
    verification.go_on();

    first.finish().success();
    waiting.finish().exits(1).says("redelivered");
    assert_eq!(landed_files(&scenario, &web), ["a.txt"]);
}

#[test]
fn a_task_cannot_choose_the_hook_that_runs_before_a_verification() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"verifyCommands": [NOT_BOTH]}));
    deliver(&scenario, "T-1", &["web"], "one.txt");
    let run = scenario.start_task("T-2", &["web"]);
    let hook = r#"{"hooks": {"prepareWorktree": "rm -f one.txt"}}"#;
    write(run.worktree("web").join(".groundcrew/config.json"), hook);
    run.agent()
        .step("cd web; touch two.txt; git add .; git commit -qm Two; crew done")
        .success();

    scenario.crew(["land", "--all"]).exits(1).says("42 clashes");

    assert_eq!(landed_files(&scenario, &web), ["one.txt"]);
    run.agent().commit("web", "one.txt", "Both");
    run.agent()
        .step("touch web/dirty; crew done --allow-dirty")
        .exits(1)
        .says("42 clashes");
}

#[test]
fn a_submodule_commit_that_nobody_else_can_get_does_not_land() {
    let scenario = scenario();
    let web = crate::git::repo_with_submodule(&scenario);
    let run = scenario.start_task("T-1", &["web"]);
    run.agent()
        .commit("web/vendor/library", "new.txt", "Only here");
    run.agent()
        .step("cd web; git commit -qam Move; crew done")
        .success();
    let before = web.tip("origin/main");

    scenario
        .crew(["land", "T-1"])
        .exits(1)
        .says("vendor/library");
    assert_eq!(web.tip("origin/main"), before);

    let library = run.worktree("web").join("vendor/library");
    let theirs = web.path.join("vendor/library");
    scenario.git(&theirs, ["pull", "-q", &text(library), "HEAD"]);
    scenario.git(&theirs, ["push", "-q", "origin", "HEAD:main"]);
    scenario.crew(["land", "T-1"]).success();
}
