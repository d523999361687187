//! A database that is wrongly named, wrongly set up or behind TLS, and the secret that names it.

use super::*;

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

/// It takes only TLS, with a certificate for `localhost` that it has signed itself.
fn start_with_tls(constraints: &str) -> Postgres {
    Postgres::start_with(|data| {
        let mut openssl = std::process::Command::new("openssl");
        let line = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.crt \
                    -addext subjectAltName=DNS:localhost -addext";
        openssl.args(line.split_whitespace()).current_dir(data);
        openssl.arg(format!("basicConstraints={constraints}"));
        Output::of(openssl).success();
        write(
            data.join("pg_hba.conf"),
            "hostssl all all 127.0.0.1/32 scram-sha-256",
        );
        vec!["ssl = on".into()]
    })
}

#[test]
fn a_certificate_that_cannot_serve_is_explained() {
    let postgres = start_with_tls("CA:TRUE");
    let scenario = machine(&postgres, "build-1");
    let named = postgres.url().replace("127.0.0.1", "localhost");

    for (file, fault) in [
        ("server.crt", "basicConstraints=CA:FALSE"),
        ("server.key", "it has no certificate"),
        ("missing.crt", "cannot be read"),
    ] {
        let file = text(postgres.data().join(file));
        scenario.set(
            "GROUNDCREW_FLEET_URL",
            format!("{named}?sslrootcert={file}"),
        );
        scenario.crew(["doctor"]).exits(1).says(fault);
    }
}

#[test]
fn tls_is_used_and_the_certificate_is_checked() {
    let postgres = start_with_tls("CA:FALSE");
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
        let refused = scenario.crew(["doctor"]).exits(1);
        refused.says("certificate").says("sslrootcert");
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
