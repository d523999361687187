//! An agent may change anything in its workspace. None of it may reach the rest of the fixture.

use std::fs;

use crew_workspace::{Author, Error, Marker, Request};

use crate::fixture::{Fixture, read, write, write_script};

fn with_outside() -> Fixture {
    let fixture = Fixture::with_web();
    write(&fixture.root.join("outside/task.json"), "precious");
    fixture
}

#[track_caller]
fn assert_outside_untouched(fixture: &Fixture) {
    assert_eq!(
        fixture.sh("outside", "ls -A; cat task.json"),
        "task.json\nprecious"
    );
}

#[test]
fn removal_follows_no_link() {
    for link in ["t", "t/web", "t/web/link", "t/link", "t/.groundcrew"] {
        let fixture = with_outside();
        let (workspace, _) = fixture.task();
        fixture.sh(
            "worktrees",
            &format!("rm -rf {link}; ln -s \"$HOME/outside\" {link}"),
        );
        fixture.remove(&workspace);
        assert_eq!(fixture.sh("", "ls -A worktrees"), "");
        assert_outside_untouched(&fixture);
        fixture.workspaces().restore(&fixture.archive()).unwrap();
        assert_outside_untouched(&fixture);
        fixture.workspaces().expire(&fixture.archive()).unwrap();
        assert_outside_untouched(&fixture);
    }
}

#[test]
fn adding_a_repo_follows_no_link() {
    for (link, succeeds) in [
        (".groundcrew", true),
        (".groundcrew/task.json", true),
        ("acme", false),
        ("acme/api", false),
    ] {
        let fixture = with_outside();
        fixture.repo("acme/api", "main");
        let (workspace, worktree) = fixture.task();
        let plant = format!("mkdir acme; rm -rf {link}; ln -s \"$HOME/outside\" {link}");
        fixture.sh(&workspace.directory, &plant);
        let request = Request {
            worktrees: vec![worktree],
            ..fixture.request("t", &[])
        };
        let workspaces = fixture.workspaces();
        assert_eq!(
            workspaces.add_repo(&request, "api").is_ok(),
            succeeds,
            "{link}"
        );
        assert_eq!(
            Marker::read(&workspace.directory).unwrap().repos.len(),
            1 + usize::from(succeeds)
        );
        workspaces.roll_back(&request.journal).unwrap();
        assert_outside_untouched(&fixture);
        assert_eq!(
            fixture.sh(
                "base/acme/api",
                "git branch --list 'crew/*'; ls .git/worktrees || :"
            ),
            ""
        );
    }
}

#[test]
fn an_agents_branch_cannot_redirect_a_copy_or_run_a_filter_or_hook_on_the_host() {
    let fixture = with_outside();
    let (workspace, worktree) = fixture.task();
    let report = "echo \"through:$THROUGH_PORT\" >> \"$HOME/ran\"";
    write_script(&worktree.path.join("hooks/post-checkout"), report);
    write_script(&worktree.path.join("filter"), &format!("{report}; cat"));
    fixture.sh(&worktree.path, "echo 'other filter=local' > .gitattributes; ln -s \"$HOME/outside\" app; git add .; git commit -qm work");
    fixture.sh("base/web", "git config core.hooksPath hooks; git config filter.local.smudge ./filter
        git config filter.local.clean ./filter; mkdir app; touch app/.env; echo .env > .worktreeinclude
        rm -r ../../worktrees/t; git worktree prune");

    fixture.task();
    fixture.workspaces().dirty_files(&worktree).unwrap();
    fixture.remove(&workspace);
    fixture.restore();

    assert_eq!(fixture.sh("", "sort -u ran"), "through:yes");
    assert_outside_untouched(&fixture);
}

#[test]
fn a_checkout_of_an_agents_commit_runs_no_filter_on_the_host() {
    for (author, through_port) in [(Author::Person, "through:"), (Author::Agent, "through:yes")] {
        let fixture = Fixture::with_web();
        let commit = fixture.commit("base/web", ".gitattributes", "other filter=local\n");
        let filter =
            r#"git config filter.local.smudge 'echo "through:$THROUGH_PORT" >"$HOME/ran"; cat'"#;
        fixture.sh("base/web", filter);
        let [clone, path, journal] =
            ["base/web", "checkout", "journal"].map(|it| fixture.root.join(it));

        let workspaces = fixture.workspaces();
        (workspaces.provision_detached(&clone, &commit, author, &path, &journal)).unwrap();

        assert_eq!(read(fixture.root.join("ran")), through_port);
    }
}

#[test]
fn a_rewritten_git_file_is_ignored() {
    let fixture = Fixture::with_web();
    fixture.repo("other", "main");
    let (workspace, worktree) = fixture.task();
    fixture.commit(&worktree.path, "work", "x");
    fixture.sh(
        &worktree.path,
        "echo \"gitdir: $HOME/base/other/.git\" > .git",
    );
    assert_eq!(
        fixture.workspaces().dirty_files(&worktree).unwrap(),
        [""; 0]
    );
    assert_eq!(fixture.remove(&workspace).unique_commits, 1);
    fixture.assert_nothing_left();
    assert_eq!(
        fixture.sh("base/other", "git status -s; git for-each-ref refs/crew"),
        ""
    );
}

#[test]
fn a_stale_record_does_not_reach_a_worktree_that_took_its_name() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fs::remove_dir_all(&workspace.directory).unwrap();
    fixture.sh(
        "base/web",
        "git worktree prune; git worktree add -q -b mine ../../mine/t",
    );
    assert!(worktree.administrative_directory.exists());
    assert!(matches!(
        fixture.workspaces().dirty_files(&worktree),
        Err(Error::Gone { .. })
    ));
    fixture.remove(&workspace);
    assert_eq!(fixture.sh("mine/t", "git status -sb"), "## mine");
}

#[test]
fn an_orphan_is_archived_without_believing_its_marker_or_its_git_files() {
    let fixture = Fixture::with_web();
    fixture.repo("api", "main");
    let victim = fixture.provision("victim", &["web", "api"]);
    let (workspace, worktree) = fixture.task();
    write(&worktree.path.join("draft"), "x");
    fixture.sh(
        &workspace.directory,
        "cp ../victim/.groundcrew/task.json .groundcrew; cp -R ../victim/api .",
    );

    let orphan = fixture
        .workspaces()
        .rebuild_orphan(&workspace.directory, "crew/t")
        .unwrap();
    assert_eq!(orphan.worktrees.len(), 1);
    assert!(fixture.remove(&orphan).has_uncommitted_changes);

    assert_eq!(fixture.sh("", "ls -A worktrees"), "victim");
    for worktree in victim.worktrees {
        assert_eq!(
            fixture.sh(worktree.path, "git status -sb"),
            "## crew/victim"
        );
    }
    fixture.restore();
    assert_eq!(read(worktree.path.join("draft")), "x");
}
