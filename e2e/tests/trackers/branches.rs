//! The `Branch:` line of a description.

use crew_e2e::*;

use super::bundle::assert_says;
use super::server::*;

for_every_tracker!(
    a_branch_line_names_the_branch,
    an_unclear_branch_holds_its_ticket_with_a_warning,
);

/// A description with a bold `Branch:` label before each value, in the tracker's own markup.
fn description(kind: Kind, values: &[&str]) -> Value {
    let lines = |label: &str| {
        let lines = values.iter().map(|value| format!("{label} {value}\n"));
        json!(lines.collect::<String>())
    };
    let paragraph = |value| {
        json!({"type": "paragraph", "content": [
            {"type": "text", "text": "Branch: ", "marks": [{"type": "strong"}]},
            {"type": "text", "text": value},
        ]})
    };
    match kind {
        Kind::JiraCloud => {
            json!({"type": "doc", "version": 1, "content": Value::from_iter(values.iter().map(paragraph))})
        }
        Kind::JiraDataCenter => lines("*Branch:*"),
        Kind::Linear | Kind::GitHub => lines("**Branch:**"),
    }
}

fn a_branch_line_names_the_branch(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    tracker.backlog().issue(1).description = description(kind, &["feature/my_fix-2"]);
    let task = tracker.bundle(&scenario).listed(&tracker.id(1));
    assert_eq!(task["branch"], "feature/my_fix-2");
    assert_eq!(task["blocked"], Value::Null);
}

fn an_unclear_branch_holds_its_ticket_with_a_warning(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 2));
    tracker.backlog().issue(2).blockers = vec![1];
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(2));
    for (values, words) in [
        (&["one", "two"][..], "both one and two"),
        (&["the one we discussed"], "the one we discussed"),
    ] {
        tracker.backlog().issue(2).description = description(kind, values);
        let task = bundle.listed(&id);
        assert_says(&task["blockedReason"], words);
        assert_eq!([&task["branch"], &task["blockedBy"]], [&Value::Null; 2]);
        let warning = &bundle.data("list", json!({}))["warnings"][0];
        assert_says(warning, &id);
        assert_says(warning, words);
    }
}
