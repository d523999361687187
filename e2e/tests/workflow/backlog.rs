//! Backlog tasks whose profile sends them through the workflow.

use super::*;

/// A todo.txt backlog whose default profile has this `workflow`.
pub fn backlog(mode: &str, lines: &str) -> Scenario {
    let scenario = Scenario::sandboxed();
    scenario.install("role", include_str!("role.sh"));
    let careful = json!({"headless": "role", "workflow": mode});
    scenario.configure(json!({"sources": null, "agents": {"default": "careful", "profiles": {"careful": careful}}}));
    write(scenario.config_directory().join("todo.txt"), lines);
    scenario
}

#[track_caller]
pub fn wait_until_paused(run: &Run, because: &str) {
    run.wait_for_record(because, |record| {
        record["state"] == "paused"
            && record["workflow"]["waiting"]
                .as_str()
                .is_some_and(|waiting| waiting.contains(because))
    });
}

#[test]
fn a_todo_task_reaches_a_delivered_branch_with_the_watcher_killed_at_a_gate_and_in_a_role() {
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    let repo = repo(&scenario, "grep -q Bonjour greeting.txt");
    script(
        &scenario,
        "requirements",
        r#"case $prompt in *"Answered: French"*) ;; *) edit='.questions = [{id: "q", prompt: "Which language?"}]' ;; esac"#,
    );
    script(&scenario, "execution", "echo Bonjour >> greeting.txt; hold");
    let run = scenario.run("todo-txt:greet");

    let watcher = scenario.watch();
    wait_until_paused(&run, "has questions");
    scenario.crew(["status"]).success().says("Which language?");
    scenario
        .crew(["workflow", "answer", "greet", "French"])
        .success();
    wait_for_holding_role(&repo);
    assert_eq!(run.state(), "running");
    watcher.kill();
    wait_for_no_role(&scenario);

    release(&scenario);
    let watcher = scenario.watch();
    wait_until_paused(&run, "implementation-review gate");
    watcher.kill();

    let _watcher = scenario.watch();
    scenario
        .crew(["status", "greet"])
        .success()
        .says("implementation-review gate");
    scenario.crew(["workflow", "approve", "greet"]).success();
    wait_until_paused(&run, "testing gate");
    assert_eq!(repo.tip(&run.branch()), repo.tip("main"));
    scenario.crew(["workflow", "approve", "greet"]).success();

    let record = run.wait_for_state("complete");
    assert_eq!(record["outcome"], "delivered");
    assert_eq!(
        repo.git(["log", "--format=%s", &format!("main..{}", run.branch())]),
        "Greet people"
    );
    assert_eq!(
        repo.git(["show", &format!("{}:greeting.txt", run.branch())]),
        "Bonjour\nBonjour"
    );
    assert_eq!(
        scenario.git(run.worktree("web"), ["status", "--porcelain"]),
        ""
    );
    repo.assert_worktrees_of([&run]);
    let documents = record["artifacts"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|artifact| artifact["kind"] == "document");
    assert_eq!(
        documents
            .filter(|document| read(document["locator"].as_str().unwrap()).contains("## "))
            .count(),
        7
    );
    assert!(read(scenario.config_directory().join("todo.txt")).contains("status:in-review"));
}

#[test]
fn in_a_fleet_roles_go_on_after_a_crash_only_once_the_lease_is_confirmed() {
    let postgres = Postgres::start();
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    crate::fleet::join(&scenario, &postgres, "build-1");
    let repo = repo(&scenario, "true");
    script(&scenario, "execution", "echo Bonjour >> greeting.txt; hold");
    let watcher = scenario.watch();
    wait_for_holding_role(&repo);
    watcher.kill();
    wait_for_no_role(&scenario);
    release(&scenario);
    let run = scenario.run("todo-txt:greet");

    let _watcher = watch_through_outage(&scenario, &postgres, &run);

    wait_until_paused(&run, "implementation-review gate");
}

#[test]
fn in_a_fleet_an_approval_that_a_crash_cut_short_waits_for_the_lease_too() {
    let postgres = Postgres::start();
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    crate::fleet::join(&scenario, &postgres, "build-1");
    repo(&scenario, "true");
    script(&scenario, "execution", "echo Bonjour >> greeting.txt");
    let trap = scenario.trap("kill:workflow_state_saved");
    let (run, watcher) = (scenario.run("todo-txt:greet"), scenario.watch());
    wait_until_paused(&run, "implementation-review gate");
    trap.arm();
    scenario.crew(["workflow", "approve", "greet"]).exits(1);
    watcher.finish();

    let _watcher = watch_through_outage(&scenario, &postgres, &run);

    wait_until_paused(&run, "testing gate");
}

