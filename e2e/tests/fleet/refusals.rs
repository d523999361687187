//! A database that answers, and refuses to write.

use super::*;

/// A machine whose role may do anything with the fleet's tables, until a privilege is revoked.
fn guest(postgres: &Postgres) -> Scenario {
    let scenario = machine(postgres, "build-1");
    scenario.crew(["start"]).success();
    scenario.wait_for_no_host();
    postgres.query(
        "CREATE ROLE guest LOGIN PASSWORD 'guest';
         GRANT ALL ON ALL TABLES IN SCHEMA public TO guest",
    );
    let login = format!("crew:{}", Postgres::PASSWORD);
    let url = postgres.url().replace(&login, "guest:guest");
    scenario.set("GROUNDCREW_FLEET_URL", url);
    scenario
}

#[test]
fn a_missing_privilege_is_no_outage_and_doctor_finds_it() {
    let postgres = Postgres::start();
    let scenario = guest(&postgres);
    postgres.query("REVOKE INSERT ON groundcrew_leases FROM guest");
    scenario.source().offer([task("T-1", &[])]);

    let _watcher = scenario.watch();

    wait_for_verdict(&scenario.run("T-1"), "permission denied");
    wait_for_renewals(&postgres, 2);
    assert!(scenario.logged("fleet_unreachable").is_empty());
    scenario.crew(["doctor"]).exits(1).says("may not write");
}

#[test]
fn a_machine_whose_renewals_are_refused_takes_no_lease_and_says_why() {
    let postgres = Postgres::start();
    let scenario = guest(&postgres);
    let _watcher = scenario.watch();
    wait_for_renewals(&postgres, 2);

    postgres.query("REVOKE INSERT ON groundcrew_machines FROM guest");

    scenario.wait_for_log("fleet_unreachable");
    scenario.source().add(task("T-1", &[]));
    scenario.source().wait_for_polls(3);
    assert_eq!(lease(&postgres, TASK), "");
    let flag = wait_for_flag(&scenario, "dispatch-impeded").to_string();
    assert!(flag.contains("permission denied"), "{flag}");
    postgres.query("GRANT INSERT ON groundcrew_machines TO guest");
    scenario.run("T-1").wait_for_state("running");
}

#[test]
fn status_and_doctor_both_name_a_server_that_is_read_only() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(1);

    postgres.query("ALTER SYSTEM SET default_transaction_read_only = on");
    postgres.query("SELECT pg_reload_conf()");

    scenario.wait_for_log("fleet_unreachable");
    scenario.crew(["doctor"]).exits(1).says("is read-only");
    let flag = wait_for_flag(&scenario, "dispatch-impeded").to_string();
    assert!(flag.contains("read-only"), "{flag}");
}
