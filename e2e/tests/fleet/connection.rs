//! A database that is down, wrongly named or behind TLS, and the secret that names it.

use super::*;
use crate::conversation::{listening, say, wait_until_heard};

#[test]
fn while_the_database_is_down_nothing_starts_and_agents_carry_on() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let _watcher = scenario.watch();
    let run = scenario.start_task("T-1", &["web"]);

    postgres.crash();

    scenario.source().add(task("T-2", &["web"]));
    let flag = wait_for_flag(&scenario, "dispatch-impeded");
    assert!(flag.to_string().contains("the fleet's database"), "{flag}");
    wait_for_verdict(&scenario.run("T-2"), "the fleet's database");
    scenario.crew(["start", "T-2", "--force"]).exits(1);
    scenario
        .crew(["status", "--fleet"])
        .exits(1)
        .says("crew doctor");
    deliver(&run).says("the writeback is saved");
    let shown = scenario.crew(["status", "T-1"]).success();
    shown
        .says("pending writeback")
        .never_says("the source last said");
    assert!(scenario.source().events("T-1", "completed").is_empty());
    assert!(scenario.source().history("T-2").is_empty());

    postgres.serve();

    scenario.source().wait_for_event("T-1", "completed");
    scenario.run("T-2").wait_for_state("running");
    scenario.wait_for_log("fleet_reached");
}

#[test]
fn an_outage_that_only_a_listing_met_is_followed_by_a_poll() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    keep_alive(&scenario);
    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(1);
    wait_for_renewals(&postgres, 1);
    postgres.crash();
    scenario.source().add(task("T-1", &[]));

    let refreshed = scenario.crew(["status", "--refresh"]);
    postgres.serve();

    refreshed.says("the fleet's database");
    scenario.run("T-1").wait_for_state("running");
}

#[test]
fn without_a_watcher_status_says_what_confirms_a_lease() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);
    postgres.crash();
    deliver(&run);
    scenario.wait_for_no_host();
    postgres.serve();
    assert_eq!(run.status()["flags"][1]["hint"], "crew start");

    scenario.crew(["start"]).success();

    wait_for_unconfirmed_lease(&run, false);
}

#[test]
fn a_missing_privilege_is_no_outage_and_doctor_finds_it() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    scenario.crew(["start"]).success();
    scenario.wait_for_no_host();
    postgres.query(
        "CREATE ROLE guest LOGIN PASSWORD 'guest';
         GRANT ALL ON ALL TABLES IN SCHEMA public TO guest;
         REVOKE INSERT ON groundcrew_leases FROM guest",
    );
    let login = format!("crew:{}", Postgres::PASSWORD);
    let url = postgres.url().replace(&login, "guest:guest");
    scenario.set("GROUNDCREW_FLEET_URL", url);
    scenario.source().offer([task("T-1", &[])]);

    let _watcher = scenario.watch();

    wait_for_verdict(&scenario.run("T-1"), "permission denied");
    wait_for_renewals(&postgres, 2);
    assert!(scenario.logged("fleet_unreachable").is_empty());
    scenario.crew(["doctor"]).exits(1).says("may not write");
}

#[test]
fn a_message_for_a_finished_run_waits_for_the_database_and_says_so() {
    let postgres = Postgres::start();
    let scenario = listening(Scenario::sandboxed());
    join(&scenario, &postgres, "build-1");
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    let first = run.record()["runId"].take();
    postgres.crash();
    let _watcher = scenario.watch();

    say(&scenario, "T-1", &["ONE-MORE-THING"]);

    wait_for_unconfirmed_lease(&run, true);
    scenario.source().wait_for_polls(3);
    assert_eq!(run.record()["runId"], first);
    let events = run.events();
    let noted = events.iter().filter(|it| *it == "lease_unconfirmed");
    assert_eq!(noted.count(), 1);
    assert_eq!(scenario.logged("task_waits").len(), 1);
    postgres.serve();
    wait_until_heard(&run, "ONE-MORE-THING");
    wait_for_unconfirmed_lease(&run, false);
}

