//! What follows a pull request that was squashed, closed or replaced, and feedback that was not mended.

use super::*;

on_every_forge!(
    a_follow_up_can_undo_part_of_what_was_squashed,
    a_person_may_close_one_and_open_another,
    a_closing_before_a_resume_does_not_hold_the_new_work_back,
    feedback_that_a_closing_dropped_comes_after_the_reopening,
    a_failure_that_the_agent_leaves_as_it_is_needs_a_person,
    an_agent_cannot_amend_a_reviewers_change_away,
);

#[track_caller]
fn resume(scenario: &Scenario, run: &Run) {
    let resume = ["resume", "T-1", "--message", "Go on"];
    scenario.crew(resume).success();
    run.agent().wait_for_launch(2);
}

fn a_follow_up_can_undo_part_of_what_was_squashed(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "debug.txt", "Add a probe");
    finish(&run, "feature.txt");
    resume(&scenario, &run);
    web.merge(&run);
    run.agent().step("cd web; git rm debug.txt").success();
    finish(&run, "more.txt");
    poll(&scenario);

    scenario.crew(["land", "T-1"]).success();

    assert_eq!(web.files("main"), ["README.md", "feature.txt", "more.txt"]);
}

fn a_person_may_close_one_and_open_another(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.change(&run, json!({"state": "closed"}));
    poll(&scenario);

    let theirs = json!({"title": "Mine", "body": "", "head": run.branch(), "base": "main"});
    let theirs = web.call(OWNER, "POST", "pulls", theirs);
    poll(&scenario);

    assert_eq!(run.status()["pullRequests"][0]["url"], theirs["html_url"]);
    assert!(flag(&run, "pull-request-closed").is_null());
}

fn a_closing_before_a_resume_does_not_hold_the_new_work_back(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.push_as_reviewer(&run.branch(), "other.txt", "Theirs");
    web.change(&run, json!({"state": "closed"}));
    resume(&scenario, &run);
    finish(&run, "other.txt");

    // No pull request is open, and the agent still hears of the clash.
    let told = follow_up(&scenario, &run, 3);

    let merge = format!("git merge {:.12}", web.tip(&run.branch()));
    assert_has(told, &[&merge]);
    let step = format!("cd web; {merge} -X ours --no-edit");
    run.agent().step(&step).success();
    end(&run, "Merged");
    poll(&scenario);
    assert_eq!(web.pull_requests().len(), 2);
}

fn feedback_that_a_closing_dropped_comes_after_the_reopening(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    scenario.slots(1);
    let run = deliver(&scenario, "T-1");
    let other = scenario.start_task("T-2", &[]);
    web.comment(&run, REVIEWER, "ONE-MORE-THING");
    poll(&scenario);
    web.change(&run, json!({"state": "closed"}));
    poll(&scenario);
    end(&other, "Done");
    poll(&scenario);
    assert_eq!(run.state(), "complete");

    web.change(&run, json!({"state": "open"}));

    assert_has(follow_up(&scenario, &run, 2), &["ONE-MORE-THING"]);
}

fn a_failure_that_the_agent_leaves_as_it_is_needs_a_person(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    let head = web.tip(&run.branch());
    web.set_status(&head, "failure", "FAILURE");
    follow_up(&scenario, &run, 2);
    end(&run, "That test is flaky");

    poll(&scenario);

    assert_has(&flag(&run, "feedback-limit")["message"], &["mending"]);
    web.set_status(&head, "success", "");
    poll(&scenario);
    assert_eq!(run.status()["needs"], json!([]));
}

fn an_agent_cannot_amend_a_reviewers_change_away(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    let theirs = web.push_as_reviewer(&run.branch(), "polish.txt", "Theirs");
    poll_until(&scenario, "the commit", || {
        run.record()["completion"]["commits"]["web"] == theirs
    });
    resume(&scenario, &run);
    let amend = "cd web; git mv polish.txt mine.txt; git commit --amend --no-edit";
    run.agent().step(amend).success();
    end(&run, "Amended");

    poll(&scenario);

    assert_eq!(
        web.files(&run.branch()),
        ["README.md", "T-1.txt", "mine.txt", "polish.txt"]
    );
}

#[test]
fn changes_count_as_requested_while_gitea_will_not_say_who_may_write() {
    let forge = Forge::start(forge::Kind::Gitea);
    let scenario = scenario(&forge);
    let web = forge.host(&scenario, "web", "");
    scenario.set("GITEA_TOKEN", forge.token(REVIEWER));
    let run = deliver(&scenario, "T-1");
    let access = format!("collaborators/{STRANGER}");
    web.call(OWNER, "PUT", &access, json!({"permission": "write"}));
    web.review(&run, STRANGER, "REQUEST_CHANGES", "No", &[]);

    let refused = scenario.crew(["land", "--all"]).exits(1);

    refused.says("changes are requested");
}
