use std::time::Duration;
use std::{fs, thread};

use crew_workspace::{
    Error, FetchCache, Marker, RepositorySettings, Request, Workspace, keep, workspace_directories,
};

use crate::fixture::{Fixture, assert_mentions, read, write, write_script};

#[test]
fn each_repo_starts_from_the_fetched_tip_of_its_own_default_branch() {
    let fixture = Fixture::new();
    fixture.repo("old", "master");
    fixture.repo("acme/api", "trunk");
    fixture.sh(
        "base/old",
        "git checkout -qb parked; git commit -qm wip --allow-empty",
    );
    fixture.sh("base/acme/api", "git remote set-head origin -d");
    let tips = ["remotes/old", "remotes/acme/api"].map(|remote| fixture.commit(remote, "new", "x"));

    let workspace = fixture.provision("t", &["old", "api", "acme/api"]);

    assert_eq!(workspace.worktrees.len(), 2);
    for (worktree, tip) in workspace.worktrees.iter().zip(tips) {
        assert_eq!(worktree.path, workspace.directory.join(&worktree.repo));
        assert_eq!(worktree.base_commit, tip);
        assert_eq!(fixture.sh(&worktree.path, "git rev-parse HEAD"), tip);
        assert_eq!(fixture.sh(&worktree.path, "git status -sb"), "## crew/t");
        assert!(
            !fixture
                .sh(&worktree.clone, "git worktree list")
                .contains("prunable")
        );
    }
    let marker = Marker::read(&workspace.directory).unwrap();
    assert_eq!(
        (marker.task_id.as_str(), marker.branch.as_str()),
        ("todo:t", "crew/t")
    );
    assert_eq!(marker.repos, ["old", "acme/api"]);
    assert_eq!(fixture.sh("", "ls -A worktrees"), "t");
    assert_eq!(
        workspace_directories(&fixture.root.join("worktrees")),
        [workspace.directory]
    );
}

#[test]
fn a_default_branch_that_was_renamed_or_configured_is_followed() {
    let mut fixture = Fixture::with_web();
    fixture.sh("remotes/web", "git branch -m next; git branch release");
    assert_eq!(fixture.task().1.default_branch, "next");

    fixture.settings.default_branch = Some("release".into());
    assert_eq!(
        fixture.provision("u", &["web"]).worktrees[0].default_branch,
        "release"
    );

    fixture.settings.default_branch = Some("nope".into());
    let refused =
        (fixture.workspaces()).provision(&fixture.request("v", &["web"]), &FetchCache::new());
    assert_mentions(refused.unwrap_err(), &["no branch nope", "defaultBranch"]);
}

#[test]
fn offline_or_without_a_remote_the_local_tip_is_used_with_a_warning() {
    let fixture = Fixture::with_web();
    let tip = fixture.commit("base/web", "local", "x");
    fixture.sh(
        "base/web",
        "git checkout -qb parked; git commit -qm wip --allow-empty",
    );
    let cases = [
        ("offline", "rm -rf ../../remotes", "cannot fetch main"),
        (
            "alone",
            "git remote remove origin",
            "no remote named origin",
        ),
    ];
    for (slug, change, cause) in cases {
        fixture.sh("base/web", change);
        let request = fixture.request(slug, &["web"]);
        let provisioned = fixture
            .workspaces()
            .provision(&request, &FetchCache::new())
            .unwrap();
        assert_eq!(provisioned.workspace.worktrees[0].base_commit, tip);
        assert_mentions(&provisioned.warnings[0], &["local tip of main", cause]);
    }
}

#[test]
fn credentials_in_a_remote_url_are_not_recorded() {
    let fixture = Fixture::with_web();
    fixture.sh(
        "base/web",
        "git remote add a https://me:hunter2@a.invalid/x; git remote add b ssh://git@b.invalid/x",
    );
    let urls = fixture.task().1.remote_urls;
    assert_eq!(urls[1..], ["https://a.invalid/x", "ssh://git@b.invalid/x"]);
}

