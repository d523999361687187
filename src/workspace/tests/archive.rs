use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crew_process::{Cancellation, Invocation, Output};
use crew_workspace::{Access, CommandRunner, Error, is_restorable};

use crate::fixture::{Fixture, assert_mentions, read, write};

const COLLECT_GARBAGE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

#[test]
fn an_untouched_workspace_leaves_nothing_and_still_comes_back() {
    let fixture = Fixture::with_web();
    let (workspace, _) = fixture.task();
    assert_eq!(fixture.remove(&workspace).sentences, [""; 0]);
    fixture.assert_nothing_left();
    assert_eq!(fixture.sh("base/web", "git for-each-ref refs/crew"), "");
    assert_eq!(fixture.restore(), workspace);
    assert!(is_restorable(&fixture.archive()));
    fs::remove_dir_all(&workspace.directory).unwrap();
    assert!(!is_restorable(&fixture.archive()));
}

#[test]
fn every_kind_of_work_survives_removal_and_garbage_collection_twice_over() {
    let mut fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fixture.commit(&worktree.path, "work", "x");
    fixture.sh(
        &worktree.path,
        r"echo staged > README; git add README; echo unstaged > README
        rm other; printf '\000\377' > binary; chmod +x work; ln -s nowhere link
        echo forced > .env; git add -f .env; echo loose > ../notes; mkfifo ../pipe",
    );
    fixture.settings.prepare_worktree = Some("echo generated > README".into());
    let before = fixture.state(&worktree.path);

    for _ in 0..2 {
        let archived = fixture.remove(&workspace);
        assert_mentions(
            archived.sentences.join("\n"),
            &[
                "1 commit and the uncommitted changes of web",
                "refs/crew/archive/t/r_1/",
                "Moved",
            ],
        );
        assert_eq!(fixture.remove(&workspace), archived);
        fixture.assert_nothing_left();
        fixture.sh("base/web", COLLECT_GARBAGE);

        assert_eq!(fixture.restore(), workspace);
        assert_eq!(fixture.state(&worktree.path), before);
        assert_eq!(read(workspace.directory.join("notes")), "loose");
        assert_eq!(fixture.sh("base/web", "git for-each-ref refs/crew"), "");
    }
}

#[test]
fn edits_that_git_was_told_to_overlook_are_saved() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fixture.sh(
        &worktree.path,
        "git update-index --assume-unchanged README; git update-index --skip-worktree other
        echo a > README; echo b > other",
    );
    fixture.remove(&workspace);
    fixture.restore();
    assert_eq!(fixture.sh(&worktree.path, "cat README other"), "a\nb");
}

#[test]
fn commits_on_a_detached_head_and_on_abandoned_branches_are_saved() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let mut commits = vec![fixture.commit(&worktree.path, "task", "x")];
    for (switch, file) in [
        ("-b side main", "side"),
        ("--detach main", "left"),
        ("--detach main", "last"),
    ] {
        fixture.sh(&worktree.path, &format!("git checkout -q {switch}"));
        commits.push(fixture.commit(&worktree.path, file, "x"));
    }
    let before = fixture.state(&worktree.path);

    assert_eq!(fixture.remove(&workspace).unique_commits, 3);
    fixture.sh(
        "base/web",
        &format!("git branch -D side; {COLLECT_GARBAGE}"),
    );
    fixture.restore();
    fixture.sh("base/web", COLLECT_GARBAGE);

    assert_eq!(fixture.state(&worktree.path), before);
    assert_eq!(fixture.sh("base/web", "git rev-parse crew/t"), commits[0]);
    assert_mentions(
        fixture.sh("base/web", "git rev-list --all"),
        &Vec::from_iter(commits.iter().map(String::as_str)),
    );
}

