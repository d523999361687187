//! From lines to tasks.

use crew_e2e::*;

use super::todo;
use crate::trackers::bundle::assert_says;

const CLEAN: &str = "\
(A) 2030-01-02 Fix the café login +auth see https://bugs.example/7?a=b repo:web id:login
(F) Rename std::io and status::Report repos:web,api repo:web agent:codex id:rename
Plain chore
x 2030-01-03 2030-01-01 Finished id:old status:in-review
x 2030-01-03 Never claimed
# Not a task
Being worked on id:busy status:in-progress
";

#[test]
fn lines_become_tasks() {
    let scenario = Scenario::new();
    let expected = json!({"tasks": [
        {"id": "login", "title": "Fix the café login +auth see https://bugs.example/7?a=b", "priority": 5.0, "repos": ["web"]},
        {"id": "rename", "title": "Rename std::io and status::Report", "priority": 0.96875, "agent": "codex", "repos": ["web", "api"]},
        {"id": "plain-chore-2cf722", "title": "Plain chore"},
        {"id": "old", "title": "Finished", "terminal": true},
    ]});
    assert_eq!(todo(&scenario, CLEAN).0.data("list", json!({})), expected);
}

#[test]
fn an_untidy_file_reads_like_a_clean_one() {
    let scenario = Scenario::new();
    let expected = todo(&scenario, CLEAN).0.tasks();
    for untidy in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \n\n \t\n  "),
        CLEAN.replace(' ', "\t"),
        CLEAN.replace(' ', "\u{a0} "),
        CLEAN.trim_end().into(),
    ] {
        assert_eq!(todo(&scenario, &untidy).0.tasks(), expected, "{untidy:?}");
    }
}

#[test]
fn a_held_line_says_why_and_a_mistake_is_also_a_warning() {
    let scenario = Scenario::new();
    for (line, reason, is_mistake) in [
        ("Go blocked:legal", "blocked:legal", false),
        ("Go status:draft", "status:draft", false),
        ("Go dep:done dep:OPEN", "an x on OPEN", false),
        ("Go t:2999-01-01T09:30", "until 2999-01-01 09:30", false),
        ("Go dep:nothing", "dep:nothing names no line", true),
        ("Go id:me dep:me", "itself", true),
        ("Go t:tomorrow", "t:tomorrow is not a date", true),
        ("Go t:01/02/2020", "is not a date", true),
        ("Go rec:0d", "rec:0d is not an interval", true),
        ("Go repo: web", "missing after `repo:`", true),
        ("Go repos:web, api", "missing after `repos:web,`", true),
        ("Go prompt:lost.md", "lost.md", true),
        ("Go id:OPEN", "duplicate id OPEN on lines 1 and 2", true),
        ("Twin\nTwin", "on lines 1 and 2", true),
        ("X 2030-01-01 Go", "lower-case x", true),
        ("repo:web", "no text", true),
        ("Go deps:open", "write dep:open", true),
        ("Go dpes:open", "write dep:open", true),
        ("Go deps: open", "write dep:open", true),
        ("Go rp:web", "write repo:web", true),
        ("Go id:me p:ME", "itself", true),
        ("Go t:2020-01-01 t:2999-01-01", "keep one", true),
    ] {
        let (bundle, _) = todo(&scenario, format!("{line}\nOpen id:open\nx Done id:done\n"));
        let listing = bundle.data("list", json!({}));
        assert_eq!(listing["tasks"][0]["blocked"], true, "{line}");
        assert_says(&listing["tasks"][0]["blockedReason"], reason);
        assert_eq!(listing["warnings"].is_array(), is_mistake, "{line}");
        if is_mistake {
            assert_says(&listing["warnings"][0], "todo.txt:1: ");
        }
    }
    let (bundle, _) = todo(
        &scenario,
        "Go id:go blocked:no dep:done t:2020-01-01 status:todo\nx Done id:done",
    );
    assert_eq!(bundle.ready(), ["go"]);
}

#[test]
fn lines_that_wait_for_each_other_in_a_circle_are_warned_of() {
    let scenario = Scenario::new();
    for (lines, warned) in [
        ("A id:a dep:b\nB id:b dep:A", &[1, 2][..]),
        ("A id:a p:b\nB id:b p:a", &[1, 2]),
        ("A id:a\nB id:b p:a dep:a", &[1, 2]),
        (
            "Outside dep:a\nA id:a dep:b\nB id:b dep:c\nC id:c dep:a",
            &[2, 3, 4],
        ),
        ("A dep:b,c\nB id:b dep:d\nC id:c dep:d\nD id:d", &[]),
        ("A id:a dep:b\nB id:b p:a", &[]),
        ("A id:a dep:b\nx B id:b dep:a", &[]),
        ("A id:a dep:b\nB id:b dep:a status:in-review", &[]),
    ] {
        let listing = todo(&scenario, lines).0.data("list", json!({}));
        let warnings = listing["warnings"].as_array().cloned().unwrap_or_default();
        assert_eq!(warnings.len(), warned.len(), "{lines}: {warnings:?}");
        for (warning, number) in warnings.iter().zip(warned) {
            assert_says(warning, &format!("todo.txt:{number}: "));
            assert_says(warning, "circle");
        }
    }
}

#[test]
fn another_encoding_or_a_control_character_is_reported() {
    let scenario = Scenario::new();
    for line in [&b"Caf\xe9"[..], b"Go repo:web\x1b[0m", b"Go\0"] {
        let (bundle, _) = todo(&scenario, [line, b"\nTea id:tea\n"].concat());
        assert_says(
            &bundle.data("list", json!({}))["warnings"][0],
            "todo.txt:1: this line was skipped",
        );
        assert_eq!(bundle.ready(), ["tea"]);
    }
    todo(&scenario, b"\xff\xfeG\0o\0")
        .0
        .list_fails(&["save it as UTF-8"]);
}

#[test]
fn a_missing_file_is_an_empty_list_and_a_directory_is_an_error() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "");
    std::fs::remove_file(&path).unwrap();
    assert!(bundle.tasks().is_empty());
    std::fs::create_dir(&path).unwrap();
    bundle.list_fails(&["is not a file"]);
}

#[test]
fn a_line_that_a_client_archived_still_counts_as_done() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Next id:next dep:first\n");
    write(
        path.with_file_name("done.txt"),
        "x 2030-01-01 First id:first\nx Older id:older\n",
    );
    let expected = json!([{"id": "next", "title": "Next", "closedBlockers": ["first"]}, {"id": "first", "title": "First", "terminal": true}]);
    assert_eq!(
        bundle.data("list", json!({"lingering": ["first", "deleted"]}))["tasks"],
        expected
    );
}

#[test]
fn a_prompt_file_that_cannot_be_reached_holds_its_line() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go\n");
    let prompts = path.with_file_name(".tasks");
    std::fs::create_dir(&prompts).unwrap();
    std::os::unix::fs::symlink("../elsewhere.md", prompts.join("go.md")).unwrap();
    assert_says(&bundle.tasks()[0]["blockedReason"], ".tasks/go.md");
}

#[test]
fn a_done_file_that_cannot_be_read_is_a_warning() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "Go id:go\n");
    std::fs::create_dir(path.with_file_name("done.txt")).unwrap();
    assert_says(&bundle.data("list", json!({}))["warnings"][0], "done.txt");
    assert_eq!(bundle.ready(), ["go"]);
}
