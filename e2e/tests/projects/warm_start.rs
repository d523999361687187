//! A repo's packages are downloaded once, and no task can change another's copy.

use crew_e2e::*;

use super::{fail_to_start, publish_project};
use crate::sandbox::servers::CURL;

/// A repo whose hook downloads a package unless its cache has it, and then does `afterwards`.
fn project<'a>(scenario: &'a Scenario, name: &str, afterwards: &str) -> (Repo<'a>, FileServer) {
    let directory = scenario.root().join(name);
    write(directory.join("package"), "x".repeat(700_000));
    let server = FileServer::start("127.0.0.1", &directory, None);
    let hook = format!(
        "set -e; cached=$XDG_CACHE_HOME/{name}; mkdir -p $XDG_CACHE_HOME
         [ -f $cached ] || {CURL} -o $cached {}/package
         head -c 5 $cached >installed; {afterwards}",
        server.url()
    );
    let repo = scenario.repo(name);
    let lockfile = format!("  resolved \"{}/package\"\n", server.url());
    publish_project(&repo, &hook, &[], &[("yarn.lock", &lockfile)]);
    (repo, server)
}

#[test]
fn tasks_that_start_together_download_once_and_a_new_commit_starts_warm() {
    let scenario = Scenario::sandboxed();
    let (web, server) = project(&scenario, "web", "");
    scenario.slots(5);
    let ids = ["T-1", "T-2", "T-3", "T-4"];
    scenario.source().offer(ids.map(|id| task(id, &["web"])));

    scenario.crew(["start"]).success();
    web.publish("news.txt", "news");
    scenario.start_task("T-5", &["web"]);

    for run in scenario.runs() {
        assert_eq!(read(run.worktree("web").join("installed")), "xxxxx");
    }
    assert_eq!(server.sent(), ["/package"]);
    scenario
        .crew(["doctor"])
        .matches(r"warm caches .*0\.7 MB of 10000 MB.*web");
}

#[test]
fn what_an_agent_does_to_its_cache_reaches_no_other_task() {
    let scenario = Scenario::sandboxed();
    let (_web, _server) = project(&scenario, "web", "");
    let (api, api_server) = project(&scenario, "api", "");
    let first = scenario.start_task("T-1", &["web"]);

    let poison = "echo poison | tee $XDG_CACHE_HOME/web >$XDG_CACHE_HOME/api";
    first.agent().step(poison).success();
    first.agent().crew(["repo", "add", "api"]).success();
    let second = scenario.start_task("T-2", &["web", "api"]);

    for repo in ["web", "api"] {
        assert_eq!(read(second.worktree(repo).join("installed")), "xxxxx");
    }
    api.publish("news.txt", "news");
    let third = scenario.start_task("T-3", &[]);
    third.agent().crew(["repo", "add", "api"]).success();
    assert_eq!(api_server.sent(), ["/package"]);
}

#[test]
fn a_link_that_an_agent_left_in_its_cache_is_not_followed_by_the_copy() {
    let scenario = Scenario::sandboxed();
    let (_web, _server) = project(&scenario, "web", "");
    scenario.start_task("T-1", &["web"]);
    let outside = scenario.home().join("outside");
    std::fs::create_dir(&outside).unwrap();
    let agent = scenario.start_task("T-2", &[]).agent();

    agent
        .step("rm -rf $XDG_CACHE_HOME; ln -s ~/outside $XDG_CACHE_HOME")
        .success();
    agent.crew(["repo", "add", "web"]);

    assert_eq!(outside.read_dir().unwrap().count(), 0);
}

#[test]
fn a_hook_that_fails_leaves_nothing_for_the_next_task() {
    let scenario = Scenario::sandboxed();
    let fails_once =
        r#"[ "$GROUNDCREW_TASK_ID" != fixture:T-1 ] || { echo half >$cached; exit 1; }"#;
    let (_web, _server) = project(&scenario, "web", fails_once);

    fail_to_start(&scenario, "T-1", "web");
    let second = scenario.start_task("T-2", &["web"]);

    assert_eq!(read(second.worktree("web").join("installed")), "xxxxx");
}

#[test]
fn a_task_that_waits_for_the_first_says_so_and_can_be_cleaned_up() {
    let scenario = Scenario::sandboxed();
    let (_web, _server) = project(&scenario, "web", "sleep 600");
    scenario.source().add(task("T-1", &["web"]));
    let _watcher = scenario.spawn(scenario.crew_command(["start", "--watch"]));
    let installed = scenario.run("T-1").worktree("web").join("installed");
    wait_until("the first hook", || installed.exists());

    scenario.source().add(task("T-2", &["web"]));
    let _start = scenario.spawn(scenario.crew_command(["start", "T-2"]));

    wait_until("the second task to wait", || {
        (scenario.crew(["status", "T-2"])).mentions("waiting for another task's hook")
    });
    scenario.crew(["cleanup", "T-2"]).success();
    scenario.run("T-2").assert_absent();
}

#[test]
fn the_caches_stay_within_their_bound_and_the_least_recently_used_goes_first() {
    let scenario = Scenario::sandboxed();
    scenario.slots(9);
    scenario.configure(json!({"sandbox": {"warmCacheMegabytes": 2}}));
    let projects = ["web", "api", "cli"].map(|name| project(&scenario, name, ""));

    for (number, repo) in ["web", "api", "web", "cli", "web", "api"]
        .iter()
        .enumerate()
    {
        scenario.start_task(&format!("T-{number}"), &[repo]);
    }

    assert_eq!(projects.map(|(_, server)| server.sent().len()), [1, 2, 1]);
    scenario.crew(["doctor"]).says("1.4 MB of 2 MB");
}

#[test]
fn a_cache_that_outgrows_the_bound_begins_again_without_its_old_packages() {
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"sandbox": {"warmCacheMegabytes": 1}}));
    let fetch_version = "v=$XDG_CACHE_HOME/$(cat go.mod); mkdir -p $XDG_CACHE_HOME
        if [ -f $v ]; then touch was-warm; else head -c 600000 /dev/zero >$v; fi";
    let web = scenario.repo("web");
    publish_project(&web, fetch_version, &[], &[("go.mod", "1")]);
    scenario.start_task("T-1", &["web"]);

    web.publish("go.mod", "2");
    let runs = ["T-2", "T-3", "T-4"].map(|id| scenario.start_task(id, &["web"]));

    assert!(runs[2].worktree("web").join("was-warm").exists());
    scenario.crew(["doctor"]).says("0.6 MB of 1 MB");
}

#[test]
fn each_repo_of_a_task_keeps_only_its_own_packages() {
    let scenario = Scenario::sandboxed();
    let _projects = ["web", "api"].map(|name| project(&scenario, name, ""));

    let both = scenario.start_task("T-1", &["web", "api"]);
    let one = scenario.start_task("T-2", &["api"]);

    let cached = |run: &Run| run.agent().step("ls $XDG_CACHE_HOME").stdout;
    assert_eq!([cached(&both), cached(&one)], ["api\nweb\n", "api\n"]);
}