/// Returns the watcher, once the task's hook has ended while the database is down.
fn end_hook_in_outage(scenario: &Scenario, postgres: &Postgres) -> Background {
    let hook = "touch entered; until [ -f open ]; do sleep 0.1; done";
    scenario.configure(json!({"workspace": {"prepareWorktree": hook}}));
    scenario.source().offer([task("T-1", &["web"])]);
    let (watcher, worktree) = (scenario.watch(), || scenario.run("T-1").worktree("web"));
    wait_until("the hook", || worktree().join("entered").exists());
    scenario.configure(json!({"workspace": {"prepareWorktree": null}}));
    postgres.crash();
    write(worktree().join("open"), "");
    scenario.wait_for_log("lease_unconfirmed");
    watcher
}

#[test]
fn a_task_whose_hook_ends_during_an_outage_gets_its_agent_only_afterwards() {
    for is_outage_long in [false, true] {
        let postgres = Postgres::start();
        let scenario = machine(&postgres, "build-1");
        let run = scenario.run("T-1");

        let _watcher = end_hook_in_outage(&scenario, &postgres);

        if is_outage_long {
            wait_until("the start to be undone", || !run.record_file().exists());
            scenario
                .crew(["status", "T-1"])
                .says("its run was undone or removed");
        }
        assert!(!run.has_session());
        postgres.serve();
        run.wait_for_state("running");
        run.agent().wait_for_launch(1);
        assert_eq!(run.agent().launches().len(), 1);
        if is_outage_long {
            let release = scenario.source().wait_for_event("T-1", "completed");
            assert_eq!(release["message"], "its lease could not be confirmed");
        }
    }
}

#[test]
fn a_cleanup_stops_a_task_that_waits_for_its_lease() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    keep_alive(&scenario);
    let _watcher = end_hook_in_outage(&scenario, &postgres);
    wait_for_unconfirmed_lease(&scenario.run("T-1"), true);

    scenario.crew(["cleanup", "T-1", "--force"]).success();

    postgres.serve();
    let stop = scenario.source().wait_for_event("T-1", "completed");
    assert!(stop["message"].to_string().contains("cleanup"), "{stop}");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scenario = Scenario::new();
    scenario.configure(json!({"fleet": {}}));
    scenario.set(
        "GROUNDCREW_FLEET_URL",
        format!("postgres://crew@{}", silent.local_addr().unwrap()),
    );
    scenario.source().offer([task("T-1", &[])]);

    scenario.crew(["start"]).exits(1).says("did not answer");

    scenario.run("T-1").assert_absent();
}

#[test]
fn doctor_names_each_fault_and_never_the_url() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let url = postgres.url();
    scenario
        .crew(["doctor"])
        .success()
        .matches("fleet.*build-1.*PostgreSQL 18");
    assert_eq!(
        postgres.query("SELECT to_regclass('groundcrew_leases')"),
        ""
    );
    postgres.query("CREATE ROLE guest LOGIN PASSWORD 'guest'");

    for (url, fault) in [
        (String::new(), "GROUNDCREW_FLEET_URL is not set"),
        (
            url.replace("postgres://", "mysql://"),
            "is not a PostgreSQL URL",
        ),
        (
            format!("{url}?{}=1", Postgres::PASSWORD),
            "is not a PostgreSQL URL",
        ),
        (
            url.replace("crew:", "crew:x"),
            "password authentication failed",
        ),
        (url.replace("/postgres", "/other"), "does not exist"),
        (format!("{url}?sslmode=require"), "does not support TLS"),
        (
            url.replace(&format!("crew:{}", Postgres::PASSWORD), "guest:guest"),
            "may not create tables",
        ),
    ] {
        scenario.set("GROUNDCREW_FLEET_URL", url);
        scenario
            .crew(["doctor"])
            .exits(1)
            .says(fault)
            .never_says(Postgres::PASSWORD);
    }
    scenario.crew(["start"]).says("may not create tables");
}

#[test]
fn doctor_finds_the_damaged_identity_that_keeps_tasks_from_starting() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    write(scenario.state_directory().join("fleet-identity.json"), "{");
    scenario.source().offer([task("T-1", &[])]);

    for command in ["start", "doctor"] {
        let output = scenario.crew([command]).exits(1);
        output.says("fleet-identity.json").says("restore it");
    }
}