#[test]
fn twenty_tasks_at_once_share_one_fetch_and_meet_no_lock() {
    let fixture = Fixture::with_web();
    write_script(
        &fixture.root.join("pack"),
        "echo >> \"$HOME/fetches\"; exec git upload-pack \"$@\"",
    );
    fixture.sh(
        "base/web",
        "git config remote.origin.uploadpack '\"$HOME/pack\"'",
    );
    let (workspaces, round) = (fixture.workspaces(), FetchCache::new());
    let provisioned: Vec<Workspace> = thread::scope(|scope| {
        let tasks = Vec::from_iter((0..20).map(|index| {
            let request = fixture.request(&format!("t-{index}"), &["web"]);
            let (workspaces, round) = (&workspaces, &round);
            scope.spawn(move || workspaces.provision(&request, round).unwrap().workspace)
        }));
        tasks.into_iter().map(|task| task.join().unwrap()).collect()
    });
    assert_eq!(fs::read(fixture.root.join("fetches")).unwrap(), b"\n");
    assert!(fixture.recorder.0.lock().unwrap().is_empty());

    thread::scope(|scope| {
        for (index, workspace) in provisioned.iter().enumerate() {
            assert_eq!(read(workspace.directory.join("web/README")), "one");
            let (workspaces, name) = (&workspaces, index.to_string());
            let archive = fixture.archive().join(&name);
            scope.spawn(move || {
                workspaces
                    .archive_and_remove(workspace, &archive, &name)
                    .unwrap()
            });
        }
    });
    fixture.assert_nothing_left();
}

#[test]
fn a_missing_repo_creates_nothing_and_no_repo_an_empty_workspace() {
    let fixture = Fixture::with_web();
    let request = fixture.request("t", &["web", "nope"]);
    let refused = fixture.workspaces().provision(&request, &FetchCache::new());
    assert!(matches!(refused, Err(Error::Lookup(_))));
    fixture.assert_nothing_left();
    assert_eq!(
        fixture.sh(fixture.provision("t", &[]).directory, "ls -A"),
        ".groundcrew"
    );
}

#[test]
fn the_repos_own_hook_comes_before_the_per_repo_and_the_workspace_one() {
    let mut fixture = Fixture::new();
    ["a", "b", "c"]
        .iter()
        .for_each(|name| fixture.repo(name, "main"));
    let config = r#"{"hooks":{"prepareWorktree":"echo own > by"},"verifyCommands":["make"]}"#;
    fixture.commit("remotes/a", ".groundcrew/config.json", config);
    fixture.settings.prepare_worktree = Some("echo $GROUNDCREW_TASK_ID $THROUGH_PORT > by".into());
    for name in ["a", "b"] {
        let settings = RepositorySettings {
            prepare_worktree: Some("echo per-repo > by".into()),
            ..RepositorySettings::default()
        };
        fixture.settings.repositories.insert(name.into(), settings);
    }
    let workspace = fixture.provision("t", &["a", "b", "c"]);
    assert_eq!(
        fixture.sh(&workspace.directory, "cat */by"),
        "own\nper-repo\ntodo:t yes"
    );

    let worktree = &workspace.worktrees[0];
    fixture.commit(
        &worktree.path,
        ".groundcrew/config.json",
        r#"{"verifyCommands":[]}"#,
    );
    let settings = fixture.workspaces().repository_settings(worktree).unwrap();
    assert_eq!(settings.verify_commands.unwrap(), ["make"]);

    fixture.commit("remotes/b", ".groundcrew/config.json", "{\n\"hooks\": 3}");
    let refused =
        (fixture.workspaces()).provision(&fixture.request("u", &["b"]), &FetchCache::new());
    assert_mentions(refused.unwrap_err(), &["config.json in b", "line 2"]);
}

#[test]
fn only_ignored_files_that_worktreeinclude_matches_are_copied() {
    let fixture = Fixture::with_web();
    fixture.commit(
        "remotes/web",
        ".worktreeinclude",
        "# secrets\r\n.env*\r\n!.env.live\r\nnotes\r\nbuild/keys/\r\n",
    );
    for file in [
        ".env",
        ".env.live",
        "app/.env.test",
        "notes",
        "build/keys/a",
        "build/big",
    ] {
        write(&fixture.root.join("base/web").join(file), file);
    }
    let (_, worktree) = fixture.task();
    let copied = fixture.sh(&worktree.path, "git ls-files -o");
    assert_eq!(copied, ".env\napp/.env.test\nbuild/keys/a");
}

