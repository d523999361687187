//! Removal is reversible, and touches only what the record names, with the sandbox off and on.

#[cfg(target_os = "linux")]
mod full_disk;
mod moved;
pub(crate) mod unreadable;

use crate::git::with_and_without_sandbox;
use crew_e2e::*;

with_and_without_sandbox!(
    an_unpushed_commit_outlives_its_closed_ticket,
    restoring_brings_back_all_work_and_the_conversation,
    resuming_a_removed_task_without_restore_creates_nothing,
    a_failed_launch_leaves_a_branch_that_existed_before,
    an_edited_marker_redirects_nothing,
    a_changed_worktree_directory_redirects_nothing,
    a_torn_or_deleted_record_removes_nothing,
    an_orphan_is_archived_before_it_is_removed,
    a_killed_cleanup_is_finished_without_loss,
    a_killed_restore_is_finished,
    a_stash_outlives_cleanup,
);

#[track_caller]
pub(crate) fn assert_only_archived(repo: &Repo, commit: &str) {
    repo.prune();
    let holders = repo.refs_holding(commit);
    let is_archive = |name: &String| name.starts_with("refs/crew/archive/");
    assert!(
        !holders.is_empty() && holders.iter().all(is_archive),
        "{holders:?}"
    );
}

fn an_unpushed_commit_outlives_its_closed_ticket(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success();
    write(run.workspace().join("notes.md"), "Loose");
    scenario.source().change("T-1", json!({"terminal": true}));

    scenario.crew(["start"]).success();

    let said = scenario.wait_for_log("workspace_reaped")["msg"].to_string();
    assert!(said.contains("/. Moved "), "{said}");
    run.wait_for_state("absent");
    run.assert_absent();
    assert_only_archived(&web, &commit);
    scenario.crew(["resume", "T-1", "--restore"]).success();
    assert_eq!(web.tip(&run.branch()), Some(commit));
    assert_eq!(read(run.worktree("web").join("fix.txt")), "Fix it\n");
}

fn restoring_brings_back_all_work_and_the_conversation(scenario: &Scenario) {
    let (web, _api) = (scenario.repo("web"), scenario.repo("acme/api"));
    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    agent.crew(["repo", "add", "acme/api"]).success();
    let commit = agent.commit("web", "fix.txt", "Fix it");
    let work = "echo plan > notes.md; echo new > acme/api/new.txt; cd web
        echo staged > README.md; git add README.md; echo unstaged > README.md
        git init -q nested; git -C nested commit -q --allow-empty -m Inner";
    agent.step(work).success();
    let describe = "cat notes.md acme/api/new.txt; git -C web/nested log --oneline
        for repo in web acme/api; do
          (cd $repo; git status -sb; git log --oneline; git diff; git diff --cached)
        done";
    let before = agent.step(describe).success().stdout;

    let cleanup = scenario.crew(["cleanup", "T-1", "--force"]).success();
    cleanup.says("refs/crew/archive/").says("uncommitted");
    run.assert_absent();
    assert_only_archived(&web, &commit);
    scenario.crew(["resume", "T-1", "--restore"]).success();

    let resumed = agent.wait_for_launch(2);
    assert_eq!(resumed.mode(), "resume");
    assert_eq!(resumed.session_id(), agent.launches()[0].session_id());
    assert_eq!(agent.step(describe).success().stdout, before);
    agent.commit("acme/api", "more.txt", "Carry on");
}

fn resuming_a_removed_task_without_restore_creates_nothing(scenario: &Scenario) {
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().crew(["done"]).success();
    scenario.crew(["cleanup", "T-1"]).success();
    scenario.crew(["resume", "T-1"]).exits(1).says("--restore");
    run.assert_absent();
}

fn a_failed_launch_leaves_a_branch_that_existed_before(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.run("T-1");
    web.git(["checkout", "-b", &run.branch()]);
    let commit = web.commit("earlier.txt", "x", "Earlier work");
    web.git(["checkout", "main"]);
    scenario.configure(json!({"agents": {"profiles": {"scripted": {"command": "no-such-agent"}}}}));
    scenario.source().add(task("T-1", &["web"]));

    scenario.crew(["start"]);

    assert_eq!(run.wait_for_state("complete")["reason"], "launch");
    assert!(!run.workspace().exists());
    web.assert_nothing_left_of(&run);
    assert_eq!(web.tip(&run.branch()), Some(commit));
}

fn an_edited_marker_redirects_nothing(scenario: &Scenario) {
    let (web, api) = (scenario.repo("web"), scenario.repo("api"));
    web.git(["branch", "precious"]);
    let other = scenario.start_task("T-2", &["web"]);
    let run = scenario.start_task("T-1", &["web"]);
    let repos = ["web", "api", "../fixture-t-2/web", "../../../api"];
    let marker =
        json!({"version": 1, "taskId": other.task_id, "branch": "precious", "repos": repos});
    write(run.marker_file(), marker.to_string());

    scenario.crew(["cleanup", "T-1"]).success();

    run.assert_absent();
    web.assert_worktrees_of([&other]);
    web.assert_nothing_left_of(&run);
    assert!(web.tip("precious").is_some() && api.path.join("README.md").exists());
    assert!(other.has_session());
}

