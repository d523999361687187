//! Task ids, run ids and slugs.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! name {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        #[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
        pub struct $name(pub String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

name! {
    /// `<source name>:<local id>`.
    TaskId
}
name! {
    /// `r_` and eight hex digits.
    RunId
}
name! {
    /// A task's name in paths, branches and sessions.
    Slug
}

impl TaskId {
    pub fn new(source: &str, local_id: &str) -> Self {
        Self(format!("{source}:{local_id}"))
    }

    pub fn source(&self) -> &str {
        self.0.split_once(':').map_or("", |(source, _)| source)
    }

    pub fn local_id(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, local)| local)
    }

    /// The tasks that a typed name may mean. An exact spelling wins over other letter cases.
    pub fn matching<'a>(
        name: &str,
        known: impl IntoIterator<Item = &'a TaskId>,
    ) -> Vec<&'a TaskId> {
        let folded = name.to_lowercase();
        let closeness = |task: &TaskId| {
            [
                task.0 == name,
                task.local_id() == name,
                task.0.to_lowercase() == folded,
                task.local_id().to_lowercase() == folded,
            ]
            .iter()
            .position(|matches| *matches)
        };
        let mut found: Vec<_> = known
            .into_iter()
            .filter_map(|task| Some((closeness(task)?, task)))
            .collect();
        found.sort();
        found.dedup();
        let Some(&(best, first)) = found.first() else {
            return Vec::new();
        };
        // A local id that two sources use is ambiguous, whatever its letter case.
        found
            .into_iter()
            .filter(|(closeness, task)| {
                *closeness == best || (best == 1 && task.source() != first.source())
            })
            .map(|(_, task)| task)
            .collect()
    }

    pub fn quoted(&self) -> String {
        shell_word(&self.0)
    }
}

/// The text as one shell word, for hints that a person may paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || ":-_./+@".contains(character);
    if text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl RunId {
    pub fn generate() -> Self {
        Self(format!("r_{:08x}", fastrand::u32(..)))
    }
}

impl Slug {
    /// Leaves room in a socket address for a presenter's directory and the session name.
    const LONGEST: usize = 48;

    /// As one shell word. An orphan's slug is whatever its directory is called.
    pub fn quoted(&self) -> String {
        shell_word(&self.0)
    }

    /// The slug that a task gets when no other task holds it.
    pub fn preferred(task: &TaskId) -> Self {
        let words = words(task);
        if task.0.is_ascii() && !words.is_empty() && words.len() <= Self::LONGEST {
            Self(words)
        } else {
            Self::hashed(task)
        }
    }

    pub fn hashed(task: &TaskId) -> Self {
        let digest = Sha256::digest(&task.0);
        let hash = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
        let mut words = words(task);
        words.truncate(Self::LONGEST - 9);
        let slug = format!("{}-{hash:08x}", words.trim_end_matches('-'));
        Self(slug.trim_start_matches('-').to_owned())
    }

    /// A task has one of these two.
    pub fn possible(task: &TaskId) -> [Self; 2] {
        [Self::preferred(task), Self::hashed(task)]
    }

    /// A task keeps the slug it has had, so that it finds its branch and archive again.
    pub fn choose(task: &TaskId, holder: impl Fn(&Slug) -> Option<TaskId>) -> Self {
        let [preferred, hashed] = Self::possible(task);
        let is_taken = holder(&preferred).is_some_and(|holder| holder != *task);
        if is_taken || holder(&hashed).as_ref() == Some(task) {
            hashed
        } else {
            preferred
        }
    }

    pub fn session_name(&self) -> String {
        format!("crew-{}", self.0)
    }
}

fn words(task: &TaskId) -> String {
    task.0
        .to_ascii_lowercase()
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> TaskId {
        TaskId(text.into())
    }

    #[test]
    fn slugs_are_readable_and_never_shared() {
        assert_eq!(Slug::preferred(&id("jira:OPS_7.b")).0, "jira-ops-7-b");
        assert_ne!(
            Slug::preferred(&id("s:修复")),
            Slug::preferred(&id("s:登录"))
        );
        assert!(Slug::preferred(&id(&"s:x".repeat(200))).0.len() <= Slug::LONGEST);
        let holder = |slug: &Slug| (slug.0 == "s-a-b").then(|| id("s:a.b"));
        assert_eq!(Slug::choose(&id("s:a.b"), holder).0, "s-a-b");
        assert_eq!(
            Slug::choose(&id("s:a_b"), holder),
            Slug::hashed(&id("s:a_b"))
        );
    }

    #[test]
    fn a_name_matches_whole_ids_only() {
        let known = [id("a:T-1"), id("a:T-12"), id("b:t-12")];
        assert_eq!(TaskId::matching("t-1", &known), [&known[0]]);
        assert_eq!(TaskId::matching("T-12", &known).len(), 2);
        assert_eq!(TaskId::matching("A:t-12", &known), [&known[1]]);
        assert!(TaskId::matching("T", &known).is_empty());
    }

    #[test]
    fn an_id_is_quoted_only_when_a_shell_would_change_it() {
        assert_eq!(id("a:T-1").quoted(), "a:T-1");
        assert_eq!(id("a:it's $x").quoted(), r"'a:it'\''s $x'");
    }
}