#[test]
fn tls_is_used_and_the_certificate_is_checked() {
    let postgres = Postgres::start_with(|data| {
        let mut openssl = std::process::Command::new("openssl");
        let line = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.crt \
                    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        openssl.args(line.split_whitespace()).current_dir(data);
        Output::of(openssl).success();
        write(
            data.join("pg_hba.conf"),
            "hostssl all all 127.0.0.1/32 scram-sha-256",
        );
        vec!["ssl = on".into()]
    });
    let scenario = machine(&postgres, "build-1");
    let certificate = text(postgres.data().join("server.crt"));
    let named = postgres.url().replace("127.0.0.1", "localhost");

    for untrusted in [
        format!("{named}?sslmode=require"),
        format!(
            "{}?sslmode=verify-full&sslrootcert={certificate}",
            postgres.url()
        ),
    ] {
        scenario.set("GROUNDCREW_FLEET_URL", untrusted);
        scenario.crew(["doctor"]).exits(1).says("certificate");
    }
    scenario.set(
        "GROUNDCREW_FLEET_URL",
        format!("{named}?sslmode=verify-full&sslrootcert={certificate}"),
    );

    scenario.crew(["doctor"]).success().says("over TLS");
    scenario.start_task("T-1", &["web"]);
}

#[test]
fn the_url_reaches_no_sandbox_log_or_file() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let repo = json!({"verifyCommands": ["env >/dev/stderr; false"]});
    scenario.configure(
        json!({"workspace": {"prepareWorktree": "env >hook.env", "repositories": {"web": repo}}}),
    );
    scenario.configure(json!({"notifications": {"enabled": true, "command": "env >notified.env"}}));
    scenario.set("GROUNDCREW_VERBOSE", "1");
    let watcher = scenario.watch();
    let run = scenario.start_task("T-1", &["web"]);
    run.agent()
        .step("cat /proc/*/environ >seen.env 2>/dev/null || true")
        .success();
    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent()
        .crew(["done", "--allow-dirty"])
        .exits(1)
        .says("PATH=")
        .never_says(Postgres::PASSWORD);
    let notified = scenario.config_directory().join("notified.env");
    wait_until("a notification", || {
        notified.exists() && read(&notified).contains("PATH=")
    });
    postgres.crash();
    scenario.wait_for_log("fleet_unreachable");

    watcher.stop().never_says(Postgres::PASSWORD);

    assert!(read(run.worktree("web").join("hook.env")).contains("PATH="));
    let search = format!("grep -rlD skip {} .", Postgres::PASSWORD);
    assert_eq!(scenario.shell(scenario.home(), &search).exits(1).stdout, "");
    assert!(
        !json!(scenario.source().calls())
            .to_string()
            .contains("FLEET")
    );
}

#[test]
fn no_setting_or_manifest_can_ask_for_the_url() {
    let scenario = Scenario::new();
    for key in ["passEnvironment", "hookEnvironment"] {
        scenario.configure(json!({"sandbox": {key: ["GROUNDCREW_FLEET_URL"]}}));
        scenario
            .crew(["doctor"])
            .exits(1)
            .says("only crew itself gets");
        scenario.configure(json!({"sandbox": null}));
    }
    scenario
        .source()
        .manifest(json!({"secrets": ["GROUNDCREW_FLEET_URL"]}));
    scenario
        .crew(["doctor"])
        .exits(1)
        .says("only crew itself gets");
}

#[test]
fn tables_from_a_newer_crew_stop_an_older_one() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    scenario.crew(["start"]).success();
    scenario.wait_for_no_host();
    postgres.query("UPDATE groundcrew_schema SET version = 99");
    scenario.source().offer([task("T-1", &["web"])]);

    scenario.crew(["start"]).exits(1).says("upgrade crew");

    scenario.run("T-1").assert_absent();
}

#[test]
fn an_outage_uses_up_none_of_an_automatic_landings_tries() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let repo = json!({"verifyCommands": ["true"], "landing": {"automatic": true}});
    scenario.configure(json!({"workspace": {"repositories": {"web": repo}}}));
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    postgres.crash();
    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(10);

    postgres.serve();

    wait_until("the landing", || run.status()["merged"] == true);
}