fn a_changed_worktree_directory_redirects_nothing(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let elsewhere = scenario.home().join("elsewhere");
    let namesake = elsewhere.join(&run.slug).join("web/mine.txt");
    write(&namesake, "mine");
    scenario.wait_for_no_host();
    scenario.configure(json!({"workspace": {"worktreeDirectory": elsewhere}}));

    scenario.crew(["cleanup", "T-1"]).success();

    run.assert_absent();
    web.assert_nothing_left_of(&run);
    assert_eq!(read(namesake), "mine");
}

fn a_torn_or_deleted_record_removes_nothing(scenario: &Scenario) {
    scenario.repo("web");
    let runs = ["T-1", "T-2"].map(|id| scenario.start_task(id, &["web"]));
    for run in &runs {
        run.agent().step("echo draft > web/draft.txt").success();
        run.agent().crew(["done", "--allow-dirty"]).success();
        run.kill_session();
    }
    scenario.wait_for_no_host();
    write(runs[0].record_file(), r#"{"version": 1, "taskId": "fix"#);
    std::fs::remove_file(runs[1].record_file()).unwrap();
    for id in ["T-1", "T-2"] {
        scenario.source().change(id, json!({"terminal": true}));
    }

    scenario.crew(["start"]).success();
    scenario.crew(["cleanup", "--all"]);
    for id in ["T-1", "T-2"] {
        scenario.crew(["cleanup", id]).exits(1);
    }

    let status = scenario.crew(["status"]).success();
    for run in &runs {
        assert!(status.mentions(&run.slug), "{}", status.text());
        assert_eq!(read(run.worktree("web").join("draft.txt")), "draft\n");
    }
}

fn an_orphan_is_archived_before_it_is_removed(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().step("echo draft > web/draft.txt").success();
    run.kill_session();
    scenario.wait_for_no_host();
    std::fs::remove_file(run.record_file()).unwrap();

    let cleanup = scenario.crew(["cleanup", &run.task_id, "--force"]);

    cleanup.success().says("refs/crew/archive/");
    run.assert_absent();
    web.assert_nothing_left_of(&run);
    assert_only_archived(&web, &commit);
    let holders = web.refs_holding(&commit);
    let snapshot = holders.iter().find(|name| name.ends_with("/uncommitted"));
    let draft = format!("{}:draft.txt", snapshot.expect("a snapshot"));
    assert_eq!(web.git(["show", &draft]), "draft");
}

fn a_killed_cleanup_is_finished_without_loss(scenario: &Scenario) {
    let web = scenario.repo("web");
    for (id, step) in [("T-1", "archive_saved"), ("T-2", "archive_workspace_moved")] {
        let run = scenario.start_task(id, &["web"]);
        let commit = run.agent().commit("web", "fix.txt", "Fix it");
        let draft = run.worktree("web").join("draft.txt");
        write(&draft, "first");
        kill_at(scenario, step, ["cleanup", id, "--force"]);
        let latest = if draft.exists() { "second" } else { "first" };
        if draft.exists() {
            write(&draft, latest);
        }

        scenario.crew(["cleanup", id, "--force"]);

        run.assert_absent();
        web.assert_nothing_left_of(&run);
        assert_only_archived(&web, &commit);
        scenario.crew(["resume", id, "--restore"]).success();
        assert_eq!(read(&draft), latest);
    }
}

fn a_killed_restore_is_finished(scenario: &Scenario) {
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let draft = run.worktree("web").join("draft.txt");
    write(&draft, "draft");
    for step in ["restore_changes_applied", "restore_finished"] {
        scenario.crew(["cleanup", "T-1", "--force"]).success();
        kill_at(scenario, step, ["resume", "T-1", "--restore"]);

        scenario.crew(["resume", "T-1", "--restore"]).success();

        assert_eq!(run.state(), "running");
        assert_eq!(read(&draft), "draft");
    }
}

fn a_stash_outlives_cleanup(scenario: &Scenario) {
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let stash = "cd web; echo draft > README.md; git stash -q; git rev-parse refs/stash";
    let stash = run.agent().step(stash).success().stdout;

    scenario.crew(["cleanup", "T-1"]).success();

    assert!(!web.refs_holding(stash.trim()).is_empty());
}

#[track_caller]
fn kill_at(scenario: &Scenario, step: &str, arguments: [&str; 3]) {
    scenario.wait_for_no_host();
    let mut command = scenario.crew_command(arguments);
    let killed = scenario.root().join(step);
    command.env("GROUNDCREW_FAULT", format!("kill:{step}"));
    command.env("GROUNDCREW_FAULT_ONCE", &killed);
    Output::of(command);
    assert!(killed.exists(), "crew never reached {step}");
}