#[test]
fn a_conflict_in_progress_and_a_branch_without_commits_keep_their_files() {
    let conflict = "echo a > README; git commit -qam a; git checkout -qb b main; echo b > README
        git commit -qam b; git checkout -q crew/t; git merge b || :";
    for script in [
        conflict,
        "git checkout -q --orphan fresh; echo new > README",
    ] {
        let fixture = Fixture::with_web();
        let (workspace, worktree) = fixture.task();
        fixture.sh(&worktree.path, script);
        let before = read(worktree.path.join("README"));
        assert!(fixture.remove(&workspace).has_uncommitted_changes);
        fixture.restore();
        assert_eq!(read(worktree.path.join("README")), before);
    }
}

#[test]
fn nested_repositories_are_kept_whole_even_past_expiry() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let places = ["web/deep/untracked", "web/added", "beside"];
    let commits = places.map(|place| {
        fixture.sh(&workspace.directory, &format!("git init -q {place}"));
        fixture.commit(workspace.directory.join(place), "file", place)
    });
    fixture.sh(
        &worktree.path,
        "git add added 2>/dev/null; git init -q unborn; echo x > unborn/draft; touch ../loose",
    );

    fixture.remove(&workspace);
    assert_mentions(
        &fixture.workspaces().expire(&fixture.archive()).unwrap()[0],
        &["repositories"],
    );
    let restored = fixture.workspaces().restore(&fixture.archive()).unwrap();
    assert_mentions(restored.warnings.concat(), &["had expired"]);

    for (place, commit) in places.iter().zip(commits) {
        assert_eq!(
            fixture.sh(workspace.directory.join(place), "git rev-parse HEAD"),
            commit
        );
    }
    assert_eq!(read(worktree.path.join("unborn/draft")), "x");
    assert!(!workspace.directory.join("loose").exists());
}

#[test]
fn a_worktree_that_git_cannot_read_is_kept_as_files() {
    for damage in [
        "echo torn > .git/worktrees/t/index",
        "rm -r .git/worktrees/t",
        "rm -rf ../web",
    ] {
        let fixture = Fixture::with_web();
        let (workspace, worktree) = fixture.task();
        write(&worktree.path.join("README"), "edited");
        fixture.sh("base/web", damage);
        assert_mentions(
            fixture.remove(&workspace).sentences.join("\n"),
            &["as plain files"],
        );
        assert!(!workspace.directory.exists());
        fixture.workspaces().restore(&fixture.archive()).unwrap();
        assert_eq!(read(worktree.path.join("README")), "edited");
    }
}

#[test]
fn a_branch_that_vanishes_during_a_removal_does_not_fail_it() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fixture.sh(&worktree.path, "git commit -q --allow-empty -m work");
    write(
        &worktree.common_directory.join("refs/heads/gone"),
        &"1".repeat(40),
    );
    assert_eq!(fixture.remove(&workspace).unique_commits, 1);
}

#[test]
fn nothing_is_removed_when_the_snapshot_cannot_be_confined() {
    struct Unavailable;
    impl CommandRunner for Unavailable {
        fn run(
            &self,
            _: Invocation,
            _: &Access,
            _: &Cancellation,
        ) -> Result<Output, crew_process::Error> {
            Err(crew_process::Error::Spawn {
                program: "git".into(),
                cause: std::io::Error::other("no sandbox"),
            })
        }
    }
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let workspaces =
        crew_workspace::Workspaces::new(fixture.settings.clone(), Arc::new(Unavailable));
    assert!(workspaces.dirty_files(&worktree).is_err());
    let refused = workspaces.archive_and_remove(&workspace, &fixture.archive(), "t");
    assert_mentions(refused.unwrap_err(), &["no sandbox"]);
    assert!(crew_workspace::is_present(&worktree));
}

#[test]
fn a_workspace_deleted_by_hand_is_forgotten_but_keeps_its_branch() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let commit = fixture.commit(&worktree.path, "work", "x");
    fs::remove_dir_all(&workspace.directory).unwrap();
    assert_eq!(
        fixture.remove(&workspace).sentences,
        ["Kept the branch crew/t in web"]
    );
    assert_eq!(
        fixture.sh("base/web", "ls .git/worktrees; git rev-parse crew/t"),
        commit
    );
    fixture.restore();
    assert_eq!(read(worktree.path.join("work")), "x");
}

