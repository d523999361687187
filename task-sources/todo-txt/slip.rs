//! Slips of typing that would otherwise start an agent too early or on the wrong thing.
//!
//! Any word with a colon is valid text, and `dev:server` or `ref:12` is one letter from a tag. So a
//! word that could well be text counts as a slip only if its value also fits the tag.

use itertools::Itertools;
use jiff::civil::DateTime;

use super::line::{Line, is_date, is_value, rank};
use super::schedule::is_interval;

/// The tags that few words resemble, so that a name one letter away is a slip whatever its value.
const DISTINCT_TAGS: &[&str] = &[
    "repo", "repos", "agent", "status", "blocked", "prompt", "branch",
];
/// The tags that many words resemble.
const SHORT_TAGS: &[&str] = &["dep", "rec", "t", "h", "id", "p"];
/// Words and other programs' tags that happen to be one letter from a tag.
const ORDINARY_NAMES: &[&str] = &[
    "blanch", "brunch", "ranch", "clocked", "deep", "def", "dev", "locked", "redo", "ref", "repl",
    "repr", "repro", "req", "res", "rev", "sec", "states", "stats", "statue",
];
/// Names that mean a tag whatever their value, written without `-` and `_`.
const SYNONYMS: &[(&str, &[&str])] = &[
    (
        "dep",
        &[
            "deps",
            "dpe",
            "dpes",
            "depend",
            "depends",
            "dependson",
            "dependency",
            "dependencies",
            "blockedby",
        ],
    ),
    ("repo", &["repository", "repositories"]),
    ("rec", &["recur", "recurs", "recurrence"]),
];
/// Names that mean a tag if their value fits it.
const LOOSE_SYNONYMS: &[(&str, &[&str])] = &[
    ("dep", &["after", "needs", "requires", "blocker"]),
    ("repo", &["rp"]),
    ("p", &["parent", "partof"]),
    ("rec", &["repeat", "every"]),
    ("t", &["threshold", "tt"]),
    ("h", &["hidden"]),
];
/// Only the first value of these is read.
const SINGLE_TAGS: &[&str] = &["id", "agent", "status", "t", "rec", "prompt", "branch"];

/// What is wrong with the line and how to mend it. `is_id` says whether some line has that id.
pub fn find(line: &Line, is_id: &dyn Fn(&str) -> bool) -> Option<String> {
    let words: Vec<_> = line.words().collect();
    let in_word = |(index, word): (usize, &&str)| {
        cut_list(word)
            .or_else(|| detached_value(word, words.get(index + 1)?, is_id))
            .or_else(|| near_miss(word, is_id))
    };
    capital_mark(line)
        .or_else(|| words.iter().enumerate().find_map(in_word))
        .or_else(|| detached_dependency(line, is_id))
        .or_else(|| contradiction(line))
}

fn capital_mark(line: &Line) -> Option<String> {
    let mut words = line.words();
    let is_mark = words.next() == Some("X")
        && (line.tag("id").is_some()
            || (words.next()).is_some_and(|word| is_date(word) || rank(word).is_some()));
    is_mark.then(|| "it starts with a capital X; a lower-case x marks a line done".into())
}

fn cut_list(word: &str) -> Option<String> {
    let (name, value) = word.split_once(':')?;
    let is_list = ["repo", "repos", "dep"].contains(&name.to_lowercase().as_str());
    let is_cut =
        matches!(word, "repo:" | "repos:") || (is_list && is_value(value) && value.ends_with(','));
    is_cut.then(|| {
        let example = match name.eq_ignore_ascii_case("dep") {
            true => "dep:first,second",
            false => "repo:web or repos:web,api",
        };
        format!("a name is missing after `{word}`; write {example} with no space")
    })
}

fn detached_value(word: &str, next: &str, is_id: &dyn Fn(&str) -> bool) -> Option<String> {
    let tag = word.strip_suffix(':')?.to_lowercase();
    (["dep", "t", "rec", "branch"].contains(&tag.as_str()) && fits(&tag, next, is_id))
        .then(|| format!("`{word} {next}` is not a tag; write {tag}:{next} with no space"))
}

/// Prose also says `deps: a few`, so this counts only if it ends the text and names another line.
fn detached_dependency(line: &Line, is_id: &dyn Fn(&str) -> bool) -> Option<String> {
    let is_tag = |word: &str| word.split_once(':').is_some_and(|(_, rest)| is_value(rest));
    let text = (line.words()).filter(|word| !word.starts_with(['+', '@']) && !is_tag(word));
    let (word, next) = text.tuple_windows().last()?;
    let is_other = |id: &str| is_id(id) && !line.values("id").any(|it| it.eq_ignore_ascii_case(id));
    let tag = likely_tag(&word.strip_suffix(':')?.to_lowercase(), next, is_id)?;
    (tag == "dep" && next.split(',').all(is_other)).then(|| {
        format!("`{word} {next}` is not a tag; write dep:{next}, or put it in backticks if it is only text")
    })
}

fn near_miss(word: &str, is_id: &dyn Fn(&str) -> bool) -> Option<String> {
    let bare =
        (word.strip_prefix(['(', '['])).map_or(word, |rest| rest.trim_end_matches([')', ']']));
    let (name, value) = bare.split_once([':', '：', '='])?;
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && (name.chars()).all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    if !is_name || !is_value(value) {
        return None;
    }
    let is_written_as_tag = word
        .strip_prefix(name)
        .is_some_and(|rest| rest.starts_with(':'));
    let name = name.to_lowercase();
    let tag = match (DISTINCT_TAGS.iter().chain(SHORT_TAGS)).find(|tag| **tag == name) {
        Some(_) if is_written_as_tag => return None,
        // Prose is full of `status=200` and `(p:1)`, so only these few are taken for tags.
        Some(&tag @ ("repo" | "repos")) => tag,
        Some(&tag @ ("dep" | "t" | "rec" | "branch")) if fits(tag, value, is_id) => tag,
        None if is_written_as_tag => likely_tag(&name, value, is_id)?,
        _ => return None,
    };
    Some(format!(
        "{word} is not a tag that crew reads; write {tag}:{value}, or put it in backticks if it is only text"
    ))
}

