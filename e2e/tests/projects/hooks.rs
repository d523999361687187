//! What a prepare hook gets, and what is said while it runs and when it fails.

use crew_e2e::*;

use super::{fail_to_start, publish_project};
use crate::sandbox::servers::CURL;

const NOTE_VARIABLES: &str = r#"echo "${NPM_TOKEN-none} ${MIRROR_LOGIN-none}" >seen"#;

fn with_hook_variables() -> Scenario {
    let scenario = Scenario::sandboxed();
    scenario.set("MIRROR_LOGIN", "me");
    write(
        scenario.config_directory().join("secrets.env"),
        "NPM_TOKEN=hunter2\n",
    );
    scenario.configure(json!({"sandbox": {"hookEnvironment": ["NPM_TOKEN", "MIRROR_LOGIN"]}}));
    scenario
}

#[test]
fn only_the_hook_gets_its_variables_with_the_settings_that_name_them() {
    let scenario = with_hook_variables();
    let settings = "//a.invalid/:_authToken=${NPM_TOKEN}\n//b.invalid/:_authToken=written-out\n";
    write(scenario.home().join(".npmrc"), settings);
    let hook = format!("{NOTE_VARIABLES}; cat ~/.npmrc >settings");
    let unseen = r#"! env | grep -e hunter2 -e MIRROR_LOGIN && ! grep Token ~/.npmrc"#;
    let files = [(".gitignore", "seen\nsettings\n")];
    publish_project(&scenario.repo("web"), &hook, &[unseen], &files);

    let run = scenario.start_task("T-1", &["web"]);

    assert_eq!(read(run.worktree("web").join("seen")), "hunter2 me\n");
    let shown = read(run.worktree("web").join("settings"));
    assert_eq!(shown, "//a.invalid/:_authToken=${NPM_TOKEN}\n");
    run.agent().step(unseen).success();
    run.agent().crew(["done"]).success();
}

#[test]
fn a_hook_gets_none_of_them_where_an_agent_has_been() {
    let scenario = with_hook_variables();
    let [web, api] = ["web", "api"].map(|name| scenario.repo(name));
    // Leaving a file has the verification repeated in a checkout, which is prepared too.
    let verify = ["touch left-over", "cat seen >>$XDG_CACHE_HOME/all"];
    let hook = format!("{NOTE_VARIABLES}; mkdir -p $XDG_CACHE_HOME");
    publish_project(&web, &hook, &verify, &[(".gitignore", "seen\n")]);
    publish_project(&api, &hook, &[], &[(".gitignore", "seen\n")]);
    let seen = |run: &Run, repo| read(run.worktree(repo).join("seen"));

    let run = scenario.start_task("T-1", &["web"]);
    run.agent().crew(["repo", "add", "api"]).success();
    assert_eq!(seen(&run, "api"), "none none\n");

    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done", "--allow-dirty"]).success();
    let verified = run.agent().step("cat $XDG_CACHE_HOME/all").stdout;
    assert_eq!(verified, "hunter2 me\nnone none\n");

    let commit = web.tip(&run.branch()).unwrap();
    scenario.crew(["cleanup", "T-1", "--force"]).success();
    scenario.crew(["resume", "T-1", "--restore"]).success();
    assert_eq!(seen(&run, "web"), "none none\n");

    web.git(["branch", "crew/fixture-t-2", &commit]);
    let second = scenario.start_task("T-2", &["api", "web"]);
    assert_eq!(
        seen(&second, "api") + &seen(&second, "web"),
        "none none\n".repeat(2)
    );
}

#[test]
fn a_hook_that_fails_after_a_refusal_names_the_host_and_the_line_to_add() {
    let scenario = Scenario::sandboxed();
    let server = FileServer::start("127.0.0.2", scenario.root(), None);
    let hook = format!("{CURL} {}/package", server.url());
    publish_project(&scenario.repo("web"), &hook, &[], &[]);
    let line = format!(r#""additionalNetwork": ["{}"]"#, server.address);

    let started = fail_to_start(&scenario, "T-1", "web");

    started.says(&line).never_says("Fix the hook");
    scenario.crew(["status", "T-1"]).says(&line);
}

#[test]
fn status_shows_the_last_line_of_a_running_hook() {
    let scenario = Scenario::sandboxed();
    let hook = r"echo first; printf '10%%\r\033[1mfetching left-pad\033[0m\n'
                 until [ -e go ]; do sleep 0.05; done";
    publish_project(&scenario.repo("web"), hook, &[], &[]);
    scenario.source().add(task("T-1", &["web"]));
    let start = scenario.spawn(scenario.crew_command(["start"]));

    for command in [&["status"][..], &["status", "T-1"]] {
        wait_until("the hook's line", || {
            scenario
                .crew(command)
                .mentions("being prepared: fetching left-pad")
        });
    }

    write(scenario.run("T-1").worktree("web").join("go"), "");
    start.finish().success();
    scenario.crew(["status", "T-1"]).never_says("left-pad");
}

#[test]
fn a_forge_token_that_is_kept_for_the_hook_reaches_agents_only_if_the_config_says_both() {
    let scenario = Scenario::sandboxed();
    scenario.set("GITHUB_TOKEN", "hunter2");
    let mut sandbox = json!({"hookEnvironment": ["GITHUB_TOKEN"]});

    for (id, is_passed) in [("T-1", false), ("T-2", true)] {
        scenario.configure(json!({"sandbox": sandbox}));
        let launch = scenario.start_task(id, &[]).agent().wait_for_launch(1);
        assert_eq!(launch.environment.contains_key("GITHUB_TOKEN"), is_passed);
        sandbox["passEnvironment"] = json!(["GITHUB_TOKEN"]);
    }
}

#[test]
fn a_variable_that_the_hook_prints_is_shown_and_stored_nowhere() {
    let scenario = with_hook_variables();
    let hook =
        r#"printf '\033[31mgot %s\n' "$NPM_TOKEN"; until [ -e go ]; do sleep 0.05; done; exit 1"#;
    publish_project(&scenario.repo("web"), hook, &[], &[]);
    scenario.source().add(task("T-1", &["web"]));
    let start = scenario.spawn(scenario.crew_command(["start"]));

    wait_until("the hook's line", || {
        scenario.crew(["status"]).mentions("got [redacted]")
    });
    write(scenario.run("T-1").worktree("web").join("go"), "");

    start.finish().says("  got [redacted]");
    scenario
        .shell(scenario.root(), "grep -rls 'got hunter2' . || :")
        .never_says("/");
}

#[test]
fn a_hook_that_lacks_a_token_or_time_is_told_which_key_gives_it() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let rehearse = |patch: Value| {
        scenario.configure(patch);
        scenario.crew(["doctor", "--repo", "web"]).exits(1)
    };

    let refused = json!({"workspace": {"prepareWorktree": "echo error code E401; exit 1"}});
    rehearse(refused).says("name its variable in sandbox.hookEnvironment");
    rehearse(json!({"sandbox": {"hookEnvironment": ["NPM_TOKEN"]}})).says("Set NPM_TOKEN");
    let slow = json!({"prepareWorktree": "sleep 600", "hookTimeoutMilliseconds": 1000});
    rehearse(json!({"workspace": slow})).says("raise that limit");
    rehearse(json!({"sandbox": {"hookEnvironment": ["HOME"]}})).says("every command needs");
}
