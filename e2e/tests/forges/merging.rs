//! `crew land` merges through the forge, and crew sees what people do there.

use super::*;

on_every_forge!(
    a_stack_of_two_merges_in_order,
    a_merge_on_the_forge_lands_the_task_and_retargets_its_dependent,
    a_merge_during_a_follow_up_is_not_missed,
    a_dependent_that_its_blocker_has_taken_in_lands_with_it,
    a_closed_pull_request_is_flagged_and_left_alone,
    only_a_person_who_names_the_task_overrules_its_checks_and_reviews,
    an_automatic_landing_waits_for_the_checks,
);

fn stack(scenario: &Scenario) -> [Run<'_>; 2] {
    scenario.configure(json!({"orchestrator": {"stackDependents": true}}));
    let first = deliver(scenario, "T-1");
    let blocked = json!({"blocked": true, "blockedBy": ["T-1"]});
    scenario.source().add(task_with("T-2", &["web"], blocked));
    poll(scenario);
    let second = scenario.run("T-2");
    finish(&second, "T-2.txt");
    [first, second]
}

fn a_stack_of_two_merges_in_order(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    verify_with(&scenario, "test -f T-1.txt");
    let [first, second] = stack(&scenario);
    let stacked = web.pull_request(&second);
    assert_eq!(stacked["base"]["ref"], first.branch());
    assert_has(
        &stacked["body"],
        &[web.pull_request(&first)["html_url"].as_str().unwrap()],
    );
    scenario
        .crew(["land", "T-2"])
        .exits(1)
        .says("must land first");
    scenario
        .crew(["land", "--all", "--dry-run"])
        .success()
        .says("Would land fixture:T-2");
    assert_eq!(web.files("main"), ["README.md"]);

    let landed = scenario.crew(["land", "--all"]).success();

    let commits = web.look("main", "rev-list --reverse FETCH_HEAD");
    assert_eq!(commits.len(), 3);
    landed.says(&commits[2][..8]);
    for ((run, id), commit) in [(&first, "T-1"), (&second, "T-2")]
        .into_iter()
        .zip(&commits[1..])
    {
        let merged = web.pull_request(run);
        assert_eq!(
            [&merged["merge_commit_sha"], &merged["base"]["ref"]],
            [commit, "main"]
        );
        let event = scenario.source().wait_for_event(id, "landed");
        assert_eq!(event["commits"][0]["commit"], **commit);
        assert_eq!(run.status()["pullRequests"][0]["state"], "merged");
    }
    assert_eq!(web.clone.tip("main").as_ref(), commits.last());
}

fn a_merge_on_the_forge_lands_the_task_and_retargets_its_dependent(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let [first, second] = stack(&scenario);
    // Git alone cannot recognise work that was altered on its way in.
    let altered = web.push_as_reviewer(&first.branch(), "T-1.txt", "Altered");
    wait_until("the forge to see it", || {
        web.pull_request(&first)["head"]["sha"] == altered
    });
    web.merge(&first);

    poll(&scenario);
    poll(&scenario);

    assert_eq!(scenario.source().events("T-1", "landed").len(), 1);
    assert_eq!(first.status()["merged"], true);
    assert_eq!(web.pull_request(&second)["base"]["ref"], "main");
    assert_eq!(
        web.look(&second.branch(), "rev-parse FETCH_HEAD^"),
        [web.tip("main")]
    );
    assert!(scenario.source().events("T-2", "landed").is_empty());
}

fn a_dependent_that_its_blocker_has_taken_in_lands_with_it(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let [first, second] = stack(&scenario);
    let work = read(second.worktree("web").join("T-2.txt"));
    // The blocker's branch shows the work before the dependent's pull request shows as merged.
    let taken = web.push_as_reviewer(&first.branch(), "T-2.txt", &work);
    poll_until(&scenario, "the commit", || {
        first.record()["completion"]["commits"]["web"] == taken
    });
    poll(&scenario);

    scenario.crew(["land", "T-1"]).success();

    poll_until(&scenario, "the dependent", || {
        second.status()["merged"] == true
    });
}

fn a_merge_during_a_follow_up_is_not_missed(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let [idle, busy] = ["T-1", "T-2"].map(|id| deliver(&scenario, id));
    for run in [&idle, &busy] {
        web.comment(run, REVIEWER, "Thanks");
        follow_up(&scenario, run, 2);
        web.merge(run);
    }
    poll(&scenario);

    end(&idle, "Nothing to do");
    finish(&busy, "more.txt");
    poll(&scenario);

    assert_eq!(scenario.source().events("T-1", "landed").len(), 1);
    assert!(scenario.source().events("T-2", "landed").is_empty());
    assert_eq!(web.pull_requests().len(), 3);
    scenario.crew(["land", "T-2"]).success();
    assert_has(web.files("main").join(" "), &["more.txt"]);
}

fn a_closed_pull_request_is_flagged_and_left_alone(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.comment(&run, REVIEWER, "We do not want this");
    web.change(&run, json!({"state": "closed"}));

    poll(&scenario);
    poll(&scenario);

    assert_has(
        &flag(&run, "pull-request-closed")["message"],
        &["closed without"],
    );
    scenario.crew(["land", "T-1"]).exits(1).says("closed");
    assert_eq!(
        (run.agent().launches().len(), web.pull_requests().len()),
        (1, 1)
    );
    assert_eq!(web.files("main"), ["README.md"]);

    scenario
        .crew(["resume", "T-1", "--message", "Try another way"])
        .success();
    run.agent().wait_for_launch(2);
    finish(&run, "other.txt");
    poll(&scenario);
    assert_eq!(web.pull_requests().len(), 2);
    assert!(flag(&run, "pull-request-closed").is_null());
}

fn only_a_person_who_names_the_task_overrules_its_checks_and_reviews(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let [pending, disputed] = ["T-1", "T-2"].map(|id| deliver(&scenario, id));
    web.set_status(&web.tip(&pending.branch()), "pending", "");
    web.review(&disputed, REVIEWER, "REQUEST_CHANGES", "No", &[]);

    let refused = scenario.crew(["land", "--all"]).exits(1);

    refused
        .says("checks have not finished")
        .says("changes are requested");
    assert_eq!(web.files("main"), ["README.md"]);
    scenario.crew(["land", "T-1", "T-2"]).success();
    poll(&scenario);
    assert_eq!(
        disputed.agent().launches().len(),
        1,
        "feedback on merged work is dropped"
    );
}

fn an_automatic_landing_waits_for_the_checks(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    verify_with(&scenario, "true");
    let automatic = json!({"web": {"landing": {"automatic": true}}});
    scenario.configure(json!({"workspace": {"repositories": automatic}}));
    let run = deliver(&scenario, "T-1");
    let head = web.tip(&run.branch());
    poll(&scenario);
    assert_eq!(
        web.files("main"),
        ["README.md"],
        "no check has had time to start"
    );

    web.set_status(&head, "pending", "");
    scenario.poll_every(1);
    (0..4).for_each(|_| poll(&scenario));
    assert_eq!(web.files("main"), ["README.md"]);
    assert_eq!(run.status()["needs"], json!([]));

    web.set_status(&head, "success", "");
    poll(&scenario);
    assert_eq!(web.files("main"), ["README.md", "T-1.txt"]);
}
