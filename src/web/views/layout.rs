//! What every page has: its navigation, the results of actions, and the dialogs.

use crew_control::Tone;
use crew_status::{Report, words};
use jiff::{SignedDuration, Timestamp};
use maud::{DOCTYPE, Markup, html};

use super::{empty, line, prose};
use crate::site::{Attempt, Site};

/// A result stays until it is dismissed, but a page that is opened much later does not show it.
const RESULT_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

const KEYS: [(&str, &str); 10] = [
    ("i", "The inbox"),
    ("n", "The night"),
    ("f", "The fleet, if this machine is in one"),
    ("j, k", "The next and the previous task, or line of a diff"),
    ("Enter", "Open the task, or comment on the line"),
    ("], [", "The next and the previous file"),
    ("1 to 4", "A task's tabs"),
    ("m", "Write to the agent"),
    ("Ctrl+Enter", "Save a comment, or confirm a dialog"),
    ("?", "This list"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Inbox,
    Night,
    Fleet,
    Diff,
    Elsewhere,
}

pub fn layout(
    site: &Site,
    report: Option<&Report>,
    place: Place,
    title: &str,
    content: Markup,
) -> Markup {
    let needy = report.map_or(0, |it| {
        it.runs.iter().filter(|run| !run.needs.is_empty()).count()
    });
    let is_in_fleet = site.inspector().context.is_in_fleet();
    let current = |it| (place == it).then_some("page");
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { @if needy > 0 { "(" (needy) ") " } (crew_logging::printable(title)) " · crew" }
                link rel="icon" href="icon.svg";
                @for sheet in ["page.css", "night.css", "diff.css"] { link rel="stylesheet" href=(sheet); }
                script type="module" src="page.js" {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header.top.crowded[is_in_fleet] {
                    a.brand href="./" { img src="icon.svg" alt="" width="22" height="22"; "crew" }
                    nav #places data-live aria-label="Pages" {
                        a href="./" data-key="i" aria-current=[current(Place::Inbox)] {
                            "Inbox" @if needy > 0 { span.count { (needy) } }
                        }
                        a href="night" data-key="n" aria-current=[current(Place::Night)] { "Night" }
                        @if is_in_fleet {
                            a href="fleet" data-key="f" aria-current=[current(Place::Fleet)] { "Fleet" }
                        }
                    }
                    p #health data-live { @if let Some(report) = report { (health(report)) } }
                    button.quiet #show-keys type="button" data-key="?" aria-label="Keys" { "?" }
                }
                div.banner.bad #offline role="alert" hidden {
                    strong { "Disconnected. " }
                    "This page keeps trying. If crew has stopped serving it, run " code { "crew status --web " span #port {} }
                    " and open the address that it prints. On that port your drafts are still there."
                }
                noscript { div.banner.warning { "Turn JavaScript on to act, and for this page to stay current." } }
                main #content .roomy[place == Place::Diff] { (content) }
                div #results data-live aria-live="polite" { (results(site)) }
                (dialogs())
            }
        }
    }
}

pub fn failure(site: &Site, why: &str) -> Markup {
    let advice = html! { (line(why)) " " a href="./" { "Back to the inbox" } };
    let content = html! { div #failure data-live { (empty("crew cannot show this", advice)) } };
    layout(site, None, Place::Elsewhere, "Not shown", content)
}

fn health(report: &Report) -> Markup {
    let (class, watcher) = match report.watcher {
        Some(_) => ("good", "Watching"),
        None => ("dim", "No watcher"),
    };
    html! {
        span.dot.(class) {} (watcher)
        span.wide { " · " (report.slots.used) " of " (words::count(report.slots.maximum, "slot")) " in use" }
    }
}

fn results(site: &Site) -> Markup {
    let is_recent =
        |it: &&Attempt| it.answer.is_none() || it.at + RESULT_LIFETIME > Timestamp::now();
    html! {
        @for attempt in site.attempts().iter().filter(is_recent) {
            @match &attempt.answer {
                None => div.result.pending id={ "attempt-" (attempt.id) } {
                    p { span.spinner {} (attempt.verb.under_way()) " " (line(&attempt.task)) "…" }
                },
                Some(answer) => div.result.(if answer.is_success() { "good" } else { "bad" }) id={ "result-" (attempt.id) } data-receipt=(attempt.receipt) {
                    div {
                        @let done = attempt.verb.done().filter(|_| answer.is_success());
                        @if let Some(done) = done { p { (done) " " (line(&attempt.task)) } }
                        @for said in answer.lines.iter().filter(|it| done.is_none() || it.tone == Tone::Warning) {
                            @match said.tone {
                                Tone::Hint => code { (line(&said.text)) },
                                _ => (prose(&said.text)),
                            }
                        }
                        @if answer.lines.is_empty() && done.is_none() { p { "Done." } }
                    }
                    button.quiet type="button" data-dismiss aria-label="Dismiss" { "×" }
                },
            }
        }
    }
}

/// `page.js` fills the first from the button that was pressed.
fn dialogs() -> Markup {
    html! {
        dialog #confirm aria-labelledby="confirm-title" {
            h2 #confirm-title {}
            p.prose #confirm-detail {}
            ul #confirm-comments {}
            textarea #confirm-text rows="4" aria-labelledby="confirm-title" {}
            p.prose.bad #confirm-error role="alert" {}
            div.buttons {
                button type="button" data-close { "Cancel" }
                button.primary #confirm-yes type="button" {}
            }
        }
        dialog #keys aria-labelledby="keys-title" {
            h2 #keys-title { "Keys" }
            dl.facts { @for (key, meaning) in KEYS { dt { kbd { (key) } } dd { (meaning) } } }
            div.buttons { button type="button" data-close { "Close" } }
        }
    }
}
