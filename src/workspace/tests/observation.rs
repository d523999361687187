use std::fs;

use crew_workspace::{Error, Purpose};

use crate::fixture::{Fixture, assert_mentions, write};

#[test]
fn commits_from_the_default_branch_are_not_the_tasks() {
    let fixture = Fixture::with_web();
    let (_, worktree) = fixture.task();
    let workspaces = fixture.workspaces();
    assert_eq!(workspaces.observe(&worktree).unwrap().commits, []);
    fixture.commit(&worktree.path, "a", "x");
    fixture.commit(&worktree.path, "b", "x");
    fixture.commit("remotes/web", "upstream", "x");
    fixture.sh(
        &worktree.path,
        "git fetch -q; git rebase -q origin/main; git checkout -q --detach",
    );

    let observation = workspaces.observe(&worktree).unwrap();
    let subjects = Vec::from_iter(observation.commits.iter().map(|commit| &commit.subject));
    assert_eq!(subjects, ["Write b", "Write a"]);
    assert_eq!(observation.branch, None);
    let changed = workspaces.changed_paths(&worktree, &observation.commits[0].id);
    assert_eq!(changed.unwrap(), ["a", "b"]);
    assert!(
        !String::from_utf8(workspaces.diff(&worktree).unwrap())
            .unwrap()
            .contains("upstream")
    );

    fs::remove_dir_all(&worktree.path).unwrap();
    fixture.sh("base/web", "git worktree prune");
    assert_eq!(
        workspaces.observe(&worktree).unwrap().commits,
        observation.commits
    );
}

#[test]
fn dirty_files_are_named_without_the_index_lock() {
    let fixture = Fixture::with_web();
    let (_, worktree) = fixture.task();
    fixture.sh(&worktree.path, "git config status.showUntrackedFiles no; git mv other moved
        echo two > README; mkdir d; touch .env 'd/é \"q\"\nline'; touch \"$(git rev-parse --git-dir)/index.lock\"");
    let dirty = fixture.workspaces().dirty_files(&worktree).unwrap();
    assert_eq!(dirty, ["README", "moved", "other", "d/é \"q\"\nline"]);
}

#[test]
fn a_batch_answers_for_each_worktree_in_few_calls_and_an_error_is_not_clean() {
    let fixture = Fixture::with_web();
    let worktrees = Vec::from_iter(
        (0..8).flat_map(|index| fixture.provision(&format!("t{index}"), &["web"]).worktrees),
    );
    write(&worktrees[1].administrative_directory.join("index"), "torn");
    write(&worktrees[2].path.join("draft"), "x");
    fs::remove_dir_all(&worktrees[4].path).unwrap();
    write(&worktrees[7].path.join("last"), "x");

    let answers = fixture
        .workspaces()
        .changes_of_each(&worktrees, crew_workspace::Search::Quick);
    let answers = Vec::from_iter(answers.into_iter().map(|it| it.map(|it| it.into_files())));

    for (index, answer) in answers.iter().enumerate() {
        match index {
            1 => assert_mentions(answer.as_ref().unwrap_err(), &["index"]),
            2 => assert_eq!(answer.as_ref().unwrap(), &["draft"]),
            4 => assert!(matches!(answer, Err(Error::Gone { .. }))),
            7 => assert_eq!(answer.as_ref().unwrap(), &["last"]),
            _ => assert!(answer.as_ref().unwrap().is_empty()),
        }
    }
    let calls = fixture.recorder.0.lock().unwrap();
    assert_eq!(answers.len(), 8);
    assert!(calls.len() <= 2 && calls.iter().all(|call| call.0 == Purpose::Overview));
}

#[test]
fn the_diff_shows_every_kind_of_change_and_writes_nothing() {
    let fixture = Fixture::with_web();
    let (_, worktree) = fixture.task();
    fixture.commit(&worktree.path, "committed", "x");
    fixture.sh(&worktree.path, r"git mv other moved; rm README; printf '\000\377' > binary; touch empty .env; git init -q unborn");
    let clone_files = || fixture.sh("base/web", "find .git -type f -exec cksum {} + | sort");
    let before = clone_files();

    let diff = String::from_utf8(fixture.workspaces().diff(&worktree).unwrap()).unwrap();

    assert_eq!(clone_files(), before);
    assert_mentions(
        diff,
        &[
            "+++ b/web/committed",
            "--- a/web/README",
            "rename to moved",
            "b/web/binary",
            "b/web/empty",
        ],
    );
}

#[test]
fn a_forecast_names_the_files_that_would_conflict() {
    let fixture = Fixture::with_web();
    let [a, b, c] = [("a", "README"), ("b", "README"), ("c", "other")].map(|(slug, file)| {
        let worktree = fixture.provision(slug, &["web"]).worktrees.remove(0);
        (fixture.commit(&worktree.path, file, slug), worktree)
    });
    let workspaces = fixture.workspaces();
    assert_eq!(
        workspaces.forecast_conflicts(&a.1, &a.0, &b.0).unwrap(),
        ["README"]
    );
    assert!(
        workspaces
            .forecast_conflicts(&a.1, &a.0, &c.0)
            .unwrap()
            .is_empty()
    );
    assert!(workspaces.forecast_conflicts(&a.1, &a.0, "nope").is_err());
    assert_eq!(fixture.sh("base/web", "git status --porcelain"), "");
}
