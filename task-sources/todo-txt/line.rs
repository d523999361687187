//! One line of a todo file. Edits touch single tags, so the person's spacing and order survive.

use std::ops::Range;

use jiff::civil::Date;
use sha2::{Digest, Sha256};

pub const RUN: &str = "crew-run";
/// The status that a follow-up's claim replaced.
pub const PREVIOUS_STATUS: &str = "crew-was";

/// Tags that come and go while a task stays the same task.
const STATE_TAGS: &[&str] = &["id", "status", "blocked", "pri", RUN, PREVIOUS_STATUS];
const SETTING_TAGS: &[&str] = &["repo", "repos", "agent", "dep", "t", "rec", "prompt"];

#[derive(Clone, Debug)]
pub struct Line(pub String);

impl Line {
    fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    pub fn is_task(&self) -> bool {
        self.words()
            .next()
            .is_some_and(|word| !word.starts_with('#'))
    }

    pub fn is_done(&self) -> bool {
        self.words().next() == Some("x")
    }

    /// 0 for `(A)`.
    pub fn rank(&self) -> Option<usize> {
        self.words().next().and_then(rank)
    }

    /// The words after the completion mark, the priority and the dates.
    fn body(&self) -> impl Iterator<Item = &str> {
        self.words()
            .skip(self.is_done().into())
            .skip_while(|word| rank(word).is_some() || is_date(word))
    }

    pub fn title(&self) -> String {
        let is_text = |word: &&str| !is_tag(word, STATE_TAGS) && !is_tag(word, SETTING_TAGS);
        self.body().filter(is_text).collect::<Vec<_>>().join(" ")
    }

    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.words().filter_map(move |word| value(word, key))
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.words().find_map(|word| value(word, key))
    }

    /// The values of a tag that may be repeated or hold a comma-separated list.
    pub fn items<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let items = self.values(key).flat_map(|list| list.split(','));
        items.filter(|item| !item.is_empty())
    }

    /// A slip that would otherwise start an agent on the wrong thing.
    pub fn slip(&self) -> Option<String> {
        let mut words = self.words();
        if words.next() == Some("X")
            && (self.tag("id").is_some()
                || words
                    .next()
                    .is_some_and(|w| is_date(w) || rank(w).is_some()))
        {
            return Some("it starts with a capital X; a lower-case x marks a line done".into());
        }
        let is_cut = |word: &&str| {
            matches!(*word, "repo:" | "repos:")
                || (is_tag(word, &["repo", "repos"]) && word.ends_with(','))
        };
        let cut = self.words().find(is_cut)?;
        Some(format!(
            "a name is missing after `{cut}`; write repo:web or repos:web,api with no space"
        ))
    }

    /// An id for a line without one: readable, since it names the branch, and unchanged by a new
    /// priority, by spacing, or by the tags that a claim writes.
    pub fn derived_id(&self) -> String {
        let content: Vec<_> = self.body().filter(|w| !is_tag(w, STATE_TAGS)).collect();
        let hash = format!("{:x}", Sha256::digest(content.join(" ")));
        let title = self.title().to_lowercase();
        let mut id = String::new();
        let words = title.split(|character: char| !character.is_alphanumeric());
        for word in words
            .filter(|word| !word.is_empty() && word.is_ascii())
            .take(4)
        {
            if id.len() + word.len() > 28 {
                break;
            }
            id.extend([word, "-"]);
        }
        id + &hash[..6]
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let tag = format!("{key}:{value}");
        match self.span(key) {
            Some(span) => self.0.replace_range(span, &tag),
            None => self
                .0
                .insert_str(self.0.trim_end().len(), &format!(" {tag}")),
        }
    }

    pub fn remove(&mut self, key: &str) {
        while let Some(span) = self.span(key) {
            let start = self.0[..span.start].trim_end().len();
            self.0.replace_range(start..span.end, "");
        }
    }

    fn span(&self, key: &str) -> Option<Range<usize>> {
        let word = self.words().find(|word| value(word, key).is_some())?;
        let start = word.as_ptr().addr() - self.0.as_ptr().addr();
        Some(start..start + word.len())
    }
}

fn value<'a>(word: &'a str, key: &str) -> Option<&'a str> {
    let (name, value) = word.split_once(':')?;
    // A second colon straight after the first is a path in code, such as `status::Report`.
    let is_value = !value.is_empty() && !value.starts_with(':') && !value.starts_with("//");
    (name.eq_ignore_ascii_case(key) && is_value).then_some(value)
}

fn is_tag(word: &str, keys: &[&str]) -> bool {
    keys.iter().any(|key| value(word, key).is_some())
}

fn rank(word: &str) -> Option<usize> {
    match word.as_bytes() {
        [b'(', letter @ b'A'..=b'Z', b')'] => Some(usize::from(letter - b'A')),
        _ => None,
    }
}

fn is_date(word: &str) -> bool {
    word.len() == 10 && word.parse::<Date>().is_ok()
}
