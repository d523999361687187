//! Writebacks change one line, and lose nothing.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crew_e2e::*;
use jiff::{Span, Timestamp, tz::TimeZone};

use super::todo;
use crate::trackers::bundle::{assert_says, claimed, completed, followed_up, interrupted};

#[test]
fn each_event_changes_its_own_tags_and_no_other_byte() {
    let scenario = Scenario::new();
    let file = |tags: &str| {
        [
            b"\xef\xbb\xbf# list\r\n\r\n(A)\tGo  id:Go",
            tags.as_bytes(),
            b" \r\nCaf\xe9\r\nLast",
        ]
        .concat()
    };
    let (bundle, path) = todo(&scenario, file(""));
    for (event, tags) in [
        (claimed("r_1"), " crew-run:r_1 status:in-progress"),
        (interrupted("r_0"), " crew-run:r_1 status:in-progress"),
        (
            completed("r_0", "delivered"),
            " crew-run:r_1 status:in-progress",
        ),
        (interrupted("r_1"), " status:todo"),
        (claimed("r_2"), " status:in-progress crew-run:r_2"),
        (completed("r_2", "failed"), " status:failed"),
        (
            followed_up("r_3"),
            " status:in-progress crew-run:r_3 crew-was:failed",
        ),
        (completed("r_3", "delivered"), " status:in-review"),
        (
            followed_up("r_4"),
            " status:in-progress crew-run:r_4 crew-was:in-review",
        ),
        (interrupted("r_4"), " status:in-review"),
        (
            followed_up("r_5"),
            " status:in-progress crew-run:r_5 crew-was:in-review",
        ),
        (completed("r_5", "stopped"), " status:stopped"),
    ] {
        bundle.accepts("go", event.clone());
        bundle.accepts("go", event.clone());
        let found = std::fs::read(&path).unwrap();
        assert!(
            found == file(tags),
            "after {event}: {}",
            found.escape_ascii()
        );
    }
    bundle.rejects("go", claimed("r_6"), "status:stopped");
}

#[test]
fn an_id_lasts_from_listing_to_the_x_and_a_retyped_chore_gets_another() {
    let scenario = Scenario::new();
    let id = todo(&scenario, "(C) Update the lock file\n")
        .0
        .ready()
        .remove(0);
    let (bundle, path) = todo(&scenario, "(A) Update the lock file\n");
    bundle.accepts(&id, claimed("r_1"));
    let finished = format!(
        "x 2030-01-01 {}",
        read(&path).replace("(A) Update", "Refresh")
    );
    write(&path, format!("{finished}Update the lock file\n"));
    bundle.accepts(&id, completed("r_1", "delivered"));
    assert!(read(&path).starts_with(&finished));
    let tasks = bundle.tasks();
    assert_eq!(
        (&tasks[0]["id"], &tasks[0]["terminal"]),
        (&json!(id), &json!(true))
    );
    assert_eq!(bundle.ready(), [format!("{id}-2")]);
}

#[test]
fn a_delivery_survives_an_editor_that_saved_over_the_claim() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go\n");
    let id = bundle.ready().remove(0);
    bundle.accepts(&id, claimed("r_1"));
    write(&path, "Go\nNew\n");
    bundle.accepts(&id, completed("r_1", "delivered"));
    assert_eq!(read(&path), format!("Go id:{id} status:in-review\nNew\n"));
}

#[test]
fn a_vanished_or_ambiguous_line_cannot_be_claimed_but_can_be_completed() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "A id:twin\nB id:twin\nx C id:done\n");
    bundle.rejects("gone", claimed("r_1"), "no line");
    bundle.rejects("twin", claimed("r_1"), "duplicate");
    bundle.rejects("done", claimed("r_1"), "marked done");
    bundle.accepts("gone", completed("r_1", "delivered"));
    assert_eq!(read(path), "A id:twin\nB id:twin\nx C id:done\n");
}

#[test]
fn a_file_that_is_being_saved_is_waited_for_unless_it_stays_away() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go\n");
    let delivery_waits = |words| {
        let request = json!({"id": "go", "event": completed("r_1", "delivered")});
        assert_says(&bundle.call("update", request)["error"]["message"], words);
    };
    let let_minutes_pass = || {
        let marker = std::fs::File::open(bundle.scratch.join("absent-since")).unwrap();
        let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(120);
        marker.set_modified(earlier).unwrap();
    };
    bundle.accepts("go", claimed("r_1"));
    let backup = path.with_extension("txt~");
    std::fs::rename(&path, &backup).unwrap();
    delivery_waits("is missing");
    write(&path, "");
    delivery_waits("is empty");
    let_minutes_pass();
    write(&path, read(&backup));
    bundle.accepts("go", completed("r_1", "delivered"));
    assert_eq!(read(&path), "Go id:go status:in-review\n");

    std::fs::remove_file(&path).unwrap();
    delivery_waits("is missing");
    let_minutes_pass();
    bundle.accepts("go", completed("r_1", "delivered"));
    assert!(!path.exists());
}

