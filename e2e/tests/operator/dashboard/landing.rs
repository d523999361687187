//! Landing from the dashboard, and having an agent resolve a conflict.

use crew_e2e::*;

use crate::operator::viewer::Viewer;

fn deliver<'a>(scenario: &'a Scenario, id: &str, file: &str) -> Run<'a> {
    let run = scenario.start_task(id, &["web"]);
    run.agent().commit("web", file, id);
    run.agent().crew(["done"]).success();
    run
}

fn verify_with(scenario: &Scenario, command: &str) {
    let repositories = json!({"web": {"verifyCommands": [command]}});
    scenario.configure(json!({"workspace": {"repositories": repositories}}));
}

fn remote_files(scenario: &Scenario, repo: &Repo) -> String {
    scenario.git(&repo.remote, ["ls-tree", "--name-only", "main"])
}

/// The first git command in backquotes on the agent's screen.
fn command_sent_to(run: &Run) -> String {
    let command = regex_lite::Regex::new("`(git [^`]+)`").unwrap();
    wait_for("the message to reach the agent", || {
        let screen = run.screen().replace('\n', "");
        Some(command.captures(&screen)?[1].to_owned())
    })
}

#[test]
fn a_slow_landing_leaves_the_keys_working_and_outlives_the_dashboard() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", "one.txt");
    let second = deliver(&scenario, "T-2", "two.txt");
    let (held, began) = (scenario.root().join("held"), scenario.root().join("began"));
    let [held_path, began_path] = [&held, &began].map(|path| quote(text(path)));
    let wait = format!("touch {began_path}; while [ -f {held_path} ]; do sleep 0.1; done");
    verify_with(&scenario, &wait);
    write(&held, "");
    let viewer = Viewer::open(&scenario, "status --watch T-1");
    viewer.wait_for(&["▸ fixture:T-1", "M land"]);

    viewer.press(&["M"]);
    viewer.wait_for(&["Land fixture:T-1?", "pushes"]);
    viewer.press(&["y"]);
    viewer.wait_for(&["fixture:T-1  landing", "Landing fixture:T-1 for"]);
    viewer.press(&["M"]);
    viewer.wait_for(&["is landing already"]);
    viewer.press(&["k"]);
    viewer.wait_for(&["▸ fixture:T-2"]);
    assert_eq!(remote_files(&scenario, &web), "README.md");
    std::fs::remove_file(&held).unwrap();
    viewer.wait_for(&["Landed fixture:T-1 on main of web", "fixture:T-1  merged"]);
    assert_eq!(remote_files(&scenario, &web), "README.md\none.txt");

    write(&held, "");
    std::fs::remove_file(&began).unwrap();
    viewer.press(&["M", "y"]);
    wait_until("the second verification", || began.exists());
    viewer.press(&["q"]);
    viewer.wait_for(&["exit 0, restored"]);
    std::fs::remove_file(&held).unwrap();
    wait_until("the second landing", || second.status()["merged"] == true);
}

#[test]
fn a_failed_landing_is_read_line_by_line_and_sent_to_the_agent() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let run = deliver(&scenario, "T-1", "one.txt");
    verify_with(&scenario, "! test -f one.txt || ! seq -f 'clash %g' 9");
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["M land"]);

    viewer.press(&["M", "y"]);
    viewer.wait_for(&["fixture:T-1 did not land", "not-landed", "F fix"]);
    viewer.press(&["o"]);
    viewer.wait_for(&["─ Landings", "clash 1\n", "clash 9\n"]);
    viewer.press(&["o", "F"]);
    viewer.wait_for(&["Land fixture:T-1 again?"]);
    viewer.press(&["y"]);

    viewer.wait_for(&["Running (1)", "asked to mend it"]);
    wait_until("the output to reach the agent", || {
        run.screen().contains("clash 9")
    });
    assert_eq!(remote_files(&scenario, &web), "README.md");
}

#[test]
fn a_sandboxed_agent_resolves_a_conflict_between_tasks_once_the_other_has_landed() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", "same.txt");
    let second = scenario.start_task("T-2", &["web"]);
    second.agent().commit("web", "same.txt", "T-2");
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["▸ fixture:T-2", "conflicts with fixture:T-1"]);
    viewer.press(&["f"]);
    viewer.wait_for(&["Land one of them first"]);

    viewer.press(&["j", "M", "y", "k"]);
    viewer.wait_for(&["conflicts with main", "f resolve"]);
    viewer.press(&["f"]);
    let tip = scenario.git(&web.remote, ["rev-parse", "main"]);
    viewer.wait_for(&["Message to fixture:T-2", "\"same.txt\"", &tip[..12], "y/n"]);
    assert!(!second.events().contains(&"message_sent".to_owned()));
    viewer.press(&["y"]);

    let command = command_sent_to(&second);
    let resolve = format!("cd web; {command} -X theirs");
    second.agent().step(&resolve).success();
    second.agent().crew(["done"]).success();
    viewer.wait_for(&["▸ fixture:T-2  delivered", "M land"]);
    viewer.press(&["M", "y"]);
    viewer.wait_for(&["fixture:T-2  merged"]);
    assert_eq!(scenario.git(&web.remote, ["show", "main:same.txt"]), "T-2");
}

#[test]
fn a_stacked_run_shows_its_blocker_and_rebases_only_its_own_commits() {
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"orchestrator": {"stackDependents": true}}));
    let web = scenario.repo("web");
    let blocker = deliver(&scenario, "T-1", "one.txt");
    let blockers_tip = web.tip(&blocker.branch()).unwrap();
    let blocked = json!({"blocked": true, "blockedBy": ["T-1"]});
    scenario.source().add(task_with("T-2", &["web"], blocked));
    scenario.crew(["start"]).success();
    let dependent = scenario.run("T-2");
    dependent.agent().commit("web", "same.txt", "T-2");
    dependent.agent().crew(["done"]).success();
    let viewer = Viewer::open(&scenario, "status --watch T-2");
    viewer.wait_for(&["▸ fixture:T-2", "builds on fixture:T-1"]);

    web.publish("same.txt", "Upstream");
    viewer.wait_for(&["conflicts with main"]);
    viewer.press(&["f"]);
    viewer.wait_for(&["Land fixture:T-1 first"]);
    scenario.crew(["land", "T-1"]).success();
    viewer.wait_for(&["fixture:T-1  merged", "f resolve"]);
    viewer.press(&["f"]);

    let tip = scenario.git(&web.remote, ["rev-parse", "main"]);
    viewer.wait_for(&["--onto", &tip[..12], &blockers_tip[..12]]);
}

#[test]
fn a_branch_of_the_users_takes_the_default_branch_by_a_merge() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    web.git(["branch", "feature", "main"]);
    let on_branch = task_with("T-1", &["web"], json!({"branch": "feature"}));
    scenario.source().add(on_branch);
    scenario.crew(["start"]).success();
    let run = scenario.run("T-1");
    run.agent().commit("web", "same.txt", "T-1");
    web.publish("same.txt", "Upstream");
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["f resolve"]);

    viewer.press(&["f", "y"]);

    let tip = scenario.git(&web.remote, ["rev-parse", "main"]);
    assert_eq!(command_sent_to(&run), format!("git merge {tip:.12}"));
}
