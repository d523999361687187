//! Clones that libgit2 misreads or cannot open, and submodules.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use crew_process::{Cancellation, Invocation};

use crate::fixture::{Fixture, assert_mentions, read, write, write_script};

/// Provisions, observes, archives and restores a task in `web`.
fn assert_whole_life(fixture: &Fixture) {
    let (workspace, worktree) = fixture.task();
    let workspaces = fixture.workspaces();
    assert_eq!(workspaces.dirty_files(&worktree).unwrap(), [""; 0]);
    assert_eq!(
        workspaces
            .read_file(&worktree, &worktree.base_commit, "other")
            .unwrap()
            .unwrap(),
        b"keep\n"
    );
    let commit = fixture.commit(&worktree.path, "work", "x");
    write(&worktree.path.join("README"), "edited\n");

    let observation = workspaces.observe(&worktree).unwrap();
    assert_eq!(observation.branch.as_deref(), Some("crew/t"));
    let [observed] = &observation.commits[..] else {
        panic!("{observation:?}");
    };
    let described = format!(
        "{} {} {}",
        observed.id,
        observed.time.as_second(),
        observed.subject
    );
    assert_eq!(
        described,
        fixture.sh(&worktree.path, "git log -1 --format='%H %ct %s'")
    );
    assert_eq!(observation.head, Some(commit));
    assert_eq!(workspaces.dirty_files(&worktree).unwrap(), ["README"]);
    let diff = String::from_utf8(workspaces.diff(&worktree).unwrap()).unwrap();
    assert_eq!(diff.matches("diff --git").count(), 2, "{diff}");

    let state = || fixture.state(&worktree.path) + &fixture.sh(&worktree.path, "ls -R; cat README");
    let before = state();
    let archived = fixture.remove(&workspace);
    assert_eq!(
        (archived.unique_commits, archived.loose_files),
        (1, 0),
        "{archived:?}"
    );
    assert_eq!(archived.sentences.len(), 1, "{archived:?}");
    fixture.assert_nothing_left();
    fixture.restore();
    assert_eq!(state(), before);
}

/// Every git on `PATH`, by its directory.
fn gits() -> BTreeSet<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap())
        .filter(|directory| directory.join("git").exists())
        .flat_map(fs::canonicalize)
        .collect()
}

fn with_git(directory: PathBuf) -> Fixture {
    let mut fixture = Fixture::new();
    let rest = env::var_os("PATH").unwrap();
    let path = env::join_paths([directory].into_iter().chain(env::split_paths(&rest))).unwrap();
    fixture.settings.environment.insert("PATH".into(), path);
    fixture.settings.confined_environment = fixture.settings.environment.clone();
    fixture
}

#[test]
fn an_ordinary_clone_with_every_git_installed() {
    for git in gits() {
        let fixture = with_git(git);
        fixture.repo("web", "main");
        assert_whole_life(&fixture);
    }
}

#[test]
fn reftable() {
    let can = |fixture: &Fixture| {
        let probe = Invocation::shell(
            "git init --ref-format=reftable probe",
            &fixture.settings.environment,
        );
        probe
            .directory(&fixture.root)
            .run(&Cancellation::new())
            .unwrap()
            .status
            .success()
    };
    let fixture = (gits().into_iter().map(with_git).find(can))
        .expect("this test needs git 2.45 or later on PATH; scripts/test.sh installs one");
    fixture.repo("web", "main");
    fixture.sh(
        "",
        "rm -rf base/web; git clone -q --ref-format=reftable remotes/web base/web",
    );
    assert_whole_life(&fixture);
}

#[test]
fn sha256() {
    let mut fixture = Fixture::new();
    (fixture.settings.environment).insert("GIT_DEFAULT_HASH".into(), "sha256".into());
    fixture.repo("web", "main");
    assert_whole_life(&fixture);
}

#[test]
fn sparse_checkout_with_a_sparse_index() {
    let fixture = Fixture::with_web();
    fixture.commit("remotes/web", "in/a", "x");
    fixture.commit("remotes/web", "out/b", "x");
    fixture.sh(
        "base/web",
        "git pull -q; git sparse-checkout set --sparse-index in",
    );
    assert_whole_life(&fixture);
    assert_eq!(fixture.sh("worktrees/t/web", "ls -d */"), "in/");
}

#[test]
fn split_index_and_shallow_and_partial_clones() {
    for options in ["-c core.splitIndex=true", "--depth 1", "--filter=blob:none"] {
        let fixture = Fixture::with_web();
        fixture.commit("remotes/web", "second", "x");
        fixture.sh(
            "",
            &format!(
                "git -C remotes/web config uploadpack.allowFilter true; rm -rf base/web
            git clone -q --no-local {options} remotes/web base/web"
            ),
        );
        fixture.commit("remotes/web", "third", "y");
        assert_whole_life(&fixture);
    }
}

