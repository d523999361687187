//! Several crews on one backlog, with a real PostgreSQL. Each is a scenario of its own, with a source
//! that accepts every claim, so only the database keeps them apart.

mod connection;
mod identity;
mod leases;
mod load;
mod outage;
mod refusals;
pub mod silence;
mod slowness;
mod status;

use crew_e2e::*;

const TASK: &str = "fixture:T-1";

/// The sandbox is on. It renews its leases each second, and is silent after six.
fn machine(postgres: &Postgres, name: &str) -> Scenario {
    let scenario = Scenario::sandboxed();
    join(&scenario, postgres, name);
    scenario.repo("web");
    scenario
}

pub fn join(scenario: &Scenario, postgres: &Postgres, name: &str) {
    scenario.set("GROUNDCREW_FLEET_URL", postgres.url());
    scenario.configure(json!({"fleet": {"machine": name}}));
    scenario.poll_every(250);
}

fn pair(postgres: &Postgres) -> [Scenario; 2] {
    ["build-1", "build-2"].map(|name| machine(postgres, name))
}

/// Its renewals last a minute, so it is not silent between a scenario's commands.
fn keep_alive(scenario: &Scenario) {
    scenario.poll_every(120_000);
}

fn status(scenario: &Scenario) -> Value {
    scenario.crew(["status", "--json"]).success().json()
}

fn fleet(scenario: &Scenario) -> Value {
    scenario
        .crew(["status", "--fleet", "--json"])
        .success()
        .json()["machines"]
        .take()
}

#[track_caller]
pub fn wait_for_flag(scenario: &Scenario, kind: &str) -> Value {
    wait_for(&format!("the flag {kind}"), || {
        let flags = status(scenario)["flags"].take();
        flags
            .as_array()?
            .iter()
            .find(|it| it["kind"] == kind)
            .cloned()
    })
}

/// Waits until status says, or no longer says, that the run waits for the database.
#[track_caller]
pub fn wait_for_unconfirmed_lease(run: &Run, is_flagged: bool) {
    let says_why = |flag: &Value| {
        flag["kind"] == "lease-unconfirmed"
            && flag["message"].to_string().contains("the fleet's database")
    };
    wait_until(&format!("lease-unconfirmed to be {is_flagged}"), || {
        let flags = run.status()["flags"].take();
        flags.as_array().unwrap().iter().any(says_why) == is_flagged
    });
}

#[track_caller]
fn wait_for_need(scenario: &Scenario, task: &str, kind: &str) -> Value {
    wait_for(&format!("the fleet to show the need {kind}"), || {
        let runs = fleet(scenario)[0]["runs"].take();
        let shown = runs.as_array()?.iter().find(|it| it["taskId"] == task)?;
        Some(shown["needs"][0].clone()).filter(|it| it["kind"] == kind)
    })
}

#[track_caller]
fn wait_for_verdict(run: &Run, words: &str) {
    wait_until(&format!("the verdict “{words}”"), || {
        run.verdict()["detail"]
            .as_str()
            .is_some_and(|it| it.contains(words))
    });
}

#[track_caller]
fn wait_for_renewals(postgres: &Postgres, count: usize) {
    let seen_at = || postgres.query("SELECT seen_at FROM groundcrew_machines");
    for _ in 0..count {
        let before = seen_at();
        wait_until("a renewal", || seen_at() != before);
    }
}

/// The machine, the token and whether it is released.
fn lease(postgres: &Postgres, task: &str) -> String {
    postgres.query(&format!(
        "SELECT name, token, released_at IS NOT NULL FROM groundcrew_leases
         JOIN groundcrew_machines ON id = machine WHERE task = '{task}'"
    ))
}

#[track_caller]
fn wait_for_lease(postgres: &Postgres, task: &str, expected: &str) {
    wait_until(&format!("the lease {expected}"), || {
        lease(postgres, task) == expected
    });
}

/// Its own and the other machines' sources are one file.
fn share_todo_file(machines: [&Scenario; 2], lines: &str) -> std::path::PathBuf {
    let file = machines[0].root().join("shared/todo.txt");
    write(&file, lines);
    let source = json!({"kind": "todo-txt", "name": "todo", "environment": {"TODO_FILE": file}});
    for scenario in machines {
        scenario.configure(json!({"sources": [source]}));
    }
    file
}

fn deliver(run: &Run) -> Output {
    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success()
}
