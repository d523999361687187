//! Reviews, failed checks and conflicts go back to the agent: once, and only so often.

use super::*;
use crate::operator::viewer::Viewer;

on_every_forge!(
    a_review_brings_one_follow_up_and_a_stranger_brings_none,
    three_rounds_of_failed_checks_are_the_most_without_a_person,
    a_conflict_with_the_base_is_resolved_by_the_agent,
    a_watcher_gives_feedback_to_an_open_session_once_a_slot_is_free,
);

fn a_review_brings_one_follow_up_and_a_stranger_brings_none(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.comment(&run, STRANGER, "STRANGE-COMMENT");
    web.review(
        &run,
        STRANGER,
        "REQUEST_CHANGES",
        "STRANGE",
        &[("T-1.txt", "STRANGE-LINE")],
    );
    web.review(
        &run,
        OWNER,
        "PENDING",
        "UNSENT",
        &[("T-1.txt", "UNSENT-LINE")],
    );
    poll(&scenario);
    assert_eq!(run.state(), "complete");
    assert_eq!(run.status()["pullRequests"][0]["review"], "none");
    assert_has(&flag(&run, "feedback-ignored")["message"], &[STRANGER]);

    let inline = [("T-1.txt", "RENAME-THIS <!-- HIDDEN -->")];
    web.review(&run, REVIEWER, "REQUEST_CHANGES", "NOT-YET", &inline);
    web.comment(&run, OWNER, "ALSO-THIS");
    web.comment(&run, forge.bot(), "A-BOTS-REMARK");
    let told = follow_up(&scenario, &run, 2);

    assert_has(
        &told,
        &[
            "NOT-YET",
            "RENAME-THIS",
            "T-1.txt",
            "line 1",
            "@@ -0,0 +1",
            REVIEWER,
        ],
    );
    assert_has(&told, &["ALSO-THIS", "A-BOTS-REMARK"]);
    assert!(
        ["STRANGE", "HIDDEN", "UNSENT"]
            .iter()
            .all(|it| !told.contains(it)),
        "{told}"
    );
    let launches = run.agent().launches();
    assert_eq!(launches[1].mode(), "resume");
    assert_eq!(launches[1].session_id(), launches[0].session_id());
    assert_eq!(
        run.status()["pullRequests"][0]["review"],
        "changes-requested"
    );

    let fix = finish(&run, "fix.txt");
    web.review(&run, REVIEWER, "APPROVE", "LOOKS-GOOD", &[]);
    poll(&scenario);
    poll(&scenario);
    assert_eq!(web.tip(&run.branch()), fix);
    assert_eq!(
        (run.state(), run.agent().launches().len()),
        ("complete".into(), 2)
    );
    scenario.crew(["status", "T-1"]).says("approved");
    Viewer::open(&scenario, "status --watch").wait_for(&["#1 approved, no checks"]);
}

fn three_rounds_of_failed_checks_are_the_most_without_a_person(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    let mut head = web.tip(&run.branch());
    for round in 1..=3 {
        web.set_status(&head, "failure", &format!("FAILURE-{round}"));
        let told = follow_up(&scenario, &run, round + 1);
        assert_has(&told, &["ci/tests", &format!("FAILURE-{round}")]);
        assert_eq!(told.matches("FAILURE-").count(), 1);
        head = finish(&run, &format!("fix-{round}.txt"));
        // A check that passes for a while does not renew the rounds.
        web.set_status(&head, "success", "");
        poll_until(&scenario, "the pass", || {
            run.status()["pullRequests"][0]["checks"] == "passed"
        });
    }

    web.set_status(&head, "failure", "FAILURE-4");
    web.comment(&run, forge.bot(), "A-BOTS-REMARK");
    poll_until(&scenario, "the need", || {
        flag(&run, "feedback-limit").is_object()
    });
    assert_eq!(run.state(), "complete");
    scenario
        .crew(["status"])
        .says("checks fail")
        .says("crew resume fixture:T-1");

    web.comment(&run, REVIEWER, "TRY-THE-CACHE");
    let told = follow_up(&scenario, &run, 5);
    assert_has(told, &["TRY-THE-CACHE", "FAILURE-4", "A-BOTS-REMARK"]);
    assert!(flag(&run, "feedback-limit").is_null());
}

fn a_conflict_with_the_base_is_resolved_by_the_agent(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    let theirs = web.push_as_reviewer("main", "T-1.txt", "Theirs");

    let told = follow_up(&scenario, &run, 2);

    let merge = format!("git merge {theirs:.12}");
    assert_has(told, &["conflicts with main", "T-1.txt", &merge]);
    run.agent()
        .step(&format!("cd web; {merge} -X ours --no-edit"))
        .success();
    end(&run, "Resolved");
    poll(&scenario);
    scenario.crew(["land", "T-1"]).success();
    assert_eq!(run.agent().launches().len(), 2);
    assert_eq!(
        web.look("main", "show FETCH_HEAD:T-1.txt"),
        ["Write T-1.txt"]
    );
}

fn a_watcher_gives_feedback_to_an_open_session_once_a_slot_is_free(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    scenario.slots(1);
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "one.txt", "Add one");
    run.agent().crew(["done"]).success();
    let other = scenario.start_task("T-2", &[]);
    scenario.poll_every(300);
    let _watcher = scenario.watch();

    web.comment(&run, REVIEWER, "ONE-MORE-THING");
    wait_until("the feedback to wait", || {
        flag(&run, "message-waits").is_object()
    });
    assert_eq!(run.state(), "complete");
    other.agent().crew(["done"]).success();

    crate::conversation::wait_until_heard(&run, "ONE-MORE-THING");
    scenario.source().wait_for_polls(4);
    assert_eq!(heard(&run).matches("ONE-MORE-THING").count(), 1);
}
