use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::Error;
use crate::lock::Lock;
use crate::run::RunId;

/// A lock as DevCrew makes it, years ago.
fn foreign(directory: &Path, pid: u32) {
    let owner = json!({"ownerId": "other", "pid": pid, "createdAt": "2001-01-01T00:00:00.000Z"});
    crew_durable::write_json(&directory.join("lock/lock.json"), &owner).unwrap();
}

#[test]
fn a_held_lock_names_its_owner_and_is_busy_until_released() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let lock = Lock::acquire(directory).unwrap();
    let owner: Value = crew_durable::read_json(&directory.join("lock/lock.json"))
        .unwrap()
        .unwrap();
    assert_eq!(owner["pid"], std::process::id());
    assert!(owner["ownerId"].is_string() && owner["createdAt"].is_string());
    assert!(matches!(Lock::acquire(directory), Err(Error::Busy { .. })));
    assert!(matches!(
        Lock::remove_stale(directory),
        Err(Error::Busy { .. })
    ));
    drop(lock);
    assert_eq!(fs::read_dir(directory).unwrap().count(), 0);
    assert!(!Lock::remove_stale(directory).unwrap());
}

#[test]
fn of_many_at_once_one_wins_and_none_sees_a_half_made_lock() {
    let directory = tempfile::tempdir().unwrap();
    let results = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| Lock::acquire(directory.path())))
            .map(|thread| thread.join().unwrap())
    });
    let busy = results
        .iter()
        .filter(|result| matches!(result, Err(Error::Busy { .. })));
    assert_eq!((results.iter().flatten().count(), busy.count()), (1, 7));
}

#[test]
fn age_alone_makes_no_lock_stale_and_only_its_owner_releases_it() {
    let directory = tempfile::tempdir().unwrap();
    let lock = Lock::acquire(directory.path()).unwrap();
    fs::remove_dir_all(directory.path().join("lock")).unwrap();
    foreign(directory.path(), std::process::id());
    drop(lock);
    assert!(matches!(
        Lock::remove_stale(directory.path()),
        Err(Error::Busy { .. })
    ));
    assert!(!Lock::ask_to_cancel(directory.path(), &RunId::generate()));
}

#[test]
fn a_stale_lock_stays_until_it_is_recovered() {
    let cases: [fn(&Path); 5] = [
        |_| {},
        |directory| fs::write(directory.join("lock/lock.json"), "{").unwrap(),
        |directory| foreign(directory, 0),
        |directory| foreign(directory, i32::MAX as u32),
        // crew's own lock, whose pid another process has since been given.
        |directory| {
            foreign(directory, std::process::id());
            fs::write(directory.join("lock/held"), "").unwrap();
        },
    ];
    for spoil in cases {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("lock")).unwrap();
        spoil(directory.path());
        assert!(matches!(
            Lock::acquire(directory.path()),
            Err(Error::StaleLock { .. })
        ));
        assert!(Lock::remove_stale(directory.path()).unwrap());
        Lock::acquire(directory.path()).unwrap();
    }
}

#[test]
fn only_an_abort_of_the_same_run_cancels_the_owner() {
    let directory = tempfile::tempdir().unwrap();
    let (lock, run_id) = (Lock::acquire(directory.path()).unwrap(), RunId::generate());
    lock.announce(&run_id).unwrap();
    assert!(
        !Lock::ask_to_cancel(directory.path(), &RunId::generate()) && !lock.is_asked_to_cancel()
    );
    assert!(Lock::ask_to_cancel(directory.path(), &run_id) && lock.is_asked_to_cancel());
    drop(lock);
    assert!(
        !Lock::acquire(directory.path())
            .unwrap()
            .is_asked_to_cancel()
    );
}
