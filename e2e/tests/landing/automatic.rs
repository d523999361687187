//! `landing.automatic`.

use super::*;

#[test]
fn each_verified_delivery_lands_and_one_that_fails_is_tried_once() {
    let scenario = scenario();
    let (web, api) = (scenario.repo("web"), scenario.repo("api"));
    let automatic = json!({"verifyCommands": [NOT_BOTH], "landing": {"automatic": true}});
    configure_repo(&scenario, "web", automatic);
    scenario.poll_every(200);
    let _watcher = scenario.watch();
    let second = scenario.start_task("T-2", &["web"]);

    deliver(&scenario, "T-1", &["web"], "one.txt");
    scenario.source().wait_for_event("T-1", "landed");
    second.agent().commit("web", "two.txt", "T-2");
    second.agent().crew(["done"]).success();
    deliver(&scenario, "T-3", &["api", "web"], "both.txt");
    wait_until("the refusal", || needs(&second) == ["not-landed"]);

    let verifications = scenario.logged("landing_verified").len();
    scenario.source().wait_for_polls(3);
    assert_eq!(scenario.logged("landing_verified").len(), verifications);
    assert_eq!(landed_files(&scenario, &web), ["one.txt"]);
    assert!(landed_files(&scenario, &api).is_empty());
}

#[test]
fn without_verify_commands_nothing_lands_by_itself_and_status_says_why() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"landing": {"automatic": true}}));
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");

    scenario.crew(["start"]).success();

    assert!(landed_files(&scenario, &web).is_empty());
    assert_eq!(needs(&run), ["not-landed"]);
    scenario.crew(["status"]).success().says("verifyCommands");
}
