//! Dependents start on their blockers' commits, and follow them.

use super::*;

pub(super) fn stacking(scenario: &Scenario) -> Repo<'_> {
    scenario.configure(json!({"orchestrator": {"stackDependents": true}}));
    scenario.repo("web")
}

pub(super) fn offer_dependent(scenario: &Scenario, id: &str, blockers: &[&str]) {
    let blocked = json!({"blocked": true, "blockedBy": blockers});
    scenario.source().add(task_with(id, &["web"], blocked));
}

#[track_caller]
pub(super) fn start_dependent<'a>(scenario: &'a Scenario, id: &str, blockers: &[&str]) -> Run<'a> {
    offer_dependent(scenario, id, blockers);
    scenario
        .crew(["start"])
        .success()
        .says(format!("Started fixture:{id}"));
    scenario.run(id)
}

fn commit_subjects(run: &Run) -> Vec<Value> {
    let status = run.status();
    let commits = status["observed"]["repos"][0]["commits"]
        .as_array()
        .unwrap();
    Vec::from_iter(commits.iter().map(|commit| commit["subject"].clone()))
}

fn a_five_task_diamond_runs_and_lands_from_one_todo_file(scenario: &Scenario) {
    let web = stacking(scenario);
    configure_repo(
        scenario,
        "web",
        json!({"verifyCommands": ["test -f a.txt"]}),
    );
    let file = scenario.home().join("todo.txt");
    let source = json!({"kind": "todo-txt", "environment": {"TODO_FILE": file}});
    scenario.configure(json!({"sources": [source]}));
    let lines = ["e dep:d", "d dep:b dep:c", "c dep:a", "b dep:a", "a"];
    write(
        &file,
        lines
            .map(|it| format!("Task id:{it} repos:web agent:scripted\n"))
            .concat(),
    );
    // Each lists the files that it began with, and `b` and `e` rewrite the line that `a` wrote.
    scenario.script_agents(
        r#"id=${GROUNDCREW_TASK_ID#*:}
        cd web; seen=$(echo *.txt); echo "$seen" >"$id.txt"
        case $id in a | b | e) echo "$id" >shared ;; esac
        git add .; git commit -qm "Do $id"; crew done"#,
    );
    let watcher = scenario.watch();
    scenario.run("todo-txt:e").wait_for_state("complete");

    scenario.crew(["land", "--all"]).success();

    let mut order = subjects(scenario, &web);
    order[1..3].sort();
    assert_eq!(order, ["Do a", "Do b", "Do c", "Do d", "Do e"]);
    assert_eq!(read(web.path.join("d.txt")), "a.txt b.txt c.txt\n");
    assert_eq!(read(web.path.join("shared")), "e\n");
    assert_eq!(scenario.logged("landing_verified").len(), 1);
    assert_eq!(
        read(&file)
            .lines()
            .filter(|it| it.starts_with("x "))
            .count(),
        5
    );
    // A run that is still busy with its landing is left to the next poll.
    wait_until("the reap", || {
        scenario.crew(["start"]).success();
        scenario.runs().is_empty()
    });
    watcher.stop();
    assert_eq!(
        web.git(["for-each-ref", "refs/heads/crew", "refs/crew/stores"]),
        ""
    );
}