fn likely_tag(name: &str, value: &str, is_id: &dyn Fn(&str) -> bool) -> Option<&'static str> {
    if ORDINARY_NAMES.contains(&name) {
        return None;
    }
    let name = name.replace(['-', '_'], "");
    let is_near = |tag: &&str| strsim::osa_distance(&name, tag) <= 1;
    let fits = |tag: &&str| fits(tag, value, is_id);
    let meaning = |table: &[(&'static str, &[&str])]| {
        let row = table
            .iter()
            .find(|(_, names)| names.contains(&name.as_str()));
        row.map(|(tag, _)| *tag)
    };
    meaning(SYNONYMS)
        .or_else(|| meaning(LOOSE_SYNONYMS).filter(fits))
        .or_else(|| Some("rec").filter(is_near).filter(fits))
        .or_else(|| DISTINCT_TAGS.iter().copied().find(is_near))
        .or_else(|| Some("dep").filter(is_near).filter(fits))
}

fn fits(tag: &str, value: &str, is_id: &dyn Fn(&str) -> bool) -> bool {
    match tag {
        "dep" | "p" => value.split(',').any(is_id),
        "rec" => value.len() > 1 && is_interval(value),
        "t" => value.contains('-') && value.parse::<DateTime>().is_ok(),
        "branch" => value.contains('/') && !value.contains(':'),
        "h" => value == "1",
        // An amount or a host name is more likely to be text than a repo.
        "repo" => value.starts_with(char::is_alphabetic) && !value.contains('.'),
        _ => false,
    }
}

fn contradiction(line: &Line) -> Option<String> {
    SINGLE_TAGS.iter().find_map(|tag| {
        let first = line.tag(tag)?;
        // Git tells branches apart by letter case.
        let differs = |value: &&str| match *tag {
            "branch" => *value != first,
            _ => !value.eq_ignore_ascii_case(first),
        };
        let other = line.values(tag).find(differs)?;
        Some(format!(
            "it says both {tag}:{first} and {tag}:{other}; keep one"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slip(text: &str) -> Option<String> {
        find(&Line(format!("Go {text}")), &|id| {
            ["a", "server"].contains(&id)
        })
    }

    #[test]
    fn a_near_miss_names_the_likely_tag() {
        for (text, likely) in [
            ("deps:a", "dep:a"),
            ("Deps:unknown", "dep:unknown"),
            ("depends-on:a", "dep:a"),
            ("blocked_by:a", "dep:a"),
            ("dp:a", "dep:a"),
            ("dpes:a", "dep:a"),
            ("deps: a", "dep:a"),
            ("Depends-on: a,server repo:web +site @desk", "dep:a,server"),
            ("rp:web", "repo:web"),
            ("after:a", "dep:a"),
            ("dep: a", "dep:a"),
            ("dep=a", "dep:a"),
            ("dep:a, server", "dep:first,second"),
            ("parent:a", "p:a"),
            ("rep:web", "repo:web"),
            ("rpeo:web", "repo:web"),
            ("reps:web,api", "repo:web,api"),
            ("repository:web", "repo:web"),
            ("repo=web", "repo:web"),
            ("repo：web", "repo:web"),
            ("(repo:web)", "repo:web"),
            ("agnet:codex", "agent:codex"),
            ("staus:someday", "status:someday"),
            ("bloked:legal", "blocked:legal"),
            ("promt:a.md", "prompt:a.md"),
            ("rep:1w", "rec:1w"),
            ("repeat:2d", "rec:2d"),
            ("t: 2030-01-01", "t:2030-01-01"),
            ("threshold:2030-01-01", "t:2030-01-01"),
            ("hidden:1", "h:1"),
        ] {
            let found = slip(text).unwrap_or_default();
            assert!(
                found.contains(&format!("write {likely}")),
                "{text}: {found}"
            );
        }
    }

    #[test]
    fn text_and_other_programs_tags_are_left_alone() {
        for text in [
            "at 10:30, 9:00am or T12:00:00Z in 16:9",
            "https://a.test/?repo=web deps://a mailto:me@a.test git@a.test:b/c.git",
            "localhost:3000 main.rs:12 dep.rs:4 C:\\repos deps::Tree a:hover",
            "Note: update deps: serde, and the agent: it hangs",
            "Update deps: serde",
            "Update deps: a few are stale",
            "Update deps: server id:server",
            "Restart dev: server",
            "rp:5000 rp:login.example.com RP: web",
            "npm run dev:server test:unit db:migrate `deps:update` \"rep:web\"",
            "ref:12 rfc:7231 rev:3 req:2d sec:5m repro:yes stats:daily red:1 del:x after:lunch",
            "status=200 t=5 id=7 agent=false (p:1) [h:1]",
            "due:2030-01-01 pri:A pm:2 star:1 uuid:1 ical:abcd note:x h:0 hide:0 p:3 pin:1",
            "tmr:off spent:30 until:2030-01-01 gc-outcome:failed crew-run:r_1 crew-was:failed",
            "REPO:web repos:a,b dep:a dep:server agent:pi agent:pi t:2030-01-01 rec:+1w",
        ] {
            assert_eq!(slip(text), None, "{text}");
        }
    }
}