#[test]
fn filters_like_lfs() {
    let fixture = Fixture::with_web();
    fixture.sh(
        "",
        "for side in clean smudge; do git config --global filter.rot.$side 'tr a-z n-za-m'; done",
    );
    fixture.commit("remotes/web", ".gitattributes", "README filter=rot\n");
    fixture.commit("remotes/web", "README", "plain\n");
    assert_eq!(
        read(
            fixture
                .provision("u", &["web"])
                .directory
                .join("web/README")
        ),
        "plain"
    );
    fixture.sh(
        "base/web",
        "git worktree remove ../../worktrees/u/web; git branch -D crew/u; rm -r ../../worktrees/u",
    );
    assert_whole_life(&fixture);
}

#[test]
fn the_post_checkout_hook_runs_through_the_port() {
    let fixture = Fixture::with_web();
    let hook = fixture.root.join("base/web/.git/hooks/post-checkout");
    write_script(&hook, "echo $THROUGH_PORT $2 $3 > seen");
    let (_, worktree) = fixture.task();
    assert_eq!(
        read(worktree.path.join("seen")),
        format!("yes {} 1", worktree.base_commit)
    );
}

fn with_submodule() -> Fixture {
    let fixture = Fixture::with_web();
    fixture.repo("lib", "main");
    fixture.sh(
        "remotes/web",
        "git submodule -q add \"file://$HOME/remotes/lib\" vendor/lib; git commit -qm submodule",
    );
    fixture
}

#[test]
fn a_clean_submodule_is_initialised_and_not_archived() {
    let fixture = with_submodule();
    assert_whole_life(&fixture);
    assert_eq!(
        read(fixture.root.join("worktrees/t/web/vendor/lib/README")),
        "one"
    );
}

#[test]
fn a_submodule_comes_from_the_clone_when_its_remote_is_out_of_reach() {
    let fixture = with_submodule();
    fixture.sh(
        "base/web",
        "git pull -q; git submodule -q update --init; rm -rf ../../remotes/lib",
    );
    let submodule = fixture.task().1.path.join("vendor/lib");
    assert_eq!(read(submodule.join("README")), "one");
    assert_mentions(
        fixture.sh(submodule, "git config remote.origin.url"),
        &["remotes/lib"],
    );

    fixture.sh("base/web", "rm -rf .git/modules");
    let request = fixture.request("u", &["web"]);
    let provisioned = fixture
        .workspaces()
        .provision(&request, &Default::default());
    assert_mentions(&provisioned.unwrap().warnings[0], &["submodules in web"]);
}

#[test]
fn work_in_a_submodule_is_archived_and_restored() {
    for work in ["git commit -qm inner --allow-empty", "echo draft > README"] {
        let fixture = with_submodule();
        let (workspace, worktree) = fixture.task();
        let submodule = worktree.path.join("vendor/lib");
        fixture.sh(&submodule, work);
        assert_eq!(
            fixture.workspaces().dirty_files(&worktree).unwrap(),
            ["vendor/lib"]
        );
        let before = (fixture.state(&worktree.path), fixture.state(&submodule));
        assert_mentions(
            fixture.remove(&workspace).sentences.join("\n"),
            &["submodules"],
        );
        fixture.assert_nothing_left();
        fixture.restore();
        assert_eq!(
            (fixture.state(&worktree.path), fixture.state(&submodule)),
            before
        );
    }
}

#[test]
fn commits_in_a_submodule_that_is_no_longer_checked_out_are_kept() {
    let fixture = with_submodule();
    let (workspace, worktree) = fixture.task();
    let commit = fixture.commit(worktree.path.join("vendor/lib"), "inner", "x");
    fixture.sh(&worktree.path, "git submodule -q deinit -f --all");
    fixture.remove(&workspace);
    fixture.restore();
    let modules = worktree.administrative_directory.join("modules/vendor/lib");
    assert_eq!(fixture.sh(modules, "git rev-parse HEAD"), commit);
}

#[test]
fn a_name_that_another_worktree_has_is_left_to_it() {
    let fixture = Fixture::with_web();
    fixture.sh("base/web", r#"git worktree add -q -b mine "$HOME/own/t""#);

    let (_, worktree) = fixture.task();

    assert!(worktree.administrative_directory.ends_with("t1"));
    assert_eq!(fixture.sh("own/t", "git branch --show-current"), "mine");
    assert_eq!(
        fixture.sh(&worktree.path, "git branch --show-current"),
        "crew/t"
    );
}

#[test]
fn a_shared_clone_gets_files_that_its_group_can_write() {
    let fixture = Fixture::with_web();
    fixture.sh("base/web", "git config core.sharedRepository group");
    fixture.task();
    let writable = fixture.sh("base/web/.git", "find refs/heads/crew/t -perm -g+w");
    assert_eq!(writable, "refs/heads/crew/t");
}
