use std::fs;
use std::os::unix::fs::symlink;

use crew_workspace::LookupError;

use crate::fixture::{Fixture, assert_mentions};

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    for clone in [
        "web",
        "web/inner",
        "acme/api",
        "acme/docs",
        "beta/docs",
        "beta/web",
        "forge/acme/web",
        "forge/team/cli",
        "../out",
    ] {
        fs::create_dir_all(fixture.root.join("base").join(clone).join(".git")).unwrap();
    }
    symlink(fixture.root.join("out"), fixture.root.join("base/link")).unwrap();
    fixture
}

#[test]
fn a_repo_is_found_by_its_full_or_its_unique_bare_name() {
    let repositories = fixture();
    let found = repositories.workspaces().repositories();
    for (asked, name) in [
        ("web", "web"),
        ("api", "acme/api"),
        ("beta/docs", "beta/docs"),
        ("cli", "forge/team/cli"),
        ("acme/web", "forge/acme/web"),
        ("link", "link"),
    ] {
        assert_eq!(found.find(asked).unwrap().name, name);
    }
    assert_mentions(
        found.find("docs").unwrap_err(),
        &["ambiguous", "acme/docs, beta/docs"],
    );
    assert_mentions(found.find("nope").unwrap_err(), &["nope", "here/base"]);
}

#[test]
fn no_name_reaches_outside_the_base_directory_or_inside_a_clone() {
    let fixture = fixture();
    let repositories = fixture.workspaces().repositories();
    let outside = fixture.root.join("out").display().to_string();
    for name in [
        "../out",
        "..",
        ".",
        "",
        "acme",
        "acme/../web",
        "web/",
        "web/inner",
        "inner",
        "a\0b",
        &outside,
    ] {
        let found = repositories.find(name);
        assert!(
            matches!(found, Err(LookupError::Missing { .. })),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn the_allowed_list_refuses_other_repos_and_settles_ambiguity() {
    let mut fixture = fixture();
    fixture.settings.allowed_repositories = Some(vec!["api".into(), "beta/docs".into()]);
    let repositories = fixture.workspaces().repositories();
    assert_eq!(repositories.find("acme/api").unwrap().name, "acme/api");
    assert_eq!(repositories.find("docs").unwrap().name, "beta/docs");
    for name in ["web", "acme/docs"] {
        assert_mentions(
            repositories.find(name).unwrap_err(),
            &["allowedRepositories"],
        );
    }
}

#[test]
fn an_owner_and_name_find_a_flat_clone_only_if_its_remote_agrees() {
    let mut fixture = Fixture::with_web();
    fixture.settings.allowed_repositories = Some(vec!["acme/web".into()]);
    for url in [
        "git@forge.invalid:Acme/web.git",
        "https://forge.invalid/acme/web/",
    ] {
        fixture.sh("base/web", &format!("git remote set-url origin {url}"));
        let repositories = fixture.workspaces().repositories();
        for name in ["acme/web", "web"] {
            assert_eq!(repositories.find(name).unwrap().name, "web");
        }
        for name in ["beta/web", "me/web", "/web"] {
            assert!(
                matches!(repositories.find(name), Err(LookupError::Missing { .. })),
                "{name}"
            );
        }
    }
}
