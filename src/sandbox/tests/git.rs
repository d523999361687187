//! The mounts of a git grant. The scenarios in `e2e/tests/store` use git itself through them.

use crew_sandbox::{Error, GitGrant, Policy};

use crate::fixture::Fixture;

const ADMINISTRATIVE: &str = "store/outer/worktrees/web";

/// A policy with a worktree at `workspace/web`, whose store's files each say where they are.
fn granting(fixture: &Fixture, writable: bool) -> Policy {
    fixture.outside(&format!(
        "mkdir -p workspace/web store/inner/worktrees/web {ADMINISTRATIVE}
         for file in store/inner/config store/outer/config store/pointer workspace/web/.git; do echo $file >$file; done
         cd {ADMINISTRATIVE}; touch commondir gitdir config.worktree"
    ));
    let mut policy = Policy::tools(&fixture.host());
    policy.git.push(GitGrant {
        common_directory: fixture.home.join("store/outer"),
        administrative_directory: fixture.home.join(ADMINISTRATIVE),
        worktree: Some(fixture.home.join("workspace/web")),
        store: Some(fixture.home.join("store")),
        branch: None,
        writable,
    });
    policy
}

#[test]
fn the_inner_directory_takes_the_place_of_the_outer_one() {
    let fixture = Fixture::new();
    let policy = granting(&fixture, true);

    let seen = fixture.inside(
        &policy,
        &format!(
            "cat store/outer/config workspace/web/.git
             echo changed >store/outer/config; echo staged >{ADMINISTRATIVE}/index"
        ),
    );

    assert_eq!(seen, "store/inner/config\nstore/pointer");
    let files = format!("cat store/outer/config store/inner/config {ADMINISTRATIVE}/index");
    assert_eq!(
        fixture.outside(&files),
        "store/outer/config\nchanged\nstaged"
    );
}

#[test]
fn what_leads_git_on_the_host_to_its_settings_cannot_be_changed() {
    let fixture = Fixture::new();
    fixture.refused(
        &granting(&fixture, true),
        &[
            "echo >store/outer/worktrees/web/commondir",
            "echo >store/outer/worktrees/web/gitdir",
            "echo >store/outer/worktrees/web/config.worktree",
            "mv store/outer/worktrees store/outer/moved",
            "rm workspace/web/.git",
            "mv workspace/web workspace/moved",
        ],
    );
}

#[test]
fn a_read_only_grant_writes_nothing() {
    let fixture = Fixture::new();
    let policy = granting(&fixture, false);
    assert_eq!(
        fixture.inside(&policy, "cat store/outer/config"),
        "store/inner/config"
    );
    fixture.refused(
        &policy,
        &[
            "echo >workspace/web/new",
            "echo >store/outer/config",
            "echo >store/outer/worktrees/web/index",
        ],
    );
}

#[test]
fn a_clone_is_never_granted_as_writable() {
    let fixture = Fixture::new();
    let mut policy = granting(&fixture, true);
    policy.git[0].store = None;
    assert!(matches!(fixture.confine(&policy, ":"), Err(Error::NoStore)));
}

#[test]
fn a_worktree_that_became_a_link_is_refused() {
    let fixture = Fixture::new();
    let mut policy = granting(&fixture, true);
    policy.hidden.push(fixture.home.join("workspace"));
    fixture.inside(&policy, "echo >workspace/web/new");
    fixture.outside("mv workspace/web private; ln -s ../private workspace/web");
    assert!(matches!(
        fixture.confine(&policy, ":"),
        Err(Error::PlantedLink(_))
    ));
}
