//! `crew doctor --repo`

use crew_e2e::*;
use nix::sys::signal::Signal;

use super::publish_project;
use crate::sandbox::servers::CURL;

/// The clone's references, and every path in the workspaces' directory and among the sandboxes.
fn traces(scenario: &Scenario, repo: &Repo) -> String {
    let list = "find dev/.groundcrew/worktrees .local/state/groundcrew/sandboxes -mindepth 1 || :";
    let files = scenario.shell(scenario.home(), list).stdout;
    repo.git(["for-each-ref"]) + &repo.git(["worktree", "list"]) + &files
}

#[test]
fn it_goes_through_a_tasks_steps_confined_and_leaves_nothing() {
    for scenario in [Scenario::sandboxed(), Scenario::new()] {
        let web = scenario.repo("web");
        let confined = match scenario.is_sandboxed() {
            true => "! touch ~/escaped",
            false => "true",
        };
        let verify = ["test -f installed", confined];
        publish_project(&web, "touch installed", &verify, &[]);
        let before = traces(&scenario, &web);

        let report = scenario.crew(["doctor", "--repo", "web", "--json"]);

        let report = report.success().json();
        let checks = report["checks"].as_array().unwrap().iter();
        let checks = checks.filter(|check| check["name"] == "repo web");
        let passed = checks.filter(|check| check["level"] == "ok");
        let said = Vec::from_iter(passed.map(|check| check["detail"].as_str().unwrap()));
        for (line, words) in ["touch installed", "commit", verify[0], verify[1]]
            .iter()
            .enumerate()
        {
            assert!(said[line].contains(words), "{said:?}");
        }
        assert_eq!(traces(&scenario, &web), before);
        assert!(scenario.runs().is_empty());
    }
}

#[test]
fn each_step_that_would_fail_at_night_fails_with_its_cause() {
    let scenario = Scenario::sandboxed();
    let server = FileServer::start("127.0.0.2", scenario.root(), None);
    let fetch = format!("{CURL} {}/package", server.url());
    let line = format!(r#""additionalNetwork": ["{}"]"#, server.address);
    let [web, api] = ["web", "api"].map(|name| scenario.repo(name));
    publish_project(&web, &fetch, &[], &[]);
    publish_project(&api, "", &["echo 3 tests failed; exit 1", &fetch], &[]);
    let hook = "#!/bin/sh\necho no linter here; exit 1\n";
    write_executable(api.path.join(".git/hooks/pre-commit"), hook);
    let before = traces(&scenario, &web) + &traces(&scenario, &api);
    let rehearse = |repo| scenario.crew(["doctor", "--repo", repo]).exits(1);

    rehearse("web").says(&line).never_says("Fix the hook");
    let report = rehearse("api")
        .says("no linter here")
        .says("3 tests failed");
    report.says(&line).says("3 checks failed");
    rehearse("nope").says("nope is not cloned");

    assert_eq!(traces(&scenario, &web) + &traces(&scenario, &api), before);
}

#[test]
fn one_that_is_interrupted_cleans_up_and_one_that_is_killed_is_cleaned_up_by_the_next() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    publish_project(&web, r#"touch began; sleep "$PAUSE""#, &[], &[]);
    let before = traces(&scenario, &web);
    scenario.set("PAUSE", "600");

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut doctor = scenario.spawn(scenario.crew_command(["doctor", "--repo", "web"]));
        wait_until("the hook", || traces(&scenario, &web).contains("began"));
        let second = scenario.crew(["doctor", "--repo", "web"]);
        second.exits(1).says("another `crew doctor`");
        doctor.signal(signal);
        assert_ne!(doctor.finish().code, 0);
        assert_eq!(traces(&scenario, &web) == before, signal == Signal::SIGINT);
    }
    scenario.crew(["status"]).never_says("orphan");

    scenario.set("PAUSE", "0");
    scenario.crew(["doctor", "--repo", "web"]).success();
    assert_eq!(traces(&scenario, &web), before);
}

#[test]
fn it_tries_hooks_that_go_by_the_kind_of_file() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let verify = ["git diff --quiet HEAD && git diff --quiet origin/main"];
    publish_project(&web, "", &verify, &[("a.py", "")]);
    let hook = "#!/bin/sh\n! git diff --cached --name-only | grep py$ || no-such-linter\n";
    write_executable(web.path.join(".git/hooks/pre-commit"), hook);

    let report = scenario.crew(["doctor", "--repo", "web"]).exits(1);

    report
        .says("no-such-linter")
        .says("1 check failed")
        .never_says("dirty");
}

#[test]
fn it_warns_of_settings_and_hooks_that_are_not_in_effect() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let misspelt = json!({"hooks": {"prepareWorkTree": "false"}, "verifyCommand": ["false"]});
    web.publish(".groundcrew/config.json", &misspelt.to_string());
    write(web.path.join(".groundcrew/config.json"), "{}");
    write_executable(web.path.join(".husky/_/pre-commit"), "#!/bin/sh\nexit 1\n");
    web.git(["config", "core.hooksPath", ".husky/_"]);

    let report = scenario.crew(["doctor", "--repo", "web"]).success();

    let report = report.says("hooks.prepareWorkTree, verifyCommand");
    report.says("commit and push").says("has no .husky/_");
}
