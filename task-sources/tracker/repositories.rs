//! The `Repos:` line of a Markdown description, however a tracker's editor has dressed it up.

use std::sync::LazyLock;

use crew_bundle::pattern;
use itertools::Itertools;
use regex_lite::Regex;

use super::description::{fields, undressed};

/// The repos named on `Repo:`, `Repos:`, `Repository:` and `Repositories:` lines.
pub fn designated(description: &str) -> Vec<String> {
    let keys = ["repo", "repos", "repository", "repositories"];
    values(description, &keys).into_iter().unique().collect()
}

/// The profile named on an `Agent:` line. Several words are prose, not a name.
pub fn agent(description: &str) -> Option<String> {
    let [agent] = values(description, &["agent"]).try_into().ok()?;
    Some(agent)
}

fn values(description: &str, keys: &[&str]) -> Vec<String> {
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\([^)]*\)"));
    let mut values = Vec::new();
    for list in fields(description, keys) {
        let list = ASIDE.replace_all(&list, " ");
        let words = list.split([',', ';', ' ', '\t']);
        let words = words.filter(|word| !["and", "&"].contains(word));
        values.extend(words.filter_map(name));
    }
    values
}

fn name(word: &str) -> Option<String> {
    let name = undressed(word);
    let path = match name.split_once("://") {
        Some((_, address)) => address.split_once('/').map(|(_, path)| path),
        None => name
            .strip_prefix("git@")
            .and_then(|address| Some(address.split_once(':')?.1)),
    };
    let name = match path {
        Some(path) => {
            let segments = path.split('/').filter(|part| !part.is_empty());
            segments.take(2).join("/").trim_end_matches(".git").into()
        }
        None => name.to_owned(),
    };
    Some(name).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_names() {
        for (description, expected) in [
            ("Repos: a, b", &["a", "b"][..]),
            ("Repositories: a b", &["a", "b"]),
            ("repos: a and b (the new one)", &["a", "b"]),
            ("Repository: `org/api`", &["org/api"]),
            ("Repository:`org/api`", &["org/api"]),
            ("Repository: **api**.", &["api"]),
            ("**Repository:** api", &["api"]),
            ("__Repository:__ _api_", &["api"]),
            ("**Repository**: api", &["api"]),
            ("Intro\r\n\r\n- Repository: api\r\nRepo: api", &["api"]),
            ("Repository: my_repo", &["my_repo"]),
            (r"Repository: my\_repo", &["my_repo"]),
            (
                "Repos: _site, .github, next.js.",
                &["_site", ".github", "next.js"],
            ),
            (
                "Repository: [org/api](<https://example.com/org/api>)",
                &["org/api"],
            ),
            (
                "Repository: <https://example.com/org/api.git>",
                &["org/api"],
            ),
            ("Repository: git@example.com:org/api.git", &["org/api"]),
            ("Repos:\nFix the login", &[]),
            ("The repository: is slow", &[]),
            ("```yaml\nrepository: nginx\n```\nRepo: api", &["api"]),
            ("```\n  f(x)\n  ~~~~^^^\n```\nRepo: api", &["api"]),
            ("  f(x)\n  ~~~~^^^\nRepo: api", &["api"]),
            ("````\n```\nrepo: nginx\n```\n````\nRepo: api", &["api"]),
            ("<!-- Such as\nRepo: example\n-->\nRepo: api", &["api"]),
        ] {
            assert_eq!(designated(description), expected, "{description}");
        }
    }

    #[test]
    fn an_agent_line_holds_one_name() {
        assert_eq!(agent("**Agent:** codex").as_deref(), Some("codex"));
        assert_eq!(agent("Agent: please be careful"), None);
    }
}