#[test]
fn a_worktree_is_reused_without_its_hook_and_recreated_on_its_branch() {
    let mut fixture = Fixture::with_web();
    fixture.settings.prepare_worktree = Some("echo ran >> \"$HOME/hooks\"".into());
    let (workspace, worktree) = fixture.task();
    let commit = fixture.commit(&worktree.path, "work", "x");
    write(&worktree.path.join("draft"), "y");
    fixture.commit("remotes/web", "later", "z");

    assert_eq!(fixture.provision("t", &["web"]), workspace);
    assert_eq!(read(worktree.path.join("draft")), "y");
    assert_eq!(read(fixture.root.join("hooks")), "ran");

    for prune in [":", "git worktree prune"] {
        fs::remove_dir_all(&workspace.directory).unwrap();
        fixture.sh("base/web", prune);
        assert_eq!(fixture.provision("t", &["web"]), workspace);
        let state = fixture.sh(
            &worktree.path,
            "git status -sb; git rev-parse HEAD; cat work",
        );
        assert_eq!(state, format!("## crew/t\n{commit}\nx"));
    }
    assert_eq!(read(fixture.root.join("hooks")), "ran\nran\nran");
}

fn fail(fixture: &mut Fixture, request: &Request, hook: &str) -> (Error, Vec<String>) {
    fixture.settings.prepare_worktree = Some(hook.into());
    let workspaces = fixture.workspaces();
    let error = workspaces
        .provision(request, &FetchCache::new())
        .unwrap_err();
    let kept = workspaces.roll_back(&request.journal).unwrap().kept;
    assert!(!request.journal.exists());
    (error, kept)
}

#[test]
fn a_failed_or_hung_hook_is_explained_and_rolled_back() {
    let mut fixture = Fixture::with_web();
    let request = fixture.request("t", &["web"]);
    let (error, _) = fail(
        &mut fixture,
        &request,
        "touch junk; seq 99; echo no disk >&2; exit 3",
    );
    assert_mentions(&error, &["hook of web", "3", "  99\n  no disk"]);
    fixture.assert_nothing_left();

    fixture.settings.hook_timeout = Duration::from_millis(50);
    let (error, _) = fail(&mut fixture, &request, "sleep 600");
    assert_mentions(&error, &["hook of web", "hookTimeoutMilliseconds"]);
    fixture.assert_nothing_left();
}

#[test]
fn rolling_back_keeps_an_older_branch_and_every_commit() {
    let mut fixture = Fixture::with_web();
    fixture.sh("base/web", "git branch crew/old");
    let [old, new, detached] =
        ["old", "new", "detached"].map(|slug| fixture.request(slug, &["web"]));
    fail(&mut fixture, &old, "false");
    let (_, kept) = fail(
        &mut fixture,
        &new,
        "git commit -qm made --allow-empty; false",
    );
    assert_mentions(&kept[0], &["crew/new"]);
    let hook = "git checkout -q --detach; git commit -qm adrift --allow-empty; false";
    fail(&mut fixture, &detached, hook);

    let left = fixture.sh(
        "base/web",
        "git for-each-ref --format='%(subject)' refs/heads/crew refs/crew",
    );
    assert_eq!(left, "adrift\nmade\nfirst");
    assert_eq!(fixture.sh("", "ls -A worktrees"), "");
}

#[test]
fn a_repo_is_added_to_a_live_workspace_and_a_failed_one_leaves_the_rest() {
    let mut fixture = Fixture::with_web();
    fixture.repo("acme/api", "main");
    let (workspace, worktree) = fixture.task();
    write(&worktree.path.join("draft"), "x");
    let request = Request {
        worktrees: workspace.worktrees.clone(),
        ..fixture.request("t", &["api"])
    };
    fail(&mut fixture, &request, "echo begun > draft; false");
    let rescued = "git show $(git for-each-ref --format='%(refname)' refs/crew):draft";
    assert_eq!(fixture.sh("base/acme/api", rescued), "begun");
    assert_eq!(
        fixture.sh(&workspace.directory, "ls; cat web/draft"),
        "web\nx"
    );
    assert_eq!(Marker::read(&workspace.directory).unwrap().repos, ["web"]);

    fixture.settings.prepare_worktree = Some("touch prepared".into());
    let (added, _) = fixture.workspaces().add_repo(&request, "api").unwrap();
    assert!(added.path.join("prepared").exists());
    assert_eq!(
        Marker::read(&workspace.directory).unwrap().repos,
        ["web", "acme/api"]
    );
}

