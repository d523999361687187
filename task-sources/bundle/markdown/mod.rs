//! What a reader sees of a text, and the files that it links to. A person who accepts a ticket
//! vouches only for what the page showed them.

mod html;
mod links;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};
use regex_lite::Regex;

use crate::pattern;
pub use links::{Link, decoded, links};

/// Removing something can join its neighbours into more that is hidden, so removal is repeated.
const MOST_PASSES: usize = 8;

/// How a tracker shows a text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Markup {
    /// As Markdown with HTML, where an unknown tag such as `<String>` shows nothing.
    Html,
    /// As Markdown, where an unknown tag shows its name.
    Editor,
    /// As it stands, because it is a title or was converted from what the tracker showed.
    Literal,
}

/// A part of the text, and what takes its place.
type Cut = (Range<usize>, String);

pub fn visible(text: &str, markup: Markup) -> String {
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    for _ in 0..MOST_PASSES {
        // The invisible characters go last, since they change how the tracker parses the text.
        let next = without_invisible(&apply(&text, cuts(&text, markup)));
        if next == text {
            break;
        }
        text = next;
    }
    text
}

/// A title or a name, on one line.
pub fn visible_line(text: &str) -> String {
    let text = visible(&text.replace(['\r', '\n'], " "), Markup::Literal);
    text.trim().to_owned()
}

/// Whether a code block's label only names a language. Any label is hidden.
pub fn is_language(label: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+#-_.".contains(&byte);
    label.len() <= 20 && label.bytes().all(is_plain)
}

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES)
}

fn apply(text: &str, mut cuts: Vec<Cut>) -> String {
    cuts.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let (mut kept, mut position) = (String::new(), 0);
    for (range, replacement) in cuts {
        if range.start >= position {
            kept.extend([&text[position..range.start], &replacement]);
        }
        position = position.max(range.end);
    }
    kept + &text[position..]
}

fn cuts(text: &str, markup: Markup) -> Vec<Cut> {
    static PHANTOM: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\[hv]?phantom\s*\{[^$]*\}"));
    let events: Vec<_> = parser(text).into_offset_iter().collect();
    let plainer = without_doubtful_code(text, &events);
    let events = (plainer.as_deref()).map_or(events, |it| parser(it).into_offset_iter().collect());
    let mask = |is_wanted: fn(&Event) -> bool| {
        let mut mask = vec![false; text.len()];
        let wanted = events.iter().filter(|(event, _)| is_wanted(event));
        wanted.for_each(|(_, range)| mask[range.clone()].fill(true));
        mask
    };
    let is_code = mask(|event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let is_html = mask(|event| matches!(event, Event::Html(_) | Event::InlineHtml(_)));
    let mut cuts = html::cuts(text, markup, &is_code, &is_html);
    if markup != Markup::Literal {
        cuts.extend(markdown_cuts(text, &events));
        cuts.extend(definition_cuts(text, &events));
        let phantoms = PHANTOM.find_iter(text).filter(|it| !is_code[it.start()]);
        cuts.extend(phantoms.map(|found| (found.range(), String::new())));
        for (event, range) in &events {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) = event
                && label.trim() == "math"
            {
                let phantoms = PHANTOM.find_iter(&text[range.clone()]);
                let ranges = phantoms.map(|it| range.start + it.start()..range.start + it.end());
                cuts.extend(ranges.map(|range| (range, String::new())));
            }
        }
    }
    cuts
}

/// GitHub takes a backtick in a bare address for part of the address, and so pairs the later ones
/// differently. In such a text only blocks count as code. The result has the same length, and
/// is `None` for any other text.
fn without_doubtful_code(text: &str, events: &[(Event, Range<usize>)]) -> Option<String> {
    let is_in_address = |start: usize| {
        let word = text[..start].rsplit(char::is_whitespace).next();
        let word = word.unwrap_or_default().to_ascii_lowercase();
        word.contains("://") || word.contains("www.")
    };
    let is_doubtful = (events.iter())
        .any(|(event, range)| matches!(event, Event::Code(_)) && is_in_address(range.start));
    if !is_doubtful {
        return None;
    }
    let (mut parsed, mut position) = (String::new(), 0);
    for (event, range) in events {
        if matches!(event, Event::Start(Tag::CodeBlock(_))) {
            parsed.extend([
                &text[position..range.start].replace('`', "'"),
                &text[range.clone()],
            ]);
            position = range.end;
        }
    }
    Some(parsed + &text[position..].replace('`', "'"))
}

