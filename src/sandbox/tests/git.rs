use crew_sandbox::{Error, GitGrant, Policy};

use crate::fixture::Fixture;

/// A clone with a worktree at `workspace/web` on `crew/task`, and a policy that can push to its remote.
fn provision(fixture: &Fixture, clone_options: &str) -> Policy {
    fixture.outside(&format!(
        "git init -q -b main remote; for n in 1 2; do git -C remote commit -q --allow-empty -m $n; done
         git clone -q --bare remote store; git clone -q {clone_options} \"file://$PWD/remote\" clone; git -C clone branch mine
         git -C clone worktree add -q --no-track -b crew/task ../workspace/web origin/main"
    ));
    let mut policy = fixture.agent();
    policy.writable.push(fixture.home.join("remote"));
    policy.git.push(GitGrant {
        common_directory: fixture.home.join("clone/.git"),
        administrative_directory: fixture.home.join("clone/.git/worktrees/web"),
        worktree: fixture.home.join("workspace/web"),
        branch: Some("crew/task".to_owned()),
        writable: true,
    });
    policy
}

fn everyday_git_is_quiet(clone_options: &str) {
    let fixture = Fixture::new();
    let policy = provision(&fixture, clone_options);
    fixture.outside("git -C remote commit -q --allow-empty -m upstream; git -C remote tag v1; git -C clone update-ref refs/remotes/origin/gone HEAD; git config --global fetch.prune true; git -C clone config remote.origin.prune true; git -C clone pack-refs --all");
    let printed = fixture.inside(
        &policy,
        "cd workspace/web; echo 1 > a; git add a; git commit -qm one; git commit -q --amend -m amended
         git fetch -q; git rebase -q origin/main; echo 2 > a; git stash -q; git stash pop -q; git commit -qam two
         git push -q -u origin HEAD; git branch crew/spare",
    );
    assert_eq!(printed, "");
    assert_eq!(
        fixture.outside("git -C clone log -3 --format=%s crew/task"),
        "two\namended\nupstream"
    );
    assert_eq!(
        fixture.outside("git -C clone log -1 --format=%s origin/crew/task"),
        "two"
    );
    assert_eq!(
        fixture.outside("git -C remote log -1 --format=%s crew/task"),
        "two"
    );
    assert_eq!(
        fixture.outside("git -C clone fsck --no-dangling; git -C workspace/web status --short"),
        ""
    );
}

#[test]
fn everyday_git_works() {
    everyday_git_is_quiet("");
}

#[test]
fn everyday_git_works_in_a_shallow_clone() {
    everyday_git_is_quiet("--depth 1 --no-single-branch");
}

#[test]
fn everyday_git_works_in_a_clone_that_borrows_objects() {
    everyday_git_is_quiet("--reference store");
}

#[test]
fn the_clone_is_out_of_reach() {
    let fixture = Fixture::new();
    let policy = provision(&fixture, "");
    let facts = "cd clone; cat .git/config .git/HEAD; git for-each-ref refs/heads/main refs/heads/mine refs/tags refs/stash";
    let before = fixture.outside(facts);
    fixture.inside(&policy, "cd workspace/web; git commit -q --allow-empty -m one; git config core.fsmonitor planted; git tag private");
    fixture.refused(
        &policy,
        &[
            "git -C workspace/web update-ref refs/heads/main HEAD",
            "git -C workspace/web branch -D mine",
            "git -C workspace/web pack-refs --all",
            "git -C workspace/web prune",
            "echo >> clone/.git/config",
            "echo > clone/.git/hooks/post-checkout",
            "echo > clone/.git/info/attributes",
            "echo > clone/.git/objects/info/alternates",
            "echo > clone/.git/worktrees/web/commondir",
            "echo > clone/.git/worktrees/web/config.worktree",
            "rm workspace/web/.git",
            "mv workspace/web workspace/moved",
        ],
    );
    assert_eq!(fixture.outside(facts), before);
    assert_eq!(
        fixture.outside("git -C clone log -1 --format=%s crew/task"),
        "one"
    );
}

#[test]
fn a_symbolic_remote_branch_never_reaches_the_clone() {
    let fixture = Fixture::new();
    let policy = provision(&fixture, "");
    fixture.inside(
        &policy,
        "git -C workspace/web symbolic-ref refs/remotes/origin/main refs/heads/mine",
    );
    fixture.outside("git -C remote commit -q --allow-empty -m upstream; git -C clone fetch -q");
    assert_eq!(fixture.outside("git -C clone log -1 --format=%s mine"), "2");
}

#[test]
fn a_read_only_grant_inspects_and_writes_nothing() {
    let fixture = Fixture::new();
    let grant = GitGrant {
        writable: false,
        ..provision(&fixture, "").git.remove(0)
    };
    let policy = hook_policy(&fixture, grant);
    fixture.outside("echo > workspace/web/new");
    assert_eq!(
        fixture.inside(&policy, "git -C workspace/web status --short"),
        "?? new"
    );
    fixture.refused(
        &policy,
        &["echo > workspace/web/other", "git -C workspace/web add new"],
    );
}

