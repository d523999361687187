//! What tells one machine from another: its identity, which may be copied or damaged, and not its name.

use nix::sys::signal::Signal;

use super::*;

fn identity_file(scenario: &Scenario) -> std::path::PathBuf {
    scenario.state_directory().join("fleet-identity.json")
}

#[test]
fn two_machines_with_one_name_are_still_two() {
    let postgres = Postgres::start();
    let [first, second] = ["ubuntu"; 2].map(|name| machine(&postgres, name));
    first.start_task("T-1", &["web"]);
    second.source().offer([task("T-1", &["web"])]);
    let warning = "another machine is called ubuntu";
    first.crew(["doctor"]).never_says(warning);

    second.crew(["doctor"]).says(warning).says("fleet.machine");
    second.crew(["start"]).success().says("ubuntu");
    second
        .crew(["status", "--fleet"])
        .success()
        .matches("ubuntu.*id [0-9a-f]{8}");

    second.run("T-1").assert_absent();
}

#[test]
fn doctor_finds_the_damaged_identity_that_keeps_tasks_from_starting() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    write(identity_file(&scenario), "{");
    scenario.source().offer([task("T-1", &[])]);

    for command in ["start", "doctor"] {
        let output = scenario.crew([command]).exits(1);
        output.says("fleet-identity.json").says("restore it");
    }
}

#[test]
fn a_copy_of_a_machines_state_is_noticed() {
    let postgres = Postgres::start();
    let [first, second] = pair(&postgres);
    keep_alive(&first);
    first.start_task("T-1", &["web"]);
    write(identity_file(&second), read(identity_file(&first)));
    second.source().offer([task("T-1", &["web"])]);

    second.crew(["start"]).exits(1).says("fleet-identity.json");

    second.wait_for_no_host();
    second.run("T-1").assert_absent();
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
    second.crew(["doctor"]).exits(1).says("fleet-identity.json");
    first.crew(["doctor"]).success();
}

#[test]
fn a_copy_that_has_seen_its_original_at_work_never_takes_its_place() {
    let postgres = Postgres::start();
    let [original, copy] = pair(&postgres);
    let mut frozen = original.watch();
    let run = original.start_task("T-1", &["web"]);
    write(identity_file(&copy), read(identity_file(&original)));
    let _watcher = copy.watch();
    wait_for_renewals(&postgres, 4);

    frozen.signal(Signal::SIGSTOP);

    let long_silent = "SELECT seen_at + patience + interval '2 s' < now() FROM groundcrew_machines";
    wait_until("the silence", || postgres.query(long_silent) == "t");
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
    frozen.signal(Signal::SIGCONT);
    deliver(&run);
    original.source().wait_for_event("T-1", "completed");

    let flag = wait_for_flag(&copy, "dispatch-impeded").to_string();
    assert!(flag.contains("one of them is a copy"), "{flag}");
    std::fs::remove_file(identity_file(&copy)).unwrap();
    copy.source().add(task("T-2", &[]));
    wait_for_lease(&postgres, "fixture:T-2", "build-2|1|f");
}
