//! The kind of an artifact that was reported without one.

/// Looks only at the locator's shape, and at whether it is the task's `branch`.
pub fn guess_artifact_kind(locator: &str, branch: Option<&str>) -> &'static str {
    let lower = locator.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
    if lower.starts_with("https://") || lower.starts_with("http://") {
        return if has(&[
            "/pull/",
            "/pulls/",
            "/merge_requests/",
            "/pull-requests/",
            "/pullrequest/",
        ]) {
            "pr"
        } else if has(&["/issues/", "/issue/", "/browse/"]) {
            "ticket"
        } else {
            "document"
        };
    }
    let is_ticket_key = locator.split_once('-').is_some_and(|(project, number)| {
        !project.is_empty()
            && project.bytes().all(|byte| byte.is_ascii_uppercase())
            && number.parse::<u64>().is_ok()
    });
    if Some(locator) == branch || locator.starts_with("refs/heads/") {
        "branch"
    } else if is_ticket_key {
        "ticket"
    } else {
        "file"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_follow_the_locator() {
        for (locator, kind) in [
            ("https://forge.example/a/b/pull/7", "pr"),
            ("https://forge.example/a/b/-/merge_requests/7", "pr"),
            ("https://tracker.example/browse/OPS-7", "ticket"),
            ("https://wiki.example/design", "document"),
            ("OPS-7", "ticket"),
            ("crew/a-1", "branch"),
            ("notes/plan-2.md", "file"),
        ] {
            assert_eq!(
                guess_artifact_kind(locator, Some("crew/a-1")),
                kind,
                "{locator}"
            );
        }
    }
}