#[test]
fn stashed_work_is_held_by_the_clone_and_dropped_work_is_not() {
    let fixture = Fixture::new();
    let policy = provision(&fixture, "");
    fixture.inside(&policy, "cd workspace/web; for name in kept dropped; do echo > $name; git stash push -qum $name; done; git stash drop -q");
    assert_eq!(
        fixture.outside(
            "git -C clone for-each-ref --format='%(subject)' refs/crew/stash/web refs/stash"
        ),
        "On crew/task: kept"
    );
}

#[test]
fn a_worktree_that_became_a_link_is_refused() {
    let fixture = Fixture::new();
    let mut policy = hook_policy(&fixture, provision(&fixture, "").git.remove(0));
    policy.hidden.push(fixture.home.join("workspace"));
    fixture.inside(
        &policy,
        "git -C workspace/web commit -q --allow-empty -m one",
    );
    fixture.outside("mv workspace/web private; ln -s ../private workspace/web");
    assert!(matches!(
        fixture.confine(&policy, ":"),
        Err(Error::PlantedLink(_))
    ));
}

#[test]
fn the_shallow_boundary_cannot_be_moved() {
    for clone_options in ["", "--depth 1"] {
        let fixture = Fixture::new();
        let policy = provision(&fixture, clone_options);
        fixture.outside("for n in 3 4 5; do git -C remote commit -q --allow-empty -m $n; done");
        fixture.refused(
            &policy,
            &[
                "git -C workspace/web fetch --depth=1",
                "rm -f clone/.git/shallow.lock",
            ],
        );
        fixture.inside(&policy, "git -C workspace/web pull -q --rebase origin main");
        fixture.outside("cd clone; git log --all; git fsck; git gc -q; git pull -q");
    }
}

#[test]
fn only_complete_commits_under_the_prefix_of_a_known_remote_reach_the_clone() {
    let fixture = Fixture::new();
    let policy = provision(&fixture, "");
    fixture.inside(
        &policy,
        r#"cd workspace/web; git commit -q --allow-empty -m one; git remote add other ~/remote; git fetch -q other
        for name in origin/main other/crew/task origin/crew/task; do git update-ref refs/remotes/$name HEAD; done
        broken=$(git cat-file commit HEAD | sed "s/^parent .*/parent $(git hash-object /dev/null)/" | git hash-object -w -t commit --stdin)
        echo $broken > ~/clone/.git/refs/remotes/origin/crew/broken"#,
    );
    assert_eq!(
        fixture.outside(
            "git -C clone for-each-ref --format='%(refname:lstrip=2) %(subject)' refs/remotes"
        ),
        "origin/HEAD 2\norigin/crew/task one\norigin/main 2"
    );
}

#[test]
fn the_users_packed_stash_is_neither_seen_nor_in_the_way() {
    let fixture = Fixture::new();
    let policy = provision(&fixture, "");
    fixture.outside("cd clone; echo > mine; git stash push -qum mine; git pack-refs --all");
    let printed = fixture.inside(&policy, "cd workspace/web; git for-each-ref refs/stash; echo > a; git stash -qu; git stash pop >/dev/null; git stash list");
    assert_eq!(printed, "");
    assert!(fixture.outside("git -C clone stash list").ends_with("mine"));
}

#[test]
fn a_hooks_settings_reach_the_agent_and_the_clones_credentials_do_not_reach_the_hook() {
    let fixture = Fixture::new();
    let mut agent = provision(&fixture, "");
    agent.git_settings_directory = Some(fixture.home.join("state/settings"));
    let mut hook = hook_policy(&fixture, agent.git[0].clone());
    hook.git_settings_directory
        .clone_from(&agent.git_settings_directory);
    fixture.outside("cd clone; git config http.extraHeader hunter2; git remote add forge https://me:hunter2@forge.example/web");
    let before = fixture.outside("cat clone/.git/config");

    let seen = fixture.inside(
        &hook,
        "cd workspace/web; git config core.hooksPath .husky/_; git config --list",
    );
    fixture.inside(&agent, "git -C workspace/web push -qu origin HEAD");

    assert!(
        seen.contains("https://forge.example/web") && !seen.contains("hunter2"),
        "{seen}"
    );
    let later = "cd workspace/web; for key in core.hooksPath branch.crew/task.remote http.extraHeader; do git config $key; done";
    assert_eq!(fixture.inside(&agent, later), ".husky/_\norigin\nhunter2");
    assert_eq!(fixture.outside("cat clone/.git/config"), before);
}

fn hook_policy(fixture: &Fixture, grant: GitGrant) -> Policy {
    let mut policy = Policy::tools(&fixture.host());
    policy.git.push(grant);
    policy
}
