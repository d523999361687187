//! The sandbox stays out of the way.

use crew_e2e::*;

use super::servers::serve_remote;
use super::word;

#[test]
fn sandbox_05_a_commit_reaches_the_task_branch_by_itself() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);

    let commit = run.agent().commit("web", "fix.txt", "Fix it");

    web.wait_for_tip(&run.branch(), &commit);
}

fn a_whole_task(with_watcher: bool) {
    let scenario = Scenario::sandboxed();
    let (web, api) = (scenario.repo("web"), scenario.repo("team/api"));
    serve_remote(&scenario, &web);
    serve_remote(&scenario, &api);
    let _watcher = with_watcher.then(|| scenario.watch());
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    let upstream = web.advance_remote("other.txt", "other");

    agent.commit("web", "fix.txt", "Fix it");
    let git = "cd web; git commit -q --amend -m Amended; git fetch -q; git rebase -q origin/main; git push -q -u origin HEAD";
    assert_eq!(agent.step(git).success().text(), "");
    agent.crew(["progress", "halfway"]).success();
    agent
        .crew(["artifact", "add", "https://forge.example/pull/1"])
        .success();
    agent.crew(["repo", "add", "team/api"]).success();
    let added = agent.commit("team/api", "fix.txt", "Fix it too");
    agent.step("git -C team/api push -q origin HEAD").success();
    agent.crew(["done"]).success();

    run.wait_for_state("complete");
    let branch = run.branch();
    assert_eq!(web.tip(&format!("{branch}^")), Some(upstream));
    assert_eq!(
        scenario.git(&web.remote, ["log", "-1", "--format=%s", &branch]),
        "Amended"
    );
    assert_eq!(
        web.tip(&branch),
        Some(scenario.git(&web.remote, ["rev-parse", &branch]))
    );
    assert_eq!(api.tip(&branch).as_ref(), Some(&added));
    assert_eq!(scenario.git(&api.remote, ["rev-parse", &branch]), added);
    assert_eq!(
        scenario.source().wait_for_event("T-1", "progress")["note"],
        "halfway"
    );
    let completed = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(
        completed["artifacts"][0]["locator"],
        "https://forge.example/pull/1"
    );
}

#[test]
fn git_and_the_in_session_commands_work_with_a_watcher() {
    a_whole_task(true);
}

#[test]
fn git_and_the_in_session_commands_work_without_a_watcher() {
    a_whole_task(false);
}

#[test]
fn the_host_can_pack_refs_under_a_working_agent() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let first = run.agent().commit("web", "one.txt", "One");

    web.wait_for_tip(&run.branch(), &first);
    web.git(["gc", "--quiet"]);
    let second = run.agent().commit("web", "two.txt", "Two");

    web.wait_for_tip(&run.branch(), &second);
    assert_eq!(web.tip(&format!("{}^", run.branch())), Some(first));
}

#[test]
fn a_resumed_agent_finds_its_stash_its_caches_and_its_added_repo() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let api = scenario.repo("api");
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    agent.crew(["repo", "add", "api"]).success();
    agent.step(r#"cd web; echo later >README.md; git stash -q; mkdir -p "$XDG_CACHE_HOME"; echo warm >"$XDG_CACHE_HOME/file""#).success();

    scenario.crew(["pause", "T-1"]).success();
    scenario.crew(["resume", "T-1"]).success();
    agent.wait_for_launch(2);

    agent
        .step(r#"cd web; git stash pop -q; cat README.md "$XDG_CACHE_HOME/file""#)
        .success()
        .says("later\nwarm");
    let commit = agent.commit("api", "fix.txt", "Fix it");
    api.wait_for_tip(&run.branch(), &commit);
    assert!(!scenario.home().join(".cache/file").exists());
}

#[test]
fn reftable_clones_work() {
    let scenario = Scenario::sandboxed();
    // Git before 2.45 has no reftable, ignores this, and makes an ordinary clone.
    scenario.set("GIT_DEFAULT_REF_FORMAT", "reftable");
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);

    let commit = run.agent().commit("web", "fix.txt", "Fix it");

    web.wait_for_tip(&run.branch(), &commit);
}

#[test]
fn awkward_paths_work() {
    let scenario = Scenario::with_home(&format!("it's a #home {}", "long".repeat(25)));
    scenario.unset("GROUNDCREW_SANDBOX");
    scenario.repo("web");
    scenario.repo("api");
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().crew(["repo", "add", "api"]).success();
    run.agent().commit("api", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success();

    run.wait_for_state("complete");
}

#[test]
fn toolchains_under_home_and_configured_directories_are_usable() {
    let scenario = Scenario::sandboxed();
    let home = scenario.home();
    write_executable(
        home.join("tools/bin/greet"),
        "#!/bin/sh\ncat \"${0%/*}/../lib/greeting\"\n",
    );
    write(home.join("tools/lib/greeting"), "hello");
    write(home.join("reference/notes"), "notes");
    write(home.join("shared/.keep"), "");
    scenario.add_to_path(home.join("tools/bin"));
    scenario.configure(json!({"sandbox": {"readOnlyDirectories": ["~/reference"], "writableDirectories": ["~/shared"]}}));
    let agent = scenario.start_task("T-1", &[]).agent();

    agent
        .step("greet; cat ~/reference/notes; echo made >~/shared/file")
        .success()
        .says("hellonotes");

    assert_eq!(read(home.join("shared/file")), "made\n");
    super::refused(
        &agent,
        ["echo >~/reference/notes", "echo >~/tools/bin/greet"],
    );
}

#[test]
fn a_live_session_outlasts_an_upgrade() {
    let scenario = Scenario::sandboxed();
    let api = scenario.repo("api");
    let installed = scenario.root().join("installed/crew");
    let install = format!(
        "mkdir -p installed; cp {} installed/new; mv installed/new installed/crew",
        word(crew_binary())
    );
    scenario.shell(scenario.root(), &install).success();
    scenario.source().add(task("T-1", &[]));
    let mut start = scenario.command(&installed);
    start.arg("start");
    Output::of(start).success();
    let run = scenario.run("T-1");
    run.agent().wait_for_launch(1);
    scenario.wait_for_no_host();

    scenario.shell(scenario.root(), &install).success();

    run.agent().crew(["repo", "add", "api"]).success();
    let commit = run.agent().commit("api", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success();
    assert_eq!(api.tip(&run.branch()), Some(commit));
}

#[test]
fn git_settings_from_a_hook_reach_the_agent_and_not_the_clone() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    scenario
        .configure(json!({"workspace": {"prepareWorktree": "git config core.hooksPath .husky/_"}}));

    let run = scenario.start_task("T-1", &["web"]);

    run.agent()
        .step("git -C web config core.hooksPath")
        .success()
        .says(".husky/_");
    assert!(!read(web.path.join(".git/config")).contains("husky"));
}

#[test]
fn an_agent_starts_when_the_system_itself_is_granted_as_writable() {
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"sandbox": {"writableDirectories": ["/usr"]}}));

    let run = scenario.start_task("T-1", &[]);

    run.agent().crew(["done"]).success();
}
