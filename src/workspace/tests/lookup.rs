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
        "link",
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
