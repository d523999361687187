//! In a fleet, only the machine with the lease pushes, and a takeover moves the issue's claim.

use super::forge::Kind;
use super::gitea_issues::{file_issue, run_of, with_issues};
use super::*;
use crate::fleet::silence::take_over_after;
use crate::fleet::{join, wait_for_flag};

#[test]
fn a_push_waits_for_the_database_and_never_comes_after_a_takeover() {
    let (forge, postgres) = (Forge::start(Kind::Gitea), Postgres::start());
    let (first, second) = (scenario(&forge), Scenario::sandboxed());
    join(&first, &postgres, "build-1");
    join(&second, &postgres, "build-2");
    let web = forge.host(&first, "web", "");
    let [kept, lost] = ["T-1", "T-2"].map(|id| first.start_task(id, &["web"]));
    first.wait_for_no_host();
    second.source().offer([task("T-2", &[])]);
    wait_for_flag(&second, "machine-silent");
    second.crew(["start", "T-2", "--force"]).success();
    postgres.crash();

    let commit = finish(&kept, "kept.txt");
    finish(&lost, "lost.txt");

    assert_eq!([web.tip(&kept.branch()), web.tip(&lost.branch())], ["", ""]);
    // The forge is not at fault, however long this lasts.
    for _ in 0..3 {
        first.crew(["start"]).success();
    }
    assert_eq!(kept.status()["needs"], json!([]));
    postgres.serve();
    poll(&first);
    assert_eq!(
        [web.tip(&kept.branch()), web.tip(&lost.branch())],
        [&*commit, ""]
    );
    assert_eq!(web.pull_requests().len(), 1);
    assert_has(flag(&lost, "lease-lost"), &["build-2"]);
}

#[test]
fn a_silent_machines_issue_is_taken_over_unless_a_person_has_withdrawn_it() {
    let (forge, postgres) = (Forge::start(Kind::Gitea), Postgres::start());
    let [first, second] = ["build-1", "build-2"].map(|name| {
        let scenario = with_issues(&forge);
        join(&scenario, &postgres, name);
        scenario
    });
    let web = forge.host(&first, "web", "");
    second.repo("web");
    let [wanted, withdrawn] = ["Wanted", "Withdrawn"].map(|it| file_issue(&web, OWNER, it));
    poll(&first);
    web.call(
        OWNER,
        "PUT",
        &format!("issues/{withdrawn}/labels"),
        json!({"labels": []}),
    );
    take_over_after(&second, 1);
    second.poll_every(1_000);

    let _watcher = second.watch();

    second.wait_for_log("run_started");
    wait_until("the other claim's refusal", || {
        json!(second.logged("dispatch_skip"))
            .to_string()
            .contains("not opted in")
    });
    run_of(&second, wanted).wait_for_state("running");
    assert_eq!(second.runs().len(), 1);
    let comments = web.call(
        OWNER,
        "GET",
        &format!("issues/{wanted}/comments"),
        Value::Null,
    );
    assert_has(comments, &["its machine went silent"]);
}
