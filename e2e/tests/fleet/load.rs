//! Five crews race for one backlog while they are killed and frozen, and the database crashes.

use std::path::Path;

use nix::sys::signal::Signal;

use super::*;

const TASKS: usize = 300;

/// It lists a task until it is delivered, whoever has claimed it, and closes it for the reap.
const LIST: &str = r#"#!/bin/sh
jq --arg open "$(ls "$BACKLOG/open")" '($open / "\n") as $open | {ok: true, data: {tasks:
    ([$open[] | {id: ., title: .}] + [((.lingering // []) - $open)[] | {id: ., title: ., terminal: true}])}}'
"#;

const UPDATE: &str = r#"#!/bin/sh
set -- $(jq -r '.id, .event.runId, .event.outcome')
if [ "$3" = delivered ]; then
    echo "$1 $2" >>"$BACKLOG/deliveries"
    rm -f "$BACKLOG/open/$1"
fi
echo '{"ok": true, "data": {"result": "ok"}}'
"#;

fn crew(postgres: &Postgres, number: usize, backlog: &Path) -> Scenario {
    let scenario = Scenario::new();
    join(&scenario, postgres, &format!("build-{number}"));
    scenario.poll_every(1_000);
    scenario.slots(2);
    scenario.script_agents("until crew done; do sleep 0.2; done; exit");
    let bundle = scenario.config_directory().join("task-sources/shared");
    write_executable(bundle.join("list"), LIST);
    write_executable(bundle.join("update"), UPDATE);
    let manifest = json!({"protocolVersion": 1, "commands": {"list": "list", "update": "update"}});
    write(bundle.join("source.json"), manifest.to_string());
    scenario
        .configure(json!({"sources": [{"kind": "shared", "environment": {"BACKLOG": backlog}}]}));
    scenario
}

#[test]
fn five_crews_run_three_hundred_tasks_once_each() {
    let (postgres, backlog) = (Postgres::start(), tempfile::tempdir_in("/var/tmp").unwrap());
    let open = backlog.path().join("open");
    for number in 0..TASKS {
        write(open.join(format!("T-{number:03}")), "");
    }
    let delivered = || TASKS - open.read_dir().unwrap().count();
    let wait_for_deliveries = |count: usize| {
        while let so_far @ ..TASKS = delivered()
            && so_far < count
        {
            wait_until("another delivery", || delivered() > so_far);
        }
    };
    let crews = [1, 2, 3, 4, 5].map(|number| crew(&postgres, number, backlog.path()));
    let watch = |crew: &Scenario| crew.spawn(crew.crew_command(["start", "--watch"]));
    // All five find the database empty at once.
    let mut watchers = Vec::from_iter(crews.iter().map(watch));

    for step in 1..=12 {
        wait_for_deliveries(step * 20);
        match step {
            3 => watchers[4].signal(Signal::SIGSTOP),
            6 => {
                postgres.crash();
                wait_for_flag(&crews[0], "dispatch-impeded");
                postgres.serve();
            }
            9 => {
                wait_until("its silence", || fleet(&crews[0])[4]["silent"] == true);
                watchers[4].signal(Signal::SIGCONT);
            }
            _ => {
                let victim = step % 4;
                watchers.remove(victim).kill();
                watchers.insert(victim, watch(&crews[victim]));
            }
        }
    }
    wait_for_deliveries(TASKS);

    wait_until("every lease to be released", || {
        postgres.query("SELECT count(*), count(released_at) FROM groundcrew_leases")
            == format!("{TASKS}|{TASKS}")
    });
    let mut starts = Vec::from_iter(crews.iter().flat_map(Scenario::agent_starts));
    starts.sort();
    assert_eq!(
        starts,
        Vec::from_iter((0..TASKS).map(|it| format!("shared:T-{it:03}")))
    );
    // A kill can repeat a writeback, but only with the same run.
    let deliveries = read(backlog.path().join("deliveries"));
    assert_eq!(
        std::collections::HashSet::<&str>::from_iter(deliveries.lines()).len(),
        TASKS
    );
    assert!(
        crews
            .iter()
            .all(|it| !it.agent_starts().is_empty() && it.logged("lease_lost").is_empty())
    );
}
