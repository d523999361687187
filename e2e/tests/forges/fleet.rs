//! In a fleet, only the machine with the lease pushes.

use super::forge::Kind;
use super::*;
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
    postgres.serve();
    poll(&first);
    assert_eq!(
        [web.tip(&kept.branch()), web.tip(&lost.branch())],
        [&*commit, ""]
    );
    assert_eq!(web.pull_requests().len(), 1);
    assert_has(flag(&lost, "lease-lost"), &["build-2"]);
}
