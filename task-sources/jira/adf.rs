//! Jira Cloud's rich text, the Atlassian Document Format: read as Markdown, written from a note.

use crew_bundle::markdown::is_language;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::is_white;
use crate::tracker::note::{Block, Note, Span, code_span, fence};

pub fn markdown(document: &Value) -> String {
    blocks(document, "\n\n")
}

fn children(node: &Value) -> &[Value] {
    node["content"].as_array().map_or(&[], Vec::as_slice)
}

fn attribute<'a>(node: &'a Value, name: &str) -> &'a str {
    node["attrs"][name].as_str().unwrap_or_default()
}

/// Words in the place of an address would be a hidden message.
fn address<'a>(node: &'a Value, name: &str) -> &'a str {
    Some(attribute(node, name))
        .filter(|it| !it.contains(char::is_whitespace))
        .unwrap_or_default()
}

fn is_file_name(text: &str) -> bool {
    let extension = text.rsplit_once('.').map_or("", |(_, extension)| extension);
    text.len() <= 100 && !text.contains('\n') && !extension.is_empty() && is_language(extension)
}

fn kind(node: &Value) -> &str {
    node["type"].as_str().unwrap_or_default()
}

fn blocks(parent: &Value, separator: &str) -> String {
    let blocks = children(parent)
        .iter()
        .map(block)
        .filter(|text| !text.is_empty());
    blocks.collect::<Vec<_>>().join(separator)
}

fn block(node: &Value) -> String {
    match kind(node) {
        "paragraph" | "caption" => inlines(node),
        "heading" => {
            let level = node["attrs"]["level"].as_u64().unwrap_or(1).min(6);
            format!("{} {}", "#".repeat(level as usize), inlines(node))
        }
        "codeBlock" => {
            let code = inlines(node);
            let fence = fence(&code, 3);
            let language = Some(attribute(node, "language")).filter(|it| is_language(it));
            format!("{fence}{}\n{code}\n{fence}", language.unwrap_or_default())
        }
        "bulletList" | "orderedList" | "taskList" | "decisionList" => list(node),
        "blockquote" | "panel" => prefixed(&markdown(node), "> ", "> "),
        "rule" => "---".to_owned(),
        "table" => table(node),
        "expand" | "nestedExpand" if !attribute(node, "title").is_empty() => {
            format!("**{}**\n\n{}", attribute(node, "title"), markdown(node))
        }
        // Whatever Atlassian adds next keeps its text.
        _ if node["content"].is_array() => markdown(node),
        _ => inline(node),
    }
}

fn list(node: &Value) -> String {
    let first = node["attrs"]["order"].as_u64().unwrap_or(1);
    let item = |(index, item): (u64, &Value)| {
        let bullet = match (kind(node), kind(item)) {
            ("orderedList", _) => format!("{}. ", first.saturating_add(index)),
            (_, "taskList") => "  ".to_owned(),
            _ => "- ".to_owned(),
        };
        let text = match kind(item) {
            "taskItem" if attribute(item, "state") == "DONE" => format!("[x] {}", inlines(item)),
            "taskItem" => format!("[ ] {}", inlines(item)),
            "decisionItem" => inlines(item),
            "taskList" => list(item),
            _ => blocks(item, "\n"),
        };
        prefixed(&text, &bullet, &" ".repeat(bullet.len()))
    };
    (0..)
        .zip(children(node))
        .map(item)
        .collect::<Vec<_>>()
        .join("\n")
}

