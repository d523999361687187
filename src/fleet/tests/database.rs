//! The races that the statements must settle, on a real PostgreSQL.

use std::sync::Barrier;
use std::time::Duration;

use crew_e2e::Postgres;
use crew_fleet::{Database, Member, Use};
use crew_run::TaskId;

fn join(postgres: &Postgres, name: &str) -> (Database, Member) {
    let mut database = Database::at(&postgres.url()).unwrap();
    let member = Member {
        id: name.into(),
        name: name.into(),
        patience: Duration::from_secs(3600),
        take_over_after: None,
    };
    database.migrate().unwrap();
    database.renew(&member, "", None).unwrap();
    (database, member)
}

fn silence_all(postgres: &Postgres) {
    postgres.query("UPDATE groundcrew_machines SET seen_at = now() - interval '1 day'");
}

#[test]
fn crews_that_start_together_make_the_tables_once_and_one_gets_each_task() {
    let (postgres, barrier) = (Postgres::start(), Barrier::new(12));
    let crew = |number: usize| {
        barrier.wait();
        let (mut database, member) = join(&postgres, &number.to_string());
        let take = |task: &TaskId| {
            database
                .take(&member, task, &Use::default(), None)
                .unwrap()
                .is_some()
        };
        (0..50)
            .map(|it| TaskId(it.to_string()))
            .filter(take)
            .count()
    };

    let taken: usize = std::thread::scope(|scope| {
        let crews = Vec::from_iter((0..12).map(|number| scope.spawn(move || crew(number))));
        crews.into_iter().map(|it| it.join().unwrap()).sum()
    });

    assert_eq!(taken, 50);
    assert_eq!(postgres.query("SELECT version FROM groundcrew_schema"), "1");
}

#[test]
fn a_decision_that_is_out_of_date_changes_nothing() {
    let (postgres, task, purpose) = (Postgres::start(), TaskId("s:1".into()), Use::default());
    let [(mut database, first), (_, second)] = ["first", "second"].map(|it| join(&postgres, it));
    database.take(&first, &task, &purpose, None).unwrap();

    // A release that arrives after its machine has taken the lease again.
    let earlier = database.held(&first).unwrap().remove(&task).unwrap();
    assert_eq!(
        database
            .take(&first, &task, &purpose, None)
            .unwrap()
            .unwrap()
            .token,
        1
    );
    database.release(&first, &task, &earlier).unwrap();
    assert_eq!(database.held(&first).unwrap().len(), 1);

    // A takeover of a machine that has renewed since.
    silence_all(&postgres);
    let seen = database
        .holder(&second, &task)
        .unwrap()
        .map(|it| it.revision);
    database.renew(&first, "", None).unwrap();
    assert!(
        database
            .take(&second, &task, &purpose, seen)
            .unwrap()
            .is_none()
    );

    // A takeover of a lease that has been confirmed since.
    assert_eq!(
        database.confirm(&first, &task, &purpose, Some(1)).unwrap(),
        Some(1)
    );
    silence_all(&postgres);
    assert!(
        database
            .take(&second, &task, &purpose, seen)
            .unwrap()
            .is_none()
    );

    // A token from before the task went away and came back.
    for (member, token) in [(&second, 2), (&first, 3)] {
        let seen = database
            .holder(member, &task)
            .unwrap()
            .map(|it| it.revision);
        assert_eq!(
            database
                .take(member, &task, &purpose, seen)
                .unwrap()
                .unwrap()
                .token,
            token
        );
    }
    let confirmed = [1, 3].map(|token| {
        database
            .confirm(&first, &task, &purpose, Some(token))
            .unwrap()
    });
    assert_eq!(confirmed, [None, Some(3)]);
}
