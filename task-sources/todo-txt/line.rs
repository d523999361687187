//! One line of a todo file. Edits touch single tags, so the person's spacing and order survive.

use std::ops::Range;

use itertools::Itertools;
use jiff::civil::Date;
use sha2::{Digest, Sha256};

pub const RUN: &str = "crew-run";
/// The status that a follow-up's claim replaced.
pub const PREVIOUS_STATUS: &str = "crew-was";

/// Tags that come and go while a task stays the same task.
const STATE_TAGS: &[&str] = &["id", "status", "blocked", "pri", RUN, PREVIOUS_STATUS];
const SETTING_TAGS: &[&str] = &[
    "repo", "repos", "agent", "dep", "t", "rec", "prompt", "branch",
];
/// The tags by which Simpletask and topydo tell one line from another.
pub const CLIENT_IDS: &[&str] = &["uuid", "ical"];
/// sleek writes this in place of a line break inside a task.
const LINE_BREAK: char = '\u{10}';

#[derive(Clone, Debug)]
pub struct Line(pub String);

impl Line {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(is_separator).filter(|word| !word.is_empty())
    }

    /// A pasted colour code would hide inside an id or a repo's name.
    pub fn is_plain_text(&self) -> bool {
        !self.words().any(|word| word.contains(char::is_control))
    }

    /// The tag with which a todo.txt client hides the line. Other values, as in `h:100`, are text.
    pub fn hiding_tag(&self) -> Option<&str> {
        self.words().find(|word| hides(word) == Some(true))
    }

    pub fn is_task(&self) -> bool {
        self.words()
            .next()
            .is_some_and(|word| !word.starts_with('#'))
    }

    pub fn is_done(&self) -> bool {
        self.words().next() == Some("x")
    }

    /// 0 for `(A)`, or for the `pri:A` that clients leave on a line that was once finished.
    pub fn rank(&self) -> Option<usize> {
        let kept = || rank(&format!("({})", self.tag("pri")?));
        self.words().next().and_then(rank).or_else(kept)
    }

    /// The words after the completion mark, the priority and the dates.
    fn body(&self) -> impl Iterator<Item = &str> {
        self.words()
            .skip(self.is_done().into())
            .skip_while(|word| rank(word).is_some() || is_date(word))
    }

    /// The body without the tags that crew reads or writes.
    fn text(&self) -> impl Iterator<Item = &str> {
        self.body()
            .filter(|word| !is_tag(word, STATE_TAGS) && !is_tag(word, SETTING_TAGS))
    }

    pub fn title(&self) -> String {
        self.text().filter(|word| !is_bookkeeping(word)).join(" ")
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

    /// An id for a line without one: readable, since it names the branch, and unchanged by a new
    /// priority, by spacing, or by the tags that a claim writes.
    pub fn derived_id(&self) -> String {
        let content = self.body().filter(|w| !is_tag(w, STATE_TAGS)).join(" ");
        let hash = format!("{:x}", Sha256::digest(content));
        let text = self.text().join(" ").to_lowercase();
        let mut id = String::new();
        let words = text.split(|character: char| !character.is_alphanumeric());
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

    /// Puts `x` and the date in front. As in todo.txt clients, the priority moves to `pri:`.
    pub fn mark_done(&mut self, today: Date) {
        let mut text = self.0.trim_start_matches(is_separator);
        let priority = self.words().next().filter(|word| rank(word).is_some());
        if let Some(priority) = priority {
            text = text[priority.len()..].trim_start_matches(is_separator);
        }
        let mut done = Self(format!("x {today} {text}"));
        if let Some(priority) = priority {
            done.set("pri", priority.trim_matches(['(', ')']));
        }
        *self = done;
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
    let (name, rest) = word.split_at_checked(key.len())?;
    let value = rest.strip_prefix(':')?;
    (name.eq_ignore_ascii_case(key) && is_value(value)).then_some(value)
}

/// A second colon straight after the first is a path in code, such as `status::Report`.
pub fn is_value(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(':') && !text.starts_with("//")
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || character == LINE_BREAK
}

/// `None` unless the word is a tag that hides or shows its line.
fn hides(word: &str) -> Option<bool> {
    let value = value(word, "h").or(value(word, "hide"))?;
    match value.to_lowercase().as_str() {
        "1" | "true" | "yes" => Some(true),
        "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

/// A tag that a todo.txt client keeps for itself, and that would mean nothing to an agent.
fn is_bookkeeping(word: &str) -> bool {
    let is_number = |key: &&str| value(word, key).is_some_and(|text| text.parse::<u32>().is_ok());
    hides(word).is_some() || is_tag(word, CLIENT_IDS) || ["p", "pm", "star"].iter().any(is_number)
}

fn is_tag(word: &str, keys: &[&str]) -> bool {
    keys.iter().any(|key| value(word, key).is_some())
}

pub fn rank(word: &str) -> Option<usize> {
    match word.as_bytes() {
        [b'(', letter @ b'A'..=b'Z', b')'] => Some(usize::from(letter - b'A')),
        _ => None,
    }
}

pub fn is_date(word: &str) -> bool {
    word.len() == 10 && word.parse::<Date>().is_ok()
}
