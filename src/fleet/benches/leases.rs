//! A hundred crews take leases at once, beside a hundred clients that insert a bare row.
//! docs/performance.md has the method.
//!
//! `cargo bench -p crew-fleet --bench leases`

use std::sync::Barrier;
use std::time::Duration;

use crew_e2e::Postgres;
use crew_e2e::measure::{median, time, timed_row};
use crew_fleet::{Database, Member, Run, Summary, Use};
use crew_run::TaskId;

const CREWS: usize = 100;
const TASKS_EACH: usize = 100;
const ROUNDS: usize = 7;

struct Crew {
    database: Database,
    member: Member,
}

fn main() {
    let postgres = Postgres::start_with(|_| vec!["max_connections = 120".into()]);
    postgres.query("CREATE TABLE bare (task text PRIMARY KEY, machine text NOT NULL)");
    let run = Run {
        title: "A title of the usual length, for one task".into(),
        ..Run::default()
    };
    let summary = Summary {
        runs: vec![run; 20],
        ..Summary::default()
    };
    let join = |number: usize| {
        let mut database = Database::at(&postgres.url()).expect("a URL");
        let (id, patience) = (format!("machine-{number}"), Duration::from_secs(3600));
        let member = Member {
            name: id.clone(),
            id,
            patience,
            take_over_after: None,
        };
        database.migrate().expect("tables");
        database
            .renew(&member, "", Some(&summary))
            .expect("a machine");
        Crew { database, member }
    };
    let mut crews = Vec::from_iter((0..CREWS).map(join));

    let bare = |Crew { database, member }: &mut Crew, task: TaskId| {
        let statement = "INSERT INTO bare VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING task";
        assert_eq!(
            database
                .query(statement, &[&task.0, &member.id])
                .expect("a row")
                .len(),
            1
        );
    };
    let lease = |Crew { database, member }: &mut Crew, task: TaskId| {
        let taken = database.take(member, &task, &Use::default(), None);
        assert!(taken.expect("an answer").is_some());
    };
    let renew = |Crew { database, member }: &mut Crew, _| {
        database.migrate().expect("a version");
        database
            .renew(member, "", Some(&summary))
            .expect("a renewal");
        database.held(member).expect("its leases");
    };
    let (mut floors, mut leases) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        floors.push(all_at_once(&mut crews, round, bare));
        leases.push(all_at_once(&mut crews, round, lease));
    }
    postgres.query(
        "UPDATE groundcrew_leases SET released_at = now() WHERE task !~ '^s:0-.*-[0-9]?[05]$'",
    );
    postgres.query("VACUUM ANALYZE");
    let renewals = median(Vec::from_iter(
        (0..ROUNDS).map(|it| all_at_once(&mut crews, it, renew)),
    ));

    println!("| Work | crew | Floor | Ratio | Target | Result |\n|---|---|---|---|---|---|");
    let (count, floor) = (CREWS * TASKS_EACH, median(floors));
    timed_row(
        &format!("{CREWS} crews take {count} leases"),
        (median(leases), floor),
        Some(2.0),
    );
    timed_row(
        &format!("{CREWS} crews renew {count} times"),
        (renewals, floor),
        None,
    );
}

fn all_at_once(
    crews: &mut [Crew],
    round: usize,
    work: impl Fn(&mut Crew, TaskId) + Sync,
) -> Duration {
    let (barrier, work) = (&Barrier::new(crews.len()), &work);
    time(|| {
        std::thread::scope(|scope| {
            for crew in crews {
                scope.spawn(move || {
                    barrier.wait();
                    for number in 0..TASKS_EACH {
                        let task = TaskId(format!("s:{round}-{}-{number}", crew.member.id));
                        work(crew, task);
                    }
                });
            }
        });
    })
}
