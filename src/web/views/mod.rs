//! The pages. maud escapes every value, and nothing here turns that off.
//!
//! An element with `data-live` is brought up to date by `live.js`, which finds it again by its id.

mod buttons;
mod conversation;
pub mod diff;
mod fleet;
mod inbox;
mod layout;
mod night;
mod summary;
mod task;

use crew_logging::{printable, printable_lines};
use crew_status::report::Flag;
use crew_status::{Span, Tone};
use maud::{Markup, html};

pub use fleet::fleet;
pub use inbox::inbox;
pub use layout::failure;
pub use night::night;
pub use task::{Tab, task};

type Page = Result<Markup, crew_status::Error>;

fn task_address(task: &str) -> String {
    format!(
        "task?id={}",
        String::from_iter(url::form_urlencoded::byte_serialize(task.as_bytes()))
    )
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
        Tone::Dim => "dim",
        Tone::Plain | Tone::Strong | Tone::Command => "plain",
    }
}

fn toned(span: &Span) -> Markup {
    html! { span class=(tone_class(span.tone)) { (span.text()) } }
}

fn badge(span: &Span) -> Markup {
    html! { span.badge.(tone_class(span.tone)) { (span.text()) } }
}

/// Somebody else's words, which must not reorder those around them.
fn line(text: &str) -> Markup {
    html! { bdi { (printable(text)) } }
}

fn prose(text: &str) -> Markup {
    html! { p.prose dir="auto" { (printable_lines(text.trim())) } }
}

fn output(text: &str) -> Markup {
    html! { pre tabindex="0" { (printable_lines(console::strip_ansi_codes(text).trim_end())) } }
}

/// Only a web address becomes a link, since an agent or a tracker chose it.
fn outside_link(address: &str, label: &str) -> Markup {
    match url::Url::parse(address)
        .ok()
        .filter(|it| ["http", "https"].contains(&it.scheme()))
    {
        Some(url) => html! { a href=(url) target="_blank" rel="noreferrer" { (line(label)) } },
        None => line(label),
    }
}

fn notes<'a>(class: &str, flags: impl IntoIterator<Item = &'a Flag>) -> Markup {
    html! {
        @for flag in flags {
            div.note.(class) {
                (prose(&flag.message))
                @if let Some(hint) = &flag.hint { code { (line(hint)) } }
            }
        }
    }
}

fn empty(heading: &str, advice: Markup) -> Markup {
    html! { div.empty { h2 { (heading) } p { (advice) } } }
}

/// `12`, `4.5k`, `1.2M`.
fn brief_count(count: u64) -> String {
    match count as f64 {
        ..1e3 => count.to_string(),
        thousands @ ..999_950.0 => format!("{:.1}k", thousands / 1e3),
        millions => format!("{:.1}M", millions / 1e6),
    }
}

fn cost(usage: &crew_protocol::Usage) -> String {
    let dollars = usage.dollars.map(|it| format!(", ${:.2}", f64::from(it)));
    format!(
        "{} tokens{}",
        brief_count(usage.tokens()),
        dollars.unwrap_or_default()
    )
}