fn table(node: &Value) -> String {
    let cell = |cell| blocks(cell, "\n").replace('|', "\\|").replace('\n', "<br>");
    let row = |row| {
        format!(
            "| {} |",
            children(row)
                .iter()
                .map(cell)
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let mut rows: Vec<_> = children(node).iter().map(row).collect();
    if let Some(header) = children(node).first() {
        rows.insert(1, format!("|{}", " --- |".repeat(children(header).len())));
    }
    rows.join("\n")
}

fn prefixed(text: &str, first: &str, rest: &str) -> String {
    format!("{first}{}", text.replace('\n', &format!("\n{rest}")))
}

fn inlines(parent: &Value) -> String {
    children(parent).iter().map(inline).collect()
}

fn inline(node: &Value) -> String {
    match kind(node) {
        "text" => marked(node),
        "hardBreak" => "\n".to_owned(),
        "inlineCard" | "blockCard" | "embedCard" => address(node, "url").to_owned(),
        // Only the editor shows it.
        "placeholder" => String::new(),
        "media" if !address(node, "url").is_empty() => format!("![]({})", address(node, "url")),
        "media" | "mediaInline" => {
            // The alternative text is the file's name, unless somebody has put hidden words there.
            let name = Some(attribute(node, "alt")).filter(|name| is_file_name(name));
            let names = [name.unwrap_or_default(), address(node, "id")];
            format!(
                "(attachment: {})",
                names.iter().find(|name| !name.is_empty()).unwrap_or(&"")
            )
        }
        "date" => (attribute(node, "timestamp").parse().ok())
            .and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok())
            .map(|time| time.strftime("%Y-%m-%d").to_string())
            .unwrap_or_default(),
        // A page shows an emoji's picture and a person's real name, whatever the text says.
        "emoji" => match attribute(node, "text") {
            text if !text.is_empty() && !text.contains(|it: char| it.is_ascii_alphabetic()) => {
                text.to_owned()
            }
            _ => address(node, "shortName").to_owned(),
        },
        "mention" => (Some(attribute(node, "text")))
            .filter(|name| name.chars().count() <= 40 && !name.contains(['\n', ':']))
            .unwrap_or_default()
            .to_owned(),
        _ => attribute(node, "text").to_owned(),
    }
}

/// Plain text is not escaped: an agent reads this, and backslashes would change paths and names.
fn marked(node: &Value) -> String {
    let whole = node["text"].as_str().unwrap_or_default();
    let core = whole.trim();
    if core.is_empty() {
        return whole.to_owned();
    }
    let mark = |name| {
        node["marks"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|mark| kind(mark) == name)
    };
    if mark("textColor").is_some_and(|colour| is_white(attribute(colour, "color")))
        && mark("backgroundColor").is_none()
    {
        return String::new();
    }
    let mut text = mark("code").map_or_else(|| core.to_owned(), |_| code_span(core));
    for (name, delimiter) in [("em", "*"), ("strong", "**"), ("strike", "~~")] {
        if mark(name).is_some() {
            text = format!("{delimiter}{text}{delimiter}");
        }
    }
    if let Some(address) = mark("link")
        .map(|link| address(link, "href"))
        .filter(|address| !address.is_empty() && *address != text)
    {
        text = format!("[{text}]({address})");
    }
    // Markdown's delimiters must touch their text, so the spaces stay outside.
    whole.replacen(core, &text, 1)
}

pub fn document(note: &Note) -> Value {
    let block = |block: &Block| match block {
        Block::Paragraph(spans) => paragraph(spans),
        Block::List(items) => {
            let item =
                |spans: &Vec<Span>| json!({"type": "listItem", "content": [paragraph(spans)]});
            json!({"type": "bulletList", "content": Value::from_iter(items.iter().map(item))})
        }
    };
    json!({"type": "doc", "version": 1, "content": Value::from_iter(note.blocks.iter().map(block))})
}

fn paragraph(spans: &[Span]) -> Value {
    let node = |span: &Span| {
        let mut node = json!({"type": "text", "text": span.text()});
        match span {
            Span::Text(_) => {}
            Span::Code(_) => node["marks"] = json!([{"type": "code"}]),
            Span::Link(url) => node["marks"] = json!([{"type": "link", "attrs": {"href": url}}]),
        }
        node
    };
    // Jira refuses an empty text node.
    let spans = spans.iter().filter(|span| !span.text().is_empty());
    json!({"type": "paragraph", "content": Value::from_iter(spans.map(node))})
}