fn markdown_cuts(text: &str, events: &[(Event, Range<usize>)]) -> Vec<Cut> {
    let mut footnotes: HashSet<_> = (events.iter())
        .filter_map(|(event, _)| match event {
            Event::FootnoteReference(name) => Some(name.to_lowercase()),
            _ => None,
        })
        .collect();
    let (mut cuts, mut open_links, mut previous_end) = (Vec::new(), Vec::new(), 0);
    for (event, range) in events {
        let mut cut = |range, with: &str| cuts.push((range, with.to_owned()));
        match event {
            Event::Start(Tag::Image { dest_url, .. }) => {
                cut(range.clone(), &format!("![]({})", address(dest_url)));
            }
            Event::Start(Tag::Link {
                link_type,
                dest_url,
                title,
                ..
            }) => {
                let is_plain = matches!(link_type, LinkType::Autolink | LinkType::Email)
                    || (*link_type == LinkType::Inline
                        && title.is_empty()
                        && !dest_url.contains(char::is_whitespace));
                open_links.push((is_plain, dest_url));
            }
            Event::End(TagEnd::Link) => {
                // The range of a collapsed reference leaves out its empty brackets.
                let end = range.end + 2 * usize::from(text[range.end..].starts_with("[]"));
                let label = text.get(range.start + 1..previous_end).unwrap_or_default();
                match open_links.pop() {
                    _ if label.trim().is_empty() => cut(range.clone(), ""),
                    Some((false, to)) => cut(previous_end..end, &format!("]({})", address(to))),
                    _ => {}
                }
            }
            // Only the first definition shows, and one with a space in its name defines a link.
            Event::Start(Tag::FootnoteDefinition(name))
                if !footnotes.remove(&name.to_lowercase())
                    || name.contains(char::is_whitespace) =>
            {
                cut(range.clone(), "");
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) if !is_language(label) => {
                let line = text[range.clone()].lines().next().unwrap_or_default();
                let label = line.trim_start().trim_start_matches(['`', '~']);
                let end = range.start + line.len();
                let language = label.split_whitespace().next().filter(|it| is_language(it));
                cut(end - label.len()..end, language.unwrap_or_default());
            }
            // A table shows no more cells than its heading has.
            Event::End(TagEnd::TableRow) => {
                let rest = text
                    .get(previous_end..range.end)
                    .unwrap_or_default()
                    .trim_end();
                if !rest.trim_matches(['|', ' ']).is_empty() {
                    cut(previous_end..previous_end + rest.len(), "|");
                }
            }
            Event::Text(shown)
                if text[range.clone()].starts_with('&') && shown.chars().all(is_invisible) =>
            {
                cut(range.clone(), "");
            }
            _ => {}
        }
        previous_end = match event {
            Event::Start(_) => range.start,
            _ => range.end,
        };
    }
    cuts
}

/// The parser reports no event for a link's definition, so each is in a gap between events.
fn definition_cuts(text: &str, events: &[(Event, Range<usize>)]) -> Vec<Cut> {
    let (mut cuts, mut position) = (Vec::new(), 0);
    let mut cut_gap = |gap: Range<usize>| {
        if let Some(between) = text.get(gap.clone())
            && let Some(start) = between.find('[')
        {
            // What follows the gap's last line break belongs to the next block.
            let end = between
                .rfind('\n')
                .filter(|end| *end > start && gap.end < text.len());
            cuts.push((
                gap.start + start..gap.start + end.unwrap_or(between.len()),
                String::new(),
            ));
        }
    };
    for (event, range) in events {
        let end = match event {
            Event::End(_) | Event::Start(Tag::List(_) | Tag::Item | Tag::BlockQuote(_)) => continue,
            Event::Start(Tag::FootnoteDefinition(_)) => range.start + 1,
            _ => range.end,
        };
        cut_gap(position..range.start);
        position = position.max(end);
    }
    cut_gap(position..text.len());
    cuts
}

/// A link's target for Markdown. Words in its place would be a hidden message.
fn address(target: &str) -> String {
    match target.contains(|it: char| it.is_whitespace() || "<>\"".contains(it)) {
        true => String::new(),
        false => target.replace('(', "%28").replace(')', "%29"),
    }
}

/// Control characters, and the code points that Unicode tells a renderer to ignore.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !"\n\t".contains(character))
        || matches!(
            u32::from(character),
            0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
                | 0x200b..=0x200f | 0x2028..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f
                | 0xfeff | 0xffa0 | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
                | 0xe0000..=0xe0fff
        )
}

/// One joiner or emoji selector after a letter of another script does show, as that letter's shape.
fn without_invisible(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    for character in text.chars() {
        let previous = kept.chars().next_back();
        let is_shaped = previous.is_some_and(|it| !it.is_ascii() && !is_invisible(it));
        let shows = match character {
            '\u{200c}' | '\u{fe0f}' => is_shaped,
            '\u{200d}' => is_shaped || previous == Some('\u{fe0f}'),
            _ => !is_invisible(character),
        };
        if shows {
            kept.push(character);
        }
    }
    kept
}
