//! Jira Data Center's rich text, wiki markup: read as Markdown, written from a note.

use std::sync::LazyLock;

use crew_bundle::markdown::is_language;
use crew_bundle::pattern;
use itertools::Itertools;
use regex_lite::{Captures, Regex};

use super::is_white;
use crate::tracker::note::{Note, Span, code_span, escape, fence};

pub fn text(note: &Note) -> String {
    const SPECIAL: &str = "*_{}[]|!^~+#";
    note.render(|span| match span {
        Span::Text(text) => escape(text, SPECIAL),
        Span::Code(code) => format!("{{{{{}}}}}", escape(code, SPECIAL)),
        Span::Link(url) => format!("[{url}]"),
    })
}

pub fn markdown(wiki: &str) -> String {
    static VERBATIM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?s)(^|[^\\])(?:\{code(?::([^}]*))?\}(.*?)\{code\}|\{noformat[^}]*\}(.*?)\{noformat\})",
        )
    });
    let wiki = wiki.replace("\r\n", "\n");
    let (mut parts, mut rest) = (Vec::new(), wiki.as_str());
    while let Some(found) = VERBATIM.captures(rest) {
        let group = |index| found.get(index).map(|group| group.as_str());
        let end = |index| found.get(index).map_or(rest.len(), |group| group.end());
        parts.push(prose(&rest[..end(1)]));
        let options = group(2).unwrap_or_default().split('|');
        let language = options
            .map(|option| option.trim_start_matches("language="))
            .find(|option| is_language(option));
        let code = group(3).or(group(4)).unwrap_or_default().trim_matches('\n');
        let fence = fence(code, 3);
        parts.push(format!(
            "{fence}{}\n{code}\n{fence}",
            language.unwrap_or_default()
        ));
        rest = &rest[end(0)..];
    }
    parts.push(prose(rest));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn prose(wiki: &str) -> String {
    static QUOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{quote\}(.*?)\{quote\}"));
    static COLOURED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)\{color:([^}]*)\}(.*?)(?:\{color\}|$)"));
    let wiki = COLOURED.replace_all(wiki, |found: &Captures| match is_white(&found[1]) {
        true => String::new(),
        false => found[2].to_owned(),
    });
    let text = wiki.trim().lines().map(line).join("\n");
    let quoted = |found: &Captures| format!("\n> {}\n", found[1].trim().replace('\n', "\n> "));
    QUOTE.replace_all(&text, quoted).trim().to_owned()
}

fn line(wiki: &str) -> String {
    let wiki = wiki.trim();
    let (marker, rest) = wiki.split_once(' ').unwrap_or_default();
    match marker.as_bytes() {
        [b'h', level @ b'1'..=b'6', b'.'] => {
            format!("{} {}", "#".repeat(usize::from(level - b'0')), inline(rest))
        }
        b"bq." => format!("> {}", inline(rest)),
        bullets @ [outer @ .., last] if bullets.iter().all(|bullet| b"*#".contains(bullet)) => {
            let indent: String = outer
                .iter()
                .map(|&bullet| if bullet == b'#' { "   " } else { "  " })
                .collect();
            format!(
                "{indent}{} {}",
                if *last == b'#' { "1." } else { "-" },
                inline(rest)
            )
        }
        _ if wiki.starts_with("||") => {
            let columns = wiki.trim_matches('|').split("||").count();
            format!(
                "{}\n|{}",
                inline(&wiki.replace("||", "|")),
                "---|".repeat(columns)
            )
        }
        _ => inline(wiki),
    }
}

fn inline(wiki: &str) -> String {
    // One pass, so that nothing is rewritten inside code or an address.
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\\(?<escaped>[*_{}\[\]|!^~+#-])",
            r"|\{\{(?<code>.+?)\}\}",
            r"|\[(?:(?<label>[^\]|]+)\|)?(?<address>(?:https?://|mailto:)[^\]|\s]+)[^\]]*\]",
            r"|\B\*(?<bold>[^*\s](?:[^*]*[^*\s])?)\*\B",
            r"|\{(?:color|anchor)[^}]*\}",
            r"|!(?<image>https?://[^!|\s]+)(?:\|[^!]*)?!",
            r"|(?:\B!|\[\^)(?<file>[^!|\]\s][^!|\]]*\.\w{1,10})(?:\|[^!\]]*)?[!\]]",
        ))
    });
    let converted = |found: &Captures| {
        let group = |name| found.name(name).map(|group| group.as_str());
        if let Some(image) = group("image") {
            return format!("![]({image})");
        }
        if let Some(file) = group("file") {
            return format!("(attachment: {file})");
        }
        match (
            group("code"),
            group("bold"),
            group("label"),
            group("address"),
        ) {
            (Some(code), ..) => code_span(&code.replace("\\_", "_").replace("\\-", "-")),
            (_, Some(bold), ..) => format!("**{}**", inline(bold)),
            (_, _, Some(label), Some(address)) => format!("[{label}]({address})"),
            (.., address) => address.or(group("escaped")).unwrap_or_default().to_owned(),
        }
    };
    MARKUP.replace_all(wiki, converted).into_owned()
}
