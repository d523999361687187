//! A machine whose git or tmux hangs still renews, and tells the fleet nothing untrue.

use std::fs::File;
use std::path::PathBuf;

use nix::sys::signal::Signal;

use super::*;

/// Gives the run a commit that cannot be published until the file is dropped.
fn make_git_hang(run: &Run) -> File {
    let store = File::open(run.store("web")).unwrap();
    store.lock().unwrap();
    run.agent().commit("web", "more.txt", "More");
    store
}

/// While the returned file exists, each probe of tmux adds its process id to it and waits.
fn install_hanging_tmux(scenario: &Scenario) -> PathBuf {
    let file = scenario.root().join("hangs");
    let [tmux, hangs] = [which::which("tmux").unwrap(), file.clone()].map(|it| quote(text(it)));
    let script = format!(
        r#"#!/bin/sh
        case $* in *list-panes*)
            [ ! -e {hangs} ] || echo $$ >>{hangs}
            while [ -e {hangs} ]; do sleep 0.1; done
        esac
        exec {tmux} "$@""#
    );
    scenario.install("tmux", &script);
    file
}

#[test]
fn a_git_that_hangs_neither_silences_a_machine_nor_hides_its_other_runs() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let stuck = scenario.start_task("T-1", &["web"]);
    let other = scenario.start_task("T-2", &[]);
    deliver(&stuck);
    let _watcher = scenario.watch();

    let hanging = make_git_hang(&stuck);

    wait_for_renewals(&postgres, 3);
    let failure = ["done", "--outcome", "failed"];
    other.agent().crew(failure).success();
    wait_for_need(&scenario, "fixture:T-2", "failed");
    drop(hanging);
    wait_for_need(&scenario, TASK, "stale-delivery");
}

#[test]
fn a_git_that_hangs_keeps_no_temporary_host() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let stuck = scenario.start_task("T-1", &["web"]);
    scenario.start_task("T-2", &[]);
    let _hanging = make_git_hang(&stuck);

    scenario.crew(["pause", "T-2"]).success();

    scenario.wait_for_no_host();
    assert_eq!(fleet(&scenario)[0]["runs"][1]["state"], "paused");
}

#[test]
fn a_git_that_hangs_keeps_no_watcher_that_was_interrupted() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let stuck = scenario.start_task("T-1", &["web"]);
    deliver(&stuck);
    let mut watcher = scenario.watch();
    let _hanging = make_git_hang(&stuck);
    wait_for_renewals(&postgres, 2);

    watcher.signal(Signal::SIGINT);

    watcher.finish().success();
    assert!(scenario.logged("work_cut_short").is_empty());
    assert!(stuck.has_session());
}

#[test]
fn a_look_that_panics_neither_silences_a_machine_nor_ends_its_looks() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let trap = scenario.trap("panic:fleet.look");
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run);
    let _watcher = scenario.watch();

    trap.arm();
    wait_until("the panic", || trap.has_fired());

    wait_for_renewals(&postgres, 2);
    run.agent().commit("web", "more.txt", "More");
    wait_for_need(&scenario, TASK, "stale-delivery");
    assert!(scenario.logged("actor_failed").is_empty());
}

#[test]
fn a_watcher_renews_before_its_first_poll_has_ended() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let hangs = install_hanging_tmux(&scenario);
    scenario.start_task("T-1", &[]);
    scenario.wait_for_no_host();
    write(&hangs, "");

    let _watcher = scenario.spawn(scenario.crew_command(["start", "--watch"]));

    wait_for_renewals(&postgres, 1);
    let probes = std::fs::read_to_string(&hangs).unwrap();
    let still_waits = |id: &str| is_alive(id.parse().unwrap());
    assert!(probes.lines().all(still_waits), "a probe gave up first");
    std::fs::remove_file(&hangs).unwrap();
}

#[test]
fn a_session_that_ends_with_its_run_during_a_probe_is_not_called_lost() {
    let postgres = Postgres::start();
    let scenario = machine(&postgres, "build-1");
    let hangs = install_hanging_tmux(&scenario);
    let run = scenario.start_task("T-1", &[]);
    let _watcher = scenario.watch();
    postgres.query(
        "CREATE TABLE told (summary text);
         CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO told VALUES (NEW.summary); RETURN NEW; END';
         CREATE TRIGGER tell AFTER UPDATE ON groundcrew_machines FOR EACH ROW EXECUTE FUNCTION tell()",
    );
    write(&hangs, "");
    wait_for_renewals(&postgres, 2);

    run.agent().crew(["done"]).success();
    run.kill_session();
    std::fs::remove_file(&hangs).unwrap();

    wait_for_renewals(&postgres, 3);
    let told = postgres.query("SELECT summary FROM told");
    assert!(
        told.contains("delivered") && !told.contains("session-gone"),
        "{told}"
    );
}
