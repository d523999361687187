//! The `Branch:` line of a Markdown description, which names a branch for the task to continue.

use std::sync::LazyLock;

use crew_bundle::pattern;
use itertools::Itertools;
use regex_lite::Regex;

use super::description::{fields, undressed};

/// What people and issue templates write to say that there is no branch.
const PLACEHOLDERS: &[&str] = &["", "-", "n/a", "none", "no response"];

/// An error says what is unclear. Starting on another branch than the one meant would waste the run.
pub fn designated(description: &str) -> Result<Option<String>, String> {
    let values = fields(description, &["branch"]);
    let names: Vec<_> =
        (values.iter().filter_map(|value| name(value).transpose())).try_collect()?;
    let mut names = names.into_iter().unique();
    match (names.next(), names.next()) {
        (Some(first), Some(second)) => Err(format!(
            "its Branch: lines name both {first} and {second}; keep one"
        )),
        (name, _) => Ok(name.map(str::to_owned)),
    }
}

fn name(value: &str) -> Result<Option<&str>, String> {
    // Brackets that touch a word are part of it, as in `fix(api)`.
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s\([^)]*\)\.?$"));
    let value = value.trim();
    let text = value[..ASIDE.find(value).map_or(value.len(), |aside| aside.start())].trim();
    let code = text.split('`').collect_tuple();
    let name = match code {
        // Underscores inside backticks are never emphasis.
        Some((before, code, after)) if undressed(&[before, after].concat()).is_empty() => {
            code.trim()
        }
        _ => undressed(text),
    };
    if PLACEHOLDERS.contains(&name.trim_matches(['(', ')']).to_lowercase().as_str()) {
        return Ok(None);
    }
    // An address does not show where the branch's name ends and a path in it begins.
    if name.contains(|character: char| character.is_whitespace() || ",;:`".contains(character)) {
        return Err(format!(
            "\"Branch: {value:.80}\" is not one branch's name; write only the name, as in Branch: feature/x, or reword the line"
        ));
    }
    Ok(Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_name() {
        for (description, expected) in [
            ("Branch: feature/x", "feature/x"),
            ("- **branch:** `feature/x`.", "feature/x"),
            ("**Branch**: **feature/x** (already pushed)", "feature/x"),
            ("`Branch: feature/x`", "feature/x"),
            ("Branch:\u{a0}“feature/x” <!-- Optional -->", "feature/x"),
            ("Branch: feature/x\r\nBranch: `feature/x`", "feature/x"),
            (r"Branch: my\_fix\-2", "my_fix-2"),
            ("Branch: `_wip_`", "_wip_"),
            ("Branch: fix(api)", "fix(api)"),
            ("Branch: me/[ENG-1](<https://a.test/ENG-1>)-x", "me/ENG-1-x"),
        ] {
            let expected = Ok(Some(expected.to_owned()));
            assert_eq!(designated(description), expected, "{description}");
        }
    }

    #[test]
    fn a_placeholder_a_sentence_or_pasted_text_names_no_branch() {
        for description in [
            "**Branch:**\nFix the login",
            "Branch: N/A",
            "Branch: (none)",
            "Branch: _No response_",
            "The branch: main",
            "```yaml\nbranch: main\n```",
            "<!--\nBranch: example\n-->",
        ] {
            assert_eq!(designated(description), Ok(None), "{description}");
        }
    }

    #[test]
    fn anything_but_one_name_is_a_mistake() {
        for description in [
            "Branch: the one we discussed",
            "Branch: not `main`",
            "Branch: `a` or `b`",
            "Branch: a,b",
            "Branch: fix\nBranch: Fix",
            "Branch: https://a.test/acme/web/tree/feature/x",
        ] {
            assert!(designated(description).is_err(), "{description}");
        }
    }
}