#[test]
fn what_is_in_the_way_is_named_and_left_alone() {
    let mut fixture = Fixture::with_web();
    let request = fixture.request("t", &["web"]);
    write(&request.directory.join("web/mine"), "x");
    assert_mentions(
        fail(&mut fixture, &request, ":").0,
        &["t/web is in the way"],
    );
    assert_eq!(read(request.directory.join("web/mine")), "x");

    fixture.sh("base/web", "git checkout -qb crew/u");
    let request = fixture.request("u", &["web"]);
    assert_mentions(
        fail(&mut fixture, &request, ":").0,
        &["crew/u", "switch away"],
    );
    assert_eq!(fixture.sh("", "ls -A worktrees"), "t");
}

#[test]
fn a_detached_worktree_is_prepared_removed_and_restored_like_any_other() {
    let mut fixture = Fixture::with_web();
    fixture.settings.prepare_worktree = Some("touch .env".into());
    let head = fixture.commit("base/web", "local", "x");
    let (clone, journal) = (fixture.root.join("base/web"), fixture.root.join("journal"));
    let path = clone.join(".devcrew/worktrees/dc-1");
    let provisioned = fixture.workspaces().provision_detached(
        &clone,
        "HEAD",
        crew_workspace::Author::Person,
        &path,
        &journal,
    );
    let workspace = provisioned.unwrap().workspace;
    keep(&journal).unwrap();
    assert_eq!(workspace.worktrees[0].base_commit, head);
    assert!(path.join(".env").exists());

    fixture.commit(&path, "work", "y");
    write(&path.join("draft"), "z");
    let before = fixture.state(&path);
    assert_eq!(fixture.remove(&workspace).unique_commits, 1);
    assert_eq!(fixture.sh(&clone, "ls -A .devcrew/worktrees"), "");
    fixture.restore();
    assert_eq!(fixture.state(&path), before);
}

#[test]
fn a_record_with_only_names_is_rebuilt() {
    let fixture = Fixture::with_web();
    let (workspace, worktree) = fixture.task();
    fixture.commit(&worktree.path, "work", "x");
    let repos = ["web".into(), "no-longer-cloned".into()];
    let rebuilt = fixture
        .workspaces()
        .rebuild(&workspace.directory, &repos, "crew/t")
        .unwrap();
    assert_eq!(rebuilt.worktrees.len(), 1);
    assert_eq!(
        rebuilt.worktrees[0].administrative_directory,
        worktree.administrative_directory
    );
    assert_eq!(rebuilt.worktrees[0].base_commit, worktree.base_commit);
}

#[test]
fn a_branch_named_like_the_prefix_is_explained() {
    let mut fixture = Fixture::with_web();
    fixture.sh("base/web", "git branch crew");
    let request = fixture.request("t", &["web"]);
    assert_mentions(fail(&mut fixture, &request, ":").0, &["git.branchPrefix"]);
    fixture.assert_nothing_left();
}

#[test]
fn a_detached_worktree_is_trusted_only_at_a_commit_of_the_default_branch() {
    use crew_process::{Cancellation, Error, Invocation, Output};
    use crew_workspace::{Access, Author, CommandRunner, Hook, HookEnd, Unconfined, Workspaces};

    struct TellsTrust;
    impl CommandRunner for TellsTrust {
        fn run(
            &self,
            it: Invocation,
            access: &Access,
            stop: &Cancellation,
        ) -> Result<Output, Error> {
            Unconfined.run(it, access, stop)
        }

        fn run_hook(&self, hook: Hook, stop: &Cancellation) -> HookEnd {
            let invocation = (hook.invocation).variable("TRUST", format!("{:?}", hook.trust));
            let ran = invocation.run(stop);
            HookEnd { ran, advice: None }
        }
    }
    let mut fixture = Fixture::with_web();
    fixture.settings.prepare_worktree = Some("printf $TRUST >trust".into());
    fixture.sh("base/web", "git switch -c crew/task");
    fixture.commit("base/web", "work", "x");
    let workspaces = Workspaces::new(fixture.settings.clone(), std::sync::Arc::new(TellsTrust));

    for (revision, trust) in [("main", "Person"), ("HEAD", "None")] {
        let [clone, path, journal] = ["base/web", trust, "journal"].map(|it| fixture.root.join(it));
        (workspaces.provision_detached(&clone, revision, Author::Person, &path, &journal)).unwrap();
        assert_eq!(read(path.join("trust")), trust);
    }
}