#[test]
fn in_a_fleet_a_workflow_that_has_moved_after_a_crash_is_paused_and_frees_its_slot() {
    let postgres = Postgres::start();
    let [first, second] = ["build-1", "build-2"].map(|name| {
        let scenario = backlog("apply", "Greet people id:greet repo:web\n");
        crate::fleet::join(&scenario, &postgres, name);
        scenario
    });
    let web = repo(&first, "true");
    repo(&second, "true");
    script(&first, "execution", "hold");
    let watcher = first.watch();
    wait_for_holding_role(&web);
    watcher.kill();
    wait_for_no_role(&first);
    crate::fleet::wait_for_flag(&second, "machine-silent");
    second.crew(["start", "greet", "--force"]).success();
    let steps = first.logged("task_workflow_step").len();

    let _watcher = first.watch();

    let run = first.run("todo-txt:greet");
    run.wait_for_state("paused");
    assert_eq!(run.status()["needs"][0]["kind"], "lease-lost");
    assert_eq!(first.logged("task_workflow_step").len(), steps);
}

/// Starts a watcher while the database is down. Until it is back no role works, and status says why.
#[track_caller]
fn watch_through_outage(scenario: &Scenario, postgres: &Postgres, run: &Run) -> Background {
    let steps = scenario.logged("task_workflow_step").len();
    let polled_at = || scenario.crew(["status", "--json"]).json()["queue"]["polledAt"].take();
    postgres.crash();
    let watcher = scenario.watch();
    for _ in 0..3 {
        let before = polled_at();
        wait_until("a poll", || polled_at() != before);
    }
    assert_eq!(scenario.logged("task_workflow_step").len(), steps);
    crate::fleet::wait_for_unconfirmed_lease(run, true);
    postgres.serve();
    crate::fleet::wait_for_unconfirmed_lease(run, false);
    watcher
}

#[test]
fn sigkill_during_the_last_approval_commits_once() {
    for step in ["workflow_patch_applied", "workflow_patch_committed"] {
        let scenario = backlog("apply", "Greet people id:greet repo:web\n");
        let repo = repo(&scenario, "false");
        script(&scenario, "execution", "echo again >> README.md");
        scenario.set("GROUNDCREW_FAULT", format!("kill:{step}"));
        let run = scenario.run("todo-txt:greet");
        let watcher = scenario.watch();
        scenario.unset("GROUNDCREW_FAULT");
        wait_until_paused(&run, "implementation-review gate");
        scenario
            .crew(["workflow", "waive", "greet", "Early"])
            .exits(1);
        scenario.crew(["workflow", "approve", "greet"]).success();
        wait_until_paused(&run, "`false` exited 1");
        scenario
            .crew(["workflow", "waive", "greet", "It needs staging"])
            .success();
        wait_until_paused(&run, "testing gate");
        scenario.crew(["workflow", "approve", "greet"]).exits(1);
        watcher.finish();

        let _watcher = scenario.watch();
        assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
        assert_eq!(
            repo.git(["rev-list", "--count", &format!("main..{}", run.branch())]),
            "1"
        );
        assert_eq!(
            read(run.worktree("web").join("README.md")),
            "# web\nagain\n"
        );
        scenario
            .crew(["status", "greet"])
            .success()
            .says("It needs staging");
    }
}

#[test]
fn a_task_at_a_gate_holds_no_slot_and_its_source_hears_why() {
    let scenario = backlog("plan", "");
    scenario.configure(json!({"sources": [{"kind": "fixture", "sandbox": false}]}));
    scenario.slots(1);
    let (web, _api) = (repo(&scenario, "false"), scenario.repo("api"));
    scenario.source().offer([
        task("A", &["web"]),
        task("B", &["web"]),
        task("C", &["web", "api"]),
    ]);
    let _watcher = scenario.watch();
    let runs = ["A", "B"].map(|id| scenario.run(id));
    runs.iter()
        .for_each(|run| wait_until_paused(run, "testing gate"));
    assert!(
        scenario.run("C").wait_for_verdict("ineligible")["detail"]
            .to_string()
            .contains("workflow")
    );
    wait_until("the gate to reach the source", || {
        format!("{:?}", scenario.source().events("A", "progress"))
            .contains("crew workflow approve fixture:A --gate testing")
    });

    scenario.crew(["workflow", "approve", "A"]).success();
    assert_eq!(runs[0].wait_for_state("complete")["outcome"], "delivered");
    assert_eq!(web.tip(&runs[0].branch()), web.tip("main"));
}

#[test]
fn cleanup_aborts_a_working_role_and_keeps_its_changes() {
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    let repo = repo(&scenario, "true");
    script(&scenario, "execution", "echo precious > new.txt; hold");
    scenario.crew(["start"]).success();
    wait_for_holding_role(&repo);
    let cleaned = scenario.crew(["cleanup", "greet"]).success();
    wait_for_no_role(&scenario);
    scenario.run("todo-txt:greet").assert_absent();
    assert!(repo.worktrees().is_empty());
    repo.assert_nothing_left_of(&scenario.run("todo-txt:greet"));
    let archived = repo.git([
        "for-each-ref",
        "--format=%(refname)",
        "refs/crew/archive/workflow",
    ]);
    assert_eq!(
        repo.git(["show", &format!("{archived}:new.txt")]),
        "precious"
    );
    cleaned.says(&archived).never_says("brings it back");
    scenario.crew(["status", "greet"]).success().says(&archived);
    scenario
        .crew(["resume", "greet", "--restore"])
        .success()
        .says("reopen the task at its source");
    assert!(scenario.run("todo-txt:greet").worktree("web").is_dir());
}

