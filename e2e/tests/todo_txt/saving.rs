//! An editor saves the todo file while a writeback is under way.

use std::fs::{self, File};
use std::path::Path;

use crew_e2e::*;

use super::default_list;

/// Delivers a task, and calls `save` with the new contents once the source is running and waits
/// for the file's lock.
fn a_delivery_reaches_the_saved_file(scenario: Scenario, save: impl Fn(&Path, &str)) {
    let path = default_list(&scenario, "Go id:go\n");
    scenario.crew(["start"]).success();
    let run = scenario.run("todo-txt:go");
    run.agent().wait_for_launch(1);
    let edited = format!("{}# My edit\n", read(&path));
    let lock = File::open(&path).unwrap();
    lock.lock_shared().unwrap();

    run.agent().begin("crew done");
    wait_until("the source to start", || {
        scenario.processes().iter().any(|process| {
            let arguments = process.command.split_whitespace().skip(1);
            arguments.eq(["__source", "todo-txt", "update"])
        })
    });
    save(&path, &edited);
    lock.unlock().unwrap();
    // A source that looks in the instant when the file is missing says so, and `start` is the retry.
    run.wait_for_state("complete");
    scenario.crew(["start"]).success();

    let acknowledged = scenario.wait_for_log("writeback_delivered");
    assert_eq!(
        read(&path),
        "Go id:go status:in-review\n# My edit\n",
        "{acknowledged}"
    );
}

fn keeping_a_backup(path: &Path, contents: &str) {
    fs::rename(path, path.with_extension("txt~")).unwrap();
    write(path, contents);
}

fn through_a_temporary_file(path: &Path, contents: &str) {
    let temporary = path.with_extension("new");
    write(&temporary, contents);
    fs::rename(temporary, path).unwrap();
}

#[test]
fn a_save_that_keeps_a_backup_loses_nothing_sandboxed() {
    a_delivery_reaches_the_saved_file(Scenario::sandboxed(), keeping_a_backup);
}

#[test]
fn a_save_that_keeps_a_backup_loses_nothing_unconfined() {
    a_delivery_reaches_the_saved_file(Scenario::new(), keeping_a_backup);
}

#[test]
fn a_save_through_a_temporary_file_loses_nothing() {
    a_delivery_reaches_the_saved_file(Scenario::sandboxed(), through_a_temporary_file);
}

#[test]
fn a_list_in_a_closed_directory_is_not_taken_for_an_empty_one() {
    let scenario = Scenario::sandboxed();
    let source = json!({"kind": "todo-txt", "environment": {"TODO_FILE": "~/notes/todo.txt"}});
    scenario.configure(json!({"sources": [source]}));
    // A link to itself fails as a directory without permission does, and for root too.
    std::os::unix::fs::symlink("notes", scenario.home().join("notes")).unwrap();
    scenario
        .crew(["source", "doctor"])
        .says("cannot reach")
        .says("notes/todo.txt");
}