#[test]
fn a_task_branch_that_the_user_has_checked_out_stays() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fixture.sh(&worktree.path, "git checkout -q --detach");
    fixture.sh("base/web", "git checkout -q crew/t");
    assert_eq!(
        fixture.remove(&workspace).sentences,
        ["Kept the branch crew/t in web"]
    );
}

#[test]
fn restoring_never_overwrites_a_later_run() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let archived = fixture.commit(&worktree.path, "first", "x");
    fixture.remove(&workspace);
    fixture.task();
    let later = fixture.commit(&worktree.path, "second", "x");
    let workspaces = fixture.workspaces();
    assert!(matches!(
        workspaces.restore(&fixture.archive()),
        Err(Error::Occupied { .. })
    ));

    fixture.sh("", "rm -r worktrees/t");
    let restored = workspaces.restore(&fixture.archive()).unwrap();
    assert_mentions(&restored.warnings[0], &["detached HEAD"]);
    assert_eq!(
        fixture.sh(&worktree.path, "git rev-parse HEAD crew/t"),
        format!("{archived}\n{later}")
    );
}

#[test]
fn expiry_keeps_only_commits_found_nowhere_else() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let commit = fixture.commit(&worktree.path, "work", "x");
    fixture.sh(&worktree.path, "touch draft ../notes");
    fixture.remove(&workspace);
    let references = || {
        fixture.sh(
            "base/web",
            "git for-each-ref --format='%(objectname)' refs/crew",
        )
    };

    let kept = fixture.workspaces().expire(&fixture.archive()).unwrap();
    assert_eq!(
        kept,
        ["Kept 1 commit of web under refs/crew/archive/t/r_1/"]
    );
    assert_eq!(references(), commit);

    fixture.sh("base/web", &format!("git merge -q {commit}"));
    assert!(
        fixture
            .workspaces()
            .expire(&fixture.archive())
            .unwrap()
            .is_empty()
    );
    assert_eq!(references(), "");
    assert!(!fixture.archive().exists());
}

#[cfg(target_os = "linux")]
#[test]
fn loose_files_cross_to_an_archive_on_another_file_system() {
    let fixture = Fixture::new();
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let device = |path: &std::path::Path| fs::metadata(path).unwrap().dev();
    assert_ne!(device(elsewhere.path()), device(&fixture.root));
    let workspace = fixture.provision("t", &[]);
    fixture.sh(
        &workspace.directory,
        "mkdir a; echo x > a/run; chmod 750 a/run; ln -s /nowhere link; chmod 555 a",
    );

    let workspaces = fixture.workspaces();
    let archived = workspaces
        .archive_and_remove(&workspace, elsewhere.path(), "t")
        .unwrap();
    assert_eq!(archived.loose_files, 2);
    assert_eq!(fixture.sh("", "ls -A worktrees"), "");
    workspaces.restore(elsewhere.path()).unwrap();
    assert_eq!(
        fixture.sh(
            &workspace.directory,
            "stat -c %a a/run; cat a/run; readlink link"
        ),
        "750\nx\n/nowhere"
    );
}

#[test]
fn an_ignored_repository_is_kept_only_if_it_has_work() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    let clone =
        "for name in fetched patched; do git clone -q \"$HOME/remotes/web\" build/$name; done";
    fixture.sh(&worktree.path, clone);
    fixture.commit(worktree.path.join("build/patched"), "patch", "x");
    fixture.remove(&workspace);
    fixture.restore();
    assert_eq!(
        fixture.sh(
            &worktree.path,
            "ls build; git -C build/patched log -1 --format=%s"
        ),
        "patched\nWrite patch"
    );
}