#[test]
fn a_role_that_fails_twice_pauses_the_task_with_the_cause_until_it_is_resumed() {
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    let _repo = repo(&scenario, "true");
    script(&scenario, "execution", "touch new.txt");
    script(&scenario, "architecture", "echo Please log in; exit 1");
    let run = scenario.run("todo-txt:greet");
    scenario.crew(["start"]).success();
    assert!(
        run.wait_for_state("paused")["reason"]
            .to_string()
            .contains("Please log in")
    );
    script(&scenario, "architecture", "");
    scenario.crew(["resume", "greet"]).success();
    wait_until_paused(&run, "implementation-review gate");
}

#[test]
fn roles_that_keep_failing_hold_their_profile() {
    let lines: String = (1..=5)
        .map(|number| format!("Greet id:t{number} repo:web\n"))
        .collect();
    let scenario = backlog("plan", &lines);
    scenario.install("role", "#!/bin/sh\necho login expired >&2; exit 1\n");
    scenario.repo("web");
    scenario.slots(1);

    let _watcher = scenario.watch();

    wait_until("the hold", || {
        scenario
            .run("todo-txt:t4")
            .verdict()
            .to_string()
            .contains("is held")
    });
    assert_eq!(scenario.runs().len(), 3);
}

#[test]
fn a_task_at_a_gate_shows_its_patch_and_survives_slips_of_the_hand() {
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    let _repo = repo(&scenario, "true");
    script(&scenario, "execution", "echo Bonjour > greeting.txt");
    let run = scenario.run("todo-txt:greet");
    scenario.crew(["start"]).success();
    wait_until_paused(&run, "implementation-review gate");
    // Until the source has heard of the gate, `cleanup --all` finds the run busy.
    scenario.wait_for_no_host();

    scenario
        .crew(["status", "greet", "--diff"])
        .success()
        .says("+Bonjour");
    scenario
        .crew(["status", "greet"])
        .success()
        .says("approve todo-txt:greet --gate implementation-review")
        .says("nothing reported");
    scenario
        .crew(["cleanup", "--all"])
        .success()
        .says("waits for a person");
    for step in ["answer", "reject", "waive"] {
        let refused = scenario
            .crew(["workflow", step, "greet", "--json"])
            .exits(1);
        assert!(
            refused.json()["error"]
                .to_string()
                .contains("the text is missing")
        );
    }
    for _ in 0..2 {
        scenario
            .crew([
                "workflow",
                "approve",
                "greet",
                "--gate",
                "implementation-review",
            ])
            .success();
        wait_until_paused(&run, "testing gate");
    }
    scenario
        .crew([
            "workflow",
            "reject",
            "greet",
            "In German",
            "--gate",
            "testing",
        ])
        .success();
}

#[test]
fn going_on_over_the_slot_limit_says_so() {
    let scenario = backlog("apply", "Greet id:a repo:web\nWave id:b repo:web\n");
    let repo = repo(&scenario, "true");
    scenario.slots(1);
    script(
        &scenario,
        "execution",
        "case $prompt in *Wave*) hold ;; esac; touch new.txt",
    );
    let _watcher = scenario.watch();
    wait_until_paused(&scenario.run("todo-txt:a"), "implementation-review gate");
    wait_for_holding_role(&repo);
    scenario
        .crew(["workflow", "approve", "a"])
        .success()
        .says("over the slot limit");
    release(&scenario);
}

#[test]
fn a_workflow_over_its_budget_is_paused_and_its_hint_carries_it_on() {
    let scenario = backlog("plan", "Greet people id:greet repo:web\n");
    repo(&scenario, "true");
    script(
        &scenario,
        "requirements",
        r#"until [ -e "${0%/*}/release" ]; do sleep 0.05; done"#,
    );
    scenario.timers(300, 3_600_000);
    scenario.configure(json!({"budget": {"taskMilliseconds": 500}}));
    let (run, _watcher) = (scenario.run("todo-txt:greet"), scenario.watch());
    run.wait_for_state("paused");
    wait_for_no_role(&scenario);

    scenario.configure(json!({"budget": null}));
    release(&scenario);
    scenario
        .crew(["resume", "greet", "--message", "go"])
        .exits(1);
    let need = run.status()["needs"][0].take();
    assert_eq!(need["kind"], "over-budget");
    let hint = need["hint"].as_str().unwrap().split(' ').skip(1);
    scenario.crew(hint).success();
    wait_until_paused(&run, "gate");
}
