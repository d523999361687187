//! What a landing marks done, and what crew learns of a line just before it pushes.

use crew_e2e::*;
use regex_lite::Regex;

use super::todo;
use crate::trackers::bundle::{assert_says, claimed, completed, followed_up, landed};

/// The file, with `TODAY` for each date of completion.
fn undated(path: &std::path::Path) -> String {
    let completion = Regex::new(r"\bx \d{4}-\d\d-\d\d ").unwrap();
    completion.replace_all(&read(path), "x TODAY ").into()
}

#[test]
fn a_landing_marks_the_line_done_as_a_client_would() {
    let scenario = Scenario::new();
    for (line, done) in [
        ("Go id:go", "x TODAY Go id:go status:done"),
        (
            " (B) 2020-01-02 Go  +web id:go",
            "x TODAY 2020-01-02 Go  +web id:go status:done pri:B",
        ),
    ] {
        let (bundle, path) = todo(&scenario, format!("First\r\n{line}\r\nLast"));
        bundle.delivers("go", "r_1");
        assert!(!bundle.is_terminal("go"));
        for _ in 0..2 {
            bundle.accepts("go", landed("r_1"));
            assert_eq!(undated(&path), format!("First\r\n{done}\r\nLast"));
        }
        assert!(bundle.is_terminal("go"));

        let reopened = undated(&path).replace("x TODAY ", "");
        write(&path, &reopened);
        bundle.accepts("go", landed("r_1"));
        assert_eq!(read(&path), reopened);
    }
}

#[test]
fn a_recurring_line_has_one_next_occurrence_after_it_lands() {
    let scenario = Scenario::new();
    for is_outcome_saved_over in [false, true] {
        let (bundle, path) = todo(&scenario, "(A) Go id:go rec:1w t:2999-01-01\n");
        bundle.accepts("go", claimed("r_1"));
        let buffer = read(&path);
        bundle.accepts("go", completed("r_1", "delivered"));
        if is_outcome_saved_over {
            write(&path, buffer);
        }
        bundle.accepts("go", landed("r_1"));
        bundle.accepts("go", landed("r_1"));
        assert_eq!(
            undated(&path),
            "x TODAY Go id:go t:2999-01-01 status:done pri:A\n(A) Go id:go-29990108 rec:1w t:2999-01-08\n"
        );
    }
}

#[test]
fn a_line_that_a_person_or_a_newer_run_has_taken_stays_as_it_is() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go\n");
    let stays = |contents: &str| {
        write(&path, contents);
        bundle.accepts("go", landed("r_1"));
        assert_eq!(read(&path), contents);
    };
    bundle.delivers("go", "r_1");
    for contents in [
        "x 2020-01-01 Go id:go status:in-review\n",
        "Go id:go status:todo\n",
        "Go id:go\n",
        "Go id:go status:someday\n",
        "Another id:other\n",
        "Go id:go status:in-review\nTwin id:go status:in-review\n",
    ] {
        stays(contents);
    }
    write(&path, "Go id:go status:in-review\n");
    bundle.accepts("go", followed_up("r_2"));
    stays(&read(&path));
    bundle.accepts("GO", completed("r_2", "delivered"));
    stays(&read(&path));
    bundle.accepts("go", landed("r_2"));
    assert!(bundle.is_terminal("go"));
}

#[test]
fn a_line_that_an_earlier_version_delivered_can_land() {
    let scenario = Scenario::new();
    let (bundle, _) = todo(&scenario, "Go id:go status:in-review\n");
    bundle.accepts("go", landed("r_1"));
    assert!(bundle.is_terminal("go"));
}

#[test]
fn a_line_is_reported_as_gone_only_if_it_can_be_nowhere() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Other\n");
    let archive = path.with_file_name("done.txt");
    let is_unknown = |words| {
        assert_says(
            &bundle.call("get", json!({"id": "go"}))["error"]["message"],
            words,
        );
    };
    write(&archive, "x 2020-01-01 Moved id:moved\n");
    assert!(bundle.is_terminal("moved"));
    assert_eq!(bundle.get("go"), Value::Null);

    write(&path, "");
    is_unknown("is empty");
    write(&path, b"Caf\xe9 id:go\n");
    is_unknown("line 1");
    write(&path, "Other\n");
    std::fs::remove_file(&archive).unwrap();
    std::fs::create_dir(&archive).unwrap();
    is_unknown("done.txt");
}
