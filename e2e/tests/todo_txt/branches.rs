//! The `branch:` tag.

use crew_e2e::*;

use super::todo;
use crate::trackers::bundle::assert_says;

#[test]
fn a_branch_tag_names_the_branch_and_prose_does_not() {
    let scenario = Scenario::new();
    let (bundle, _) = todo(
        &scenario,
        "Go id:a branch:feature/X Branch:feature/X\nTidy the branch: it is old brunch:11am id:b\n",
    );
    let expected = json!({"tasks": [
        {"id": "a", "title": "Go", "branch": "feature/X"},
        {"id": "b", "title": "Tidy the branch: it is old brunch:11am"},
    ]});
    assert_eq!(bundle.data("list", json!({})), expected);
}

#[test]
fn an_unclear_branch_holds_its_line_with_a_warning() {
    let scenario = Scenario::new();
    for (tags, words) in [
        ("branch:one branch:two", "both branch:one and branch:two"),
        ("branch:fix branch:Fix", "both branch:fix and branch:Fix"),
        ("brnach:fix", "write branch:fix"),
        ("branch: feature/x", "write branch:feature/x"),
        ("branch=feature/x", "write branch:feature/x"),
    ] {
        let (bundle, _) = todo(&scenario, format!("Go id:go {tags}\n"));
        let task = bundle.listed("go");
        assert_says(&task["blockedReason"], words);
        assert_eq!(task["branch"], Value::Null, "{tags}");
        assert_says(&bundle.data("list", json!({}))["warnings"][0], words);
    }
}