#[test]
fn one_of_several_simultaneous_claims_wins() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go\n");
    let [winner] = bundle.race("go", &["r_1", "r_2", "r_3", "r_4", "r_5", "r_6"])[..] else {
        panic!("not exactly one winner: {}", read(path));
    };
    assert_eq!(
        read(path),
        format!("Go id:go crew-run:{winner} status:in-progress\n")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn lines_appended_during_writebacks_are_all_kept() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go status:todo\n");
    let finished = AtomicBool::new(false);
    let appended = std::thread::scope(|scope| {
        let person = scope.spawn(|| {
            let mut appended = String::new();
            for number in (0..20_000).take_while(|_| !finished.load(Ordering::Relaxed)) {
                let line = format!("# note {number}\n");
                let file = std::fs::File::options().append(true).open(&path);
                file.unwrap().write_all(line.as_bytes()).unwrap();
                appended += &line;
                // The pace of the appends, not a wait.
                std::thread::sleep(std::time::Duration::from_micros(500));
            }
            appended
        });
        for _ in 0..15 {
            bundle.accepts("go", claimed("r_1"));
            bundle.accepts("go", interrupted("r_1"));
        }
        finished.store(true, Ordering::Relaxed);
        person.join().unwrap()
    });
    assert_eq!(read(&path), format!("Go id:go status:todo\n{appended}"));
}

#[test]
fn a_write_that_was_cut_short_is_finished_but_a_later_edit_is_kept() {
    let scenario = Scenario::new();
    let old = "Go id:go crew-run:r_1 status:in-progress\nNext id:next\n";
    let new = "Go id:go status:in-review\nNext id:next\n";
    let torn = format!("{new}{}", &old[new.len()..]);
    for (found, expected) in [
        (torn.as_str(), new),
        ("Edited id:next\n", "Edited id:next\n"),
    ] {
        let (bundle, path) = todo(&scenario, found);
        write(bundle.scratch.join("previous.txt"), old);
        write(bundle.scratch.join("pending.txt"), new);
        assert_eq!(bundle.ready(), ["next"]);
        bundle.accepts("go", completed("r_1", "delivered"));
        assert_eq!(read(path), expected);
    }
}

#[test]
fn a_delivered_recurring_line_is_followed_by_its_next_occurrence_once() {
    let scenario = Scenario::new();
    scenario.set("TZ", "UTC");
    for (tags, next) in [
        (
            "id:a-29990101 rec:1w t:2999-01-01",
            "id:a-29990108 rec:1w t:2999-01-08",
        ),
        (
            "id:a rec:+1m t:2999-01-01 due:2999-01-31",
            "id:a-29990201 rec:+1m t:2999-02-01 due:2999-02-28",
        ),
        (
            "id:a-29990101 rec:+2h t:2999-01-01T09:00",
            "id:a-29990101-002 rec:+2h t:2999-01-01T11:00",
        ),
    ] {
        let (bundle, path) = todo(&scenario, format!("(B) Audit {tags}\r\nOther"));
        let id = &tags.split(' ').next().unwrap()[3..];
        for event in [
            claimed("r_1"),
            completed("r_1", "delivered"),
            completed("r_1", "delivered"),
        ] {
            bundle.accepts(id, event);
        }
        let expected = format!(" status:in-review\r\n(B) Audit {next}\r\nOther");
        assert!(read(&path).ends_with(&expected), "{}", read(&path));
        assert_eq!(read(&path).matches("rec:").count(), 1);
    }
    let tomorrow = || {
        format!(
            "t:{}",
            TimeZone::UTC.to_datetime(Timestamp::now()).date() + Span::new().days(1)
        )
    };
    for overdue in ["Audit id:a rec:1d", "Audit id:a rec:1d t:2020-01-01"] {
        let (bundle, path) = todo(&scenario, overdue);
        let before = tomorrow();
        bundle.accepts("a", claimed("r_1"));
        bundle.accepts("a", completed("r_1", "delivered"));
        assert!(
            [before, tomorrow()]
                .iter()
                .any(|tag| read(&path).contains(tag)),
            "{}",
            read(&path)
        );
    }
}

#[test]
fn updates_in_one_call_apply_in_order() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "One id:a\nTwo id:b\n");
    let updates = [
        ("a", claimed("r_1")),
        ("a", claimed("r_2")),
        ("b", claimed("r_3")),
        ("b", completed("r_3", "delivered")),
        ("gone", claimed("r_4")),
    ];
    let updates = updates.map(|(id, event)| json!({"id": id, "event": event}));

    let data = bundle.data("updateMany", json!({"updates": updates}));

    let results = data["results"].as_array().unwrap().iter();
    let results: Vec<_> = results.map(|result| &result["result"]).collect();
    assert_eq!(results, ["ok", "rejected", "ok", "ok", "rejected"]);
    assert_eq!(
        read(path),
        "One id:a crew-run:r_1 status:in-progress\nTwo id:b status:in-review\n"
    );
}
