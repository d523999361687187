//! Paused runs and archives come back with their work and their conversation.

use super::*;
use crew_e2e::snapshot::confine_as_named;

/// Resumes a task, and asserts that its agent is given the conversation that `before` names.
#[track_caller]
fn resume<'a>(scenario: &'a Scenario, id: &str, before: &Value, flags: &[&str]) -> Run<'a> {
    confine_as_named(scenario, id);
    scenario.crew([&["resume", id], flags].concat()).success();
    let run = scenario.run(id);
    let launch = run.agent().wait_for_launch(1);
    assert_eq!(launch.mode(), "resume");
    assert_eq!(launch.session_id(), before["sessionId"]);
    run
}

#[test]
fn paused_runs_and_those_whose_session_is_gone_resume_and_deliver() {
    for scenario in each("at-rest") {
        scenario.crew(["start"]).success();
        for id in [
            "paused",
            "paused-unconfined",
            "running",
            "running-unconfined",
        ] {
            let before = scenario.run(id).record();
            assert_eq!(before["state"], "paused");

            let run = resume(&scenario, id, &before, &[]);

            assert_finds_its_work(&run);
            let stashes = run.agent().step("git -C api stash list --patch").success();
            stashes
                .says(format!("Stash of fixture:{id}\n"))
                .says("+stashed");
            run.agent().crew(["done"]).exits(1).says("untracked.txt");
            let finish = "git -C api add --all; git -C api commit -q -m Rest; crew done";
            run.agent().step(finish).success();
            let heard = scenario.source().wait_for_event(id, "completed");
            assert_eq!(heard["runId"], before["runId"]);
            assert_eq!(heard["artifacts"], before["artifacts"]);
        }
        for id in ["died-1", "followed-up"] {
            let before = scenario.run(id).record();
            let run = resume(&scenario, id, &before, &[]);
            assert_eq!(run.record()["runId"], before["runId"]);
        }
    }
}

#[test]
fn a_delivered_run_takes_a_follow_up_that_is_verified() {
    for scenario in each("at-rest") {
        let before = scenario.run("delivered").record();

        let run = resume(&scenario, "delivered", &before, &[]);

        let earlier = &run.record()["earlierRuns"][0];
        for field in ["runId", "completion", "artifacts"] {
            assert_keeps(&before[field], &earlier[field], field);
        }
        let spoil = "cd web; rm build.log; git rm -q fix.txt; git commit -q -m Spoil";
        run.agent().step(spoil).success();
        let refused = run.agent().crew(["done"]).exits(1);
        refused.says("fix.txt is missing");
    }
}

#[test]
fn archives_restore_with_their_content() {
    for scenario in each("at-rest") {
        // A round ten years on shows that these tests do not depend on the day on which they run.
        let clock = scenario.fake_clock();
        clock.set_offset_minutes(10 * 365 * 24 * 60);
        confine_as_named(&scenario, "round-unconfined");
        scenario.crew(["start"]).success();
        scenario.unset("LD_PRELOAD");

        for id in ["archived", "archived-unconfined"] {
            let before = archived_record(&scenario, &scenario.run(id));
            let shown = scenario.crew(["status", id, "--json"]).success().json();
            assert_eq!(shown["run"]["runId"], before["runId"]);
            for field in ["cause", "notes"] {
                assert_eq!(shown["run"]["archived"][field], before["removal"][field]);
            }

            let run = resume(&scenario, id, &before, &["--restore"]);

            assert_finds_its_work(&run);
            let nested = run.agent().step("git -C api/nested log --format=%s");
            assert_eq!(nested.success().stdout, "Nested\n");
            let home = scenario
                .state_directory()
                .join("agent-homes")
                .join(&run.slug);
            assert_eq!(read(home.join("crew/conversation.txt")), "conversation\n");
            let log = ["log", "--all", "--format=%s"];
            let subjects = scenario.git(scenario.base_directory().join("api"), log);
            let stash = format!("Stash of fixture:{id}");
            let reflog = scenario.git(scenario.base_directory().join("api"), ["stash", "list"]);
            let mut lines = subjects.lines().chain(reflog.lines());
            assert!(lines.any(|line| line.ends_with(&stash)), "{stash} is lost");
        }
    }
}

#[test]
fn work_and_stashes_move_into_a_store_when_they_are_next_confined() {
    for scenario in each("at-rest") {
        scenario.confine(true);
        for id in [
            "paused",
            "paused-unconfined",
            "archived",
            "archived-unconfined",
        ] {
            let restore = id.starts_with("archived").then_some("--restore");

            scenario
                .crew(["resume", id].into_iter().chain(restore))
                .success();

            let run = scenario.run(id);
            assert_finds_its_work(&run);
            let stashes = run.agent().step("git -C api stash list --patch").success();
            stashes
                .says(format!("Stash of fixture:{id}\n"))
                .says("+stashed");
            assert!(run.store("api").is_dir(), "{id} has no store");
            let clone = scenario.base_directory().join("api");
            let registered = scenario.git(clone, ["worktree", "list"]);
            assert!(!registered.contains(&text(run.worktree("api"))));
        }
    }
}