fn a_delivered_dependent_is_restacked_when_its_blocker_changes_and_when_it_lands(
    scenario: &Scenario,
) {
    let web = stacking(scenario);
    let blocker = deliver(scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(scenario, "B", &["A"]);
    dependent.agent().commit("web", "a.txt", "B");
    dependent.agent().crew(["done"]).success();
    let last = start_dependent(scenario, "C", &["B"]);
    last.agent().commit("web", "c.txt", "C");
    last.agent().crew(["done"]).success();
    scenario
        .crew(["land", "C"])
        .exits(1)
        .says("crew land fixture:A fixture:B fixture:C");

    let amend = "cd web; echo more >more.txt; git add .; git commit -q --amend -m Amended";
    blocker.agent().step(amend).success();
    blocker.agent().crew(["done"]).success();
    scenario.crew(["start"]).success();
    let history = || web.git(["log", "--format=%s", &last.branch()]);
    assert_eq!(history(), "C\nB\nAmended\nBegin");
    assert!(last.worktree("web").join("more.txt").exists());

    scenario.crew(["land", "A"]).success();
    assert_eq!(
        web.tip(&format!("{}~2", last.branch())),
        web.tip("origin/main")
    );
    assert_eq!(commit_subjects(&last), ["C"]);
    assert!(needs(&dependent).is_empty() && needs(&last).is_empty());
    assert_eq!(dependent.status()["stackedOn"], json!([]));
    assert_eq!(last.status()["stackedOn"], json!(["fixture:B"]));
    scenario.crew(["land", "--all"]).success();
    assert_eq!(subjects(scenario, &web), ["Amended", "B", "C"]);
}

crate::git::with_and_without_sandbox!(
    a_five_task_diamond_runs_and_lands_from_one_todo_file,
    a_delivered_dependent_is_restacked_when_its_blocker_changes_and_when_it_lands
);

#[test]
fn a_dependent_shows_only_its_own_change_and_its_blocker_cannot_choose_its_checks() {
    let scenario = scenario();
    let web = stacking(&scenario);
    web.publish(
        ".groundcrew/config.json",
        r#"{"verifyCommands": ["test ! -f bad.txt"]}"#,
    );
    let blocker = scenario.start_task("A", &["web"]);
    offer_dependent(&scenario, "B", &["A"]);
    let waiting = scenario.crew(["start"]).success();
    waiting.says("waits until fixture:A is delivered here, or closed");
    blocker
        .agent()
        .step("cd web; echo {} >.groundcrew/config.json; git add .")
        .success();
    let delivered = blocker.agent().commit("web", "a.txt", "A");
    blocker.agent().crew(["done"]).success();

    let dependent = start_dependent(&scenario, "B", &["A"]);

    assert!(
        dependent
            .agent()
            .wait_for_launch(1)
            .prompt()
            .contains("fixture:A")
    );
    assert_eq!(web.tip(&dependent.branch()), Some(delivered));
    dependent.agent().commit("web", "bad.txt", "B");
    assert_eq!(commit_subjects(&dependent), ["B"]);
    scenario
        .crew(["status", "B", "--diff"])
        .success()
        .says("bad.txt")
        .never_says("a.txt");
    dependent
        .agent()
        .crew(["done"])
        .exits(1)
        .says("verification failed");
    web.publish("a.txt", "Somebody else's");
    let conflicts = scenario.crew(["status", "--json"]).success().json()["conflicts"].take();
    assert_eq!(conflicts.as_array().unwrap().len(), 1, "{conflicts}");
    assert_eq!(conflicts[0]["taskId"], "fixture:A");
}

#[test]
fn a_conflict_between_blockers_is_a_verdict() {
    let scenario = scenario();
    stacking(&scenario);
    deliver(&scenario, "A", &["web"], "same.txt");
    deliver(&scenario, "B", &["web"], "same.txt");
    offer_dependent(&scenario, "C", &["A", "B"]);

    scenario
        .crew(["start"])
        .success()
        .says("conflict in web: same.txt");

    scenario.crew(["status", "C"]).success().says("same.txt");
    scenario.crew(["land", "A"]).success();
    let one_closed = json!({"blockedBy": ["B"], "closedBlockers": ["A"]});
    scenario.source().change("C", one_closed);
    scenario
        .crew(["start"])
        .success()
        .says("crew land fixture:B --fix");
    assert!(scenario.source().history("C").is_empty());
}

#[test]
fn a_working_agent_is_told_once_and_never_rebased_under() {
    let scenario = scenario();
    let web = stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    let head = dependent.agent().commit("web", "a.txt", "B");

    scenario.crew(["land", "A"]).success();
    scenario.crew(["start"]).success();

    let (new, old) = (
        web.tip("origin/main").unwrap(),
        web.tip(&format!("{head}~")).unwrap(),
    );
    let rebase = format!("git rebase --onto {new:.12} {old:.12}");
    wait_until("the message", || {
        dependent.screen().replace('\n', "").contains(&rebase)
    });
    assert_eq!(
        dependent
            .events()
            .iter()
            .filter(|it| *it == "restack_asked")
            .count(),
        1
    );
    assert_eq!(
        scenario.git(dependent.worktree("web"), ["rev-parse", "HEAD"]),
        head
    );
    assert_eq!(
        scenario.crew(["status", "--json"]).json()["conflicts"],
        json!([])
    );

    dependent
        .agent()
        .step(&format!("cd web; {rebase}"))
        .success();
    assert_eq!(commit_subjects(&dependent), ["B"]);
    dependent.agent().crew(["done"]).success();
    scenario.crew(["land", "B"]).success();
    assert_eq!(subjects(&scenario, &web), ["A", "B"]);
}

#[test]
fn a_blocker_that_was_squashed_elsewhere_and_reaped_is_followed_too() {
    let scenario = scenario();
    let web = stacking(&scenario);
    let blocker = deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    dependent.agent().commit("web", "a.txt", "B");
    dependent.agent().crew(["done"]).success();
    scenario.crew(["cleanup", "A"]).success();
    blocker.assert_absent();
    scenario
        .crew(["land", "B"])
        .exits(1)
        .says("crew resume fixture:A --restore");

    let squashed = web.advance_remote("a.txt", "A\n");
    scenario.crew(["start"]).success();

    assert_eq!(web.tip(&format!("{}~", dependent.branch())), Some(squashed));
    scenario.crew(["land", "B"]).success();
}

#[test]
fn a_restack_that_conflicts_changes_nothing_and_needs_a_person() {
    let scenario = scenario();
    let web = stacking(&scenario);
    let blocker = deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    let head = dependent.agent().commit("web", "a.txt", "B");
    dependent.agent().crew(["done"]).success();
    blocker.agent().commit("web", "a.txt", "Changed");
    blocker.agent().crew(["done"]).success();

    scenario.crew(["start"]).success();

    assert_eq!(web.tip(&dependent.branch()), Some(head));
    assert_eq!(needs(&dependent), ["restack-conflict"]);
    scenario
        .crew(["status"])
        .success()
        .says("git rebase --onto");
}

#[test]
fn without_the_setting_a_dependent_waits_and_is_warned_of_missing_code() {
    let scenario = scenario();
    scenario.repo("web");
    deliver(&scenario, "A", &["web"], "a.txt");
    deliver(&scenario, "Z", &["web"], "z.txt");
    scenario.crew(["land", "Z"]).success();
    offer_dependent(&scenario, "B", &["A"]);
    scenario.crew(["start"]).success().says("blocked");

    scenario.source().change("A", json!({"terminal": true}));
    scenario.source().add(task_with(
        "B",
        &["web"],
        json!({"closedBlockers": ["A", "Z"]}),
    ));

    let started = scenario.crew(["start"]).success();
    started
        .says("without the work of its blocker fixture:A")
        .never_says("fixture:Z");
    scenario
        .crew(["status", "B"])
        .success()
        .says("without the work of its blocker fixture:A");
}

#[test]
fn the_join_of_a_diamond_has_a_landed_blocker_and_one_that_had_to_be_restacked() {
    let scenario = scenario();
    stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    let (left, right) = (
        start_dependent(&scenario, "B", &["A"]),
        start_dependent(&scenario, "C", &["A"]),
    );
    left.agent().commit("web", "a.txt", "B");
    left.agent().crew(["done"]).success();
    right.agent().commit("web", "c.txt", "C");
    let blockers = json!({"blocked": true, "blockedBy": ["C"], "closedBlockers": ["B"]});
    scenario.source().add(task_with("D", &["web"], blockers));
    let _watcher = scenario.watch();
    scenario.crew(["land", "A", "B"]).success();

    right.agent().crew(["done"]).success();

    let join = scenario.run("D");
    join.wait_for_state("running");
    assert_eq!(
        ["a.txt", "c.txt"].map(|it| read(join.worktree("web").join(it))),
        ["B\n", "C\n"]
    );
    assert_eq!(join.status()["flags"], json!([]));
}

#[test]
fn a_dependent_builds_only_on_the_blockers_that_have_not_landed() {
    let scenario = scenario();
    stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    deliver(&scenario, "B", &["web"], "b.txt");
    let dependent = start_dependent(&scenario, "C", &["A", "B"]);
    dependent.agent().commit("web", "c.txt", "C");
    dependent.agent().crew(["done"]).success();

    scenario.crew(["land", "A"]).success();

    assert_eq!(dependent.status()["stackedOn"], json!(["fixture:B"]));
    assert_eq!(commit_subjects(&dependent), ["C"]);
}

#[test]
fn a_paused_dependent_keeps_its_uncommitted_changes_and_says_when_they_are_in_the_way() {
    let scenario = scenario();
    stacking(&scenario);
    let blocker = deliver(&scenario, "A", &["web"], "a.txt");
    let [free, hindered] = [("B", "README.md"), ("C", "a.txt")].map(|(id, file)| {
        let run = start_dependent(&scenario, id, &["A"]);
        run.agent()
            .step(&format!("echo draft >web/{file}"))
            .success();
        scenario.crew(["pause", id]).success();
        run
    });
    blocker.agent().commit("web", "a.txt", "Changed");
    blocker.agent().crew(["done"]).success();

    scenario.crew(["start"]).success();

    let file = |run: &Run, name| read(run.worktree("web").join(name));
    assert_eq!(
        [file(&free, "README.md"), file(&free, "a.txt")],
        ["draft\n", "Changed\n"]
    );
    assert_eq!(file(&hindered, "a.txt"), "draft\n");
    assert_eq!(needs(&hindered), ["restack-conflict"]);
    scenario.crew(["status", "C"]).success().says("a.txt");
}

#[test]
fn a_dependent_whose_blocker_is_being_mended_only_waits() {
    let scenario = scenario();
    let web = stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    dependent.agent().commit("web", "b.txt", "B");
    dependent.agent().crew(["done"]).success();
    web.advance_remote("a.txt", "Another");

    scenario
        .crew(["land", "--all", "--fix"])
        .exits(1)
        .says("fixture:A must land first");

    assert!(needs(&dependent).is_empty());
}
