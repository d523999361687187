//! What tells one machine from another: its identity, which may be copied or damaged, and not its name.

use nix::sys::signal::Signal;

use super::*;

fn identity_file(scenario: &Scenario) -> std::path::PathBuf {
    scenario.state_directory().join("fleet-identity.json")
}

#[track_caller]
fn wait_until_called_a_copy(scenario: &Scenario) {
    wait_until("status to speak of a copy", || {
        let flags = status(scenario)["flags"].to_string();
        flags.contains("one of them is a copy")
    });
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
    let watcher = copy.watch();
    wait_until_called_a_copy(&copy);

    frozen.signal(Signal::SIGSTOP);
    let is_silent = "SELECT seen_at + patience < now() FROM groundcrew_machines";
    wait_until("the silence", || postgres.query(is_silent) == "t");
    watcher.stop().success();
    let _watcher = copy.watch();

    copy.source().wait_for_polls(3);
    assert_eq!(lease(&postgres, TASK), "build-1|1|f");
    copy.crew(["doctor"]).exits(1).says("one of them is a copy");
    frozen.signal(Signal::SIGCONT);
    deliver(&run);
    original.source().wait_for_event("T-1", "completed");
    std::fs::remove_file(identity_file(&copy)).unwrap();
    copy.source().add(task("T-2", &[]));
    wait_for_lease(&postgres, "fixture:T-2", "build-2|1|f");
}

#[test]
fn a_machine_that_was_taken_for_a_copy_gets_in_once_the_other_is_gone_and_a_person_says_so() {
    let postgres = Postgres::start();
    let [old, moved] = pair(&postgres);
    let old_watcher = old.watch();
    old.source().wait_for_polls(1);
    write(identity_file(&moved), read(identity_file(&old)));
    moved.source().offer([task("T-1", &[])]);
    let _watcher = moved.watch();
    wait_until_called_a_copy(&moved);
    let finding = moved.state_directory().join("fleet-copy.json");
    moved.crew(["doctor"]).exits(1).says(text(&finding));

    old_watcher.stop().success();
    std::fs::remove_file(finding).unwrap();

    wait_for_lease(&postgres, TASK, "build-2|1|f");
}

#[test]
fn a_link_to_the_state_directory_is_no_copy() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    keep_alive(&scenario);
    scenario.crew(["start"]).success();
    let link = scenario.root().join("link");
    std::os::unix::fs::symlink(scenario.state_directory().parent().unwrap(), &link).unwrap();

    let mut doctor = scenario.crew_command(["doctor"]);
    doctor.env("XDG_STATE_HOME", link);

    Output::of(doctor).success().says("as build-1");
}
