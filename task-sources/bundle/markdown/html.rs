//! The HTML inside Markdown, of which a page shows neither comments nor attributes.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Cut, Markup, address};
use crate::pattern;

/// Elements whose effect a reader sees.
const SHOWN: &str = "a b blockquote br code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i img \
    ins kbd li ol p pre q s samp span strike strong sub summary sup table tbody td tfoot th thead \
    tr tt ul var";
/// Elements whose content a browser does not show.
const HIDING: &str = "audio canvas datalist dialog head iframe math noembed noframes noscript \
    object rp script select style svg template title video";

pub fn cuts(text: &str, markup: Markup, is_code: &[bool], is_html: &[bool]) -> Vec<Cut> {
    let (mut cuts, mut position) = (Vec::new(), 0);
    for (start, _) in text.match_indices('<') {
        if start < position || is_code[start] {
            continue;
        }
        let rest = &text[start..];
        let is_escaped = !is_html[start] && text[..start].ends_with('\\');
        let (length, replacement) = if rest.starts_with("<!--") && !is_escaped {
            (past(rest, 2, "-->"), String::new())
        } else if markup == Markup::Literal || !is_html[start] {
            continue;
        } else if rest.starts_with("<?") {
            (past(rest, 1, "?>"), String::new())
        } else if rest.starts_with("<![CDATA[") {
            (past(rest, 1, "]]>"), String::new())
        } else if let Some(element) = element(rest, markup) {
            element
        } else if rest.starts_with("<!") || rest.starts_with("</") {
            (past(rest, 1, ">"), String::new())
        } else {
            continue;
        };
        position = start + length;
        cuts.push((start..position, replacement));
    }
    cuts
}

/// Just after the next `closing`. What is never closed hides the rest of the text.
fn past(text: &str, from: usize, closing: &str) -> usize {
    (text[from..].find(closing)).map_or(text.len(), |index| from + index + closing.len())
}

/// How much of `text` its first tag takes, with any content that it hides, and what is left of it.
fn element(text: &str, markup: Markup) -> Option<(usize, String)> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"^<(/?)([A-Za-z][^\s/>]*)((?:=\s*"[^"]*"?|=\s*'[^']*'?|[^>])*)>?"#)
    });
    static INVISIBLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\shidden\b|display\s*:\s*none|visibility\s*:\s*hidden"));
    let (whole, [slash, written, attributes]) = TAG.captures(text)?.extract();
    let name = written.to_ascii_lowercase();
    let is_in = |names: &str| names.split(' ').any(|other| other == name);
    let is_unknown_word = markup == Markup::Editor && attributes.is_empty();
    let is_hiding = (is_in(HIDING) && !is_unknown_word) || INVISIBLE.is_match(attributes);
    if slash.is_empty() && is_hiding {
        let is_empty = is_in("br hr img input");
        let length = if is_empty {
            whole.len()
        } else {
            past_closing_tag(text, &name)
        };
        return Some((length, String::new()));
    }
    let kept = match (name.as_str(), target(attributes)) {
        ("a", Some(target)) => format!(" href=\"{}\"", address(target)),
        ("img", Some(target)) => format!(" src=\"{}\"", address(target)),
        _ => String::new(),
    };
    let tag =
        (is_in(SHOWN) || markup == Markup::Editor).then(|| format!("<{slash}{written}{kept}>"));
    Some((whole.len(), tag.unwrap_or_default()))
}

fn past_closing_tag(text: &str, name: &str) -> usize {
    let mut depth = 0_usize;
    for (start, _) in text.match_indices('<') {
        let tag = &text[start + 1..];
        let mut words =
            (tag.strip_prefix('/').unwrap_or(tag)).split(|it: char| !it.is_ascii_alphanumeric());
        if words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(name))
        {
            depth = if tag.starts_with('/') {
                depth.saturating_sub(1)
            } else {
                depth + 1
            };
            if depth == 0 {
                return past(text, start, ">");
            }
        }
    }
    text.len()
}

/// The value of a tag's `href` or `src`.
pub fn target(attributes: &str) -> Option<&str> {
    static ATTRIBUTE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"([^\s=]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))"#));
    let mut pairs = ATTRIBUTE.captures_iter(attributes).filter_map(|found| {
        let value = (2..=4).find_map(|index| found.get(index))?;
        Some((found[1].to_ascii_lowercase(), value.as_str()))
    });
    pairs
        .find(|(name, _)| name == "href" || name == "src")
        .map(|(_, value)| value)
}
