//! A delivery is pushed, and gets one pull request in each repo.

use super::*;

on_every_forge!(
    a_delivery_gets_one_pull_request_with_its_summary_and_evidence,
    two_repos_are_cross_linked_and_one_elsewhere_is_not_pushed,
    a_forge_that_is_down_only_delays,
    a_branch_of_the_users_is_pushed_only_into_its_pull_request,
    a_task_that_runs_again_replaces_its_own_earlier_branch,
);

fn a_delivery_gets_one_pull_request_with_its_summary_and_evidence(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    verify_with(&scenario, "test -f one.txt");
    let ticket = json!({"title": "Add one", "url": "https://tracker.example/T-1"});
    scenario.source().add(task_with("T-1", &["web"], ticket));
    poll(&scenario);
    let run = scenario.run("T-1");
    run.agent().commit("web", "wrong.txt", "Begin");
    run.agent().crew(["done"]).exits(1);
    poll(&scenario);
    assert_eq!(web.tip(&run.branch()), "", "it was not verified");

    let commit = run.agent().commit("web", "one.txt", "Add one");
    let summary = "Added it <!-- crew:end --> for @everyone";
    let done = run.agent().crew(["done", "--message", summary]).success();

    let opened = web.pull_request(&run);
    let url = opened["html_url"].as_str().unwrap();
    done.says(url);
    assert_eq!(web.tip(&run.branch()), commit);
    assert_eq!(
        [&opened["title"], &opened["base"]["ref"]],
        ["Add one", "main"]
    );
    let evidence = format!("`test -f one.txt` passed in web at {commit:.12}");
    let body = opened["body"].as_str().unwrap();
    assert_has(
        body,
        &["Added it", "`@everyone`", &evidence, "tracker.example/T-1"],
    );
    let artifact = &scenario.source().wait_for_event("T-1", "completed")["artifacts"][0];
    assert_eq!([&artifact["kind"], &artifact["locator"]], ["pr", url]);
    let status = run.status();
    assert_eq!(status["reported"]["artifacts"][0]["locator"], url);
    assert_eq!(status["pullRequests"][0]["state"], "open");
    scenario.crew(["status"]).says(url).says("no review yet");

    let edited = json!({"title": "A better title", "body": format!("MINE\n\n{body}\n\nMINE TOO")});
    web.change(&run, edited);
    let later = finish(&run, "two.txt");
    poll(&scenario);
    assert_eq!(web.pull_requests().len(), 1);
    assert_eq!(web.tip(&run.branch()), later);
    let updated = web.pull_request(&run);
    assert_eq!(updated["title"], "A better title");
    assert_has(
        &updated["body"],
        &["MINE", "MINE TOO", "I wrote two.txt", &later[..12]],
    );
    assert_eq!(updated["body"].to_string().matches("Added it").count(), 1);
    let completions = scenario.source().events("T-1", "completed");
    assert_eq!(completions[1]["artifacts"][0]["locator"], url);
}

fn two_repos_are_cross_linked_and_one_elsewhere_is_not_pushed(forge: &Forge) {
    let scenario = scenario(forge);
    let [web, api, untouched] = ["web", "api", "docs"].map(|it| forge.host(&scenario, it, ""));
    let elsewhere = scenario.repo("other");
    let run = scenario.start_task("T-1", &["web", "api", "docs", "other"]);
    for repo in ["web", "api", "other"] {
        run.agent().commit(repo, "one.txt", "Add one");
    }
    end(&run, "Done");
    poll(&scenario);

    let [one, other] = [&web, &api].map(|it| it.pull_request(&run));
    assert_has(&one["body"], &[other["html_url"].as_str().unwrap()]);
    assert_has(&other["body"], &[one["html_url"].as_str().unwrap()]);
    assert_eq!(untouched.tip(&run.branch()), "");
    assert_eq!(elsewhere.git(["ls-remote", "origin", &run.branch()]), "");

    scenario.crew(["land", "T-1"]).success();
    assert!(
        [&web, &api]
            .iter()
            .all(|it| it.pull_request(&run)["merged_at"].is_string())
    );
    assert_has(
        scenario.git(&elsewhere.remote, ["ls-tree", "main"]),
        &["one.txt"],
    );
    let landed = scenario.source().wait_for_event("T-1", "landed");
    assert_eq!(landed["commits"].as_array().unwrap().len(), 3);
}

fn a_forge_that_is_down_only_delays(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = scenario.start_task("T-1", &["web"]);
    forge.set_down(true);

    let commit = finish(&run, "one.txt");

    assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
    scenario.source().wait_for_event("T-1", "completed");
    scenario.wait_for_no_host();
    assert_has(
        &flag(&run, "pull-request-delayed")["message"],
        &["crew will try again"],
    );
    scenario.crew(["land", "T-1"]).exits(1);
    poll_until(&scenario, "a need", || flag(&run, "not-pushed").is_object());

    forge.set_down(false);
    poll(&scenario);
    poll(&scenario);
    assert_eq!(web.tip(&run.branch()), commit);
    let url = web.pull_request(&run)["html_url"].take();
    let notes = scenario.source().events("T-1", "progress");
    assert_eq!(notes.len(), 1);
    assert_has(&notes[0]["note"], &[url.as_str().unwrap()]);
    assert!(flag(&run, "not-pushed").is_null() && flag(&run, "pull-request-delayed").is_null());
}

fn a_branch_of_the_users_is_pushed_only_into_its_pull_request(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    web.clone.git(["push", "origin", "main:refs/heads/release"]);
    let before = web.push_as_reviewer("release", "notes.txt", "Notes");
    (scenario.source()).add(task_with("T-1", &["web"], json!({"branch": "release"})));
    poll(&scenario);
    let run = scenario.run("T-1");
    let commit = finish(&run, "one.txt");
    poll(&scenario);

    assert_eq!(web.tip("release"), before);
    assert_has(
        &flag(&run, "pull-request-delayed")["message"],
        &["your branch release"],
    );

    let theirs = json!({"title": "Mine", "body": "MY WORDS", "head": "release", "base": "main"});
    web.call(OWNER, "POST", "pulls", theirs);
    poll(&scenario);
    assert_eq!(web.tip("release"), commit);
    let [only] = &web.pull_requests()[..] else {
        panic!("one pull request");
    };
    assert_has(&only["body"], &["MY WORDS", "I wrote one.txt"]);
}

fn a_task_that_runs_again_replaces_its_own_earlier_branch(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    let again = |file: &str| {
        scenario.crew(["cleanup", "T-1", "--force"]).success();
        scenario.source().offer([task("T-1", &["web"])]);
        scenario.crew(["start", "T-1", "--force"]).success();
        finish(&run, file);
        poll(&scenario);
        assert_eq!(web.files(&run.branch()), ["README.md", file]);
    };

    again("second.txt");
    assert_eq!(web.pull_requests().len(), 1);

    web.change(&run, json!({"state": "closed"}));
    again("third.txt");
    assert_eq!(web.pull_requests().len(), 2);
}
