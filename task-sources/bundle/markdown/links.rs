//! The addresses in a Markdown text, outside its code.

use std::sync::LazyLock;

use itertools::Itertools;
use pulldown_cmark::{Event, LinkType, Tag, TagEnd, TextMergeStream};
use regex_lite::Regex;

use super::{html, parser};
use crate::pattern;

pub struct Link {
    pub target: String,
    /// The link's text, which for an upload is often the file's name.
    pub label: String,
    pub is_image: bool,
}

/// In the text's order, each once.
pub fn links(text: &str) -> Vec<Link> {
    static BARE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"https?://[^\s<>"()]*[^\s<>"().,;:!?']"#));
    static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)<(a|img)(\s[^>]*)>"));
    let link = |target: &str, is_image| Link {
        target: target.to_owned(),
        label: String::new(),
        is_image,
    };
    let (mut links, mut is_label, mut is_code) = (Vec::<Link>::new(), false, false);
    for event in TextMergeStream::new(parser(text)) {
        match event {
            Event::Start(Tag::Link {
                link_type: LinkType::Email,
                ..
            }) => {}
            Event::Start(Tag::Link { dest_url, .. }) => {
                links.push(link(&dest_url, false));
                is_label = true;
            }
            Event::Start(Tag::Image { dest_url, .. }) => links.push(link(&dest_url, true)),
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::Link | TagEnd::CodeBlock) => (is_label, is_code) = (false, false),
            Event::Text(text) if is_label => {
                if let Some(last) = links.last_mut() {
                    last.label += &text;
                }
            }
            Event::Text(text) if !is_code => {
                links.extend(BARE.find_iter(&text).map(|it| link(it.as_str(), false)));
            }
            Event::Html(text) | Event::InlineHtml(text) => {
                for (_, [name, attributes]) in TAG.captures_iter(&text).map(|it| it.extract()) {
                    let target = html::target(attributes).map(|it| it.replace("&amp;", "&"));
                    links.extend(target.map(|it| link(&it, name.eq_ignore_ascii_case("img"))));
                }
            }
            _ => {}
        }
    }
    links.retain(|link| !link.target.is_empty());
    links
        .into_iter()
        .unique_by(|it| it.target.clone())
        .collect()
}

/// A part of an address without its percent escapes.
pub fn decoded(text: &str) -> String {
    // The decoder is made for queries, in which these three have other meanings.
    let escaped = text
        .replace('+', "%2B")
        .replace('&', "%26")
        .replace('=', "%3D");
    url::form_urlencoded::parse(escaped.as_bytes())
        .map(|(text, _)| text)
        .collect()
}
