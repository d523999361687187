//! A task's diff. Only its first lines come with the page; `diff.js` asks for each later part as it
//! nears the screen, so the page's cost does not grow with the diff.

use crew_status::words;
use maud::{Markup, html};

use super::task::Subject;
use super::{empty, line, task_address};
use crate::colours::colour;
use crate::patch::{self, File, Kind, Patch};
use crate::site::Site;

const LINES_A_PART: usize = 200;
const LINES_WITH_THE_PAGE: usize = 300;
/// A browser takes long to wrap a generated file that is all one line.
const LONGEST_LINE: usize = 10_000;

pub fn tab(site: &Site, subject: &Subject, is_recent: bool) -> Markup {
    let Some(record) = &subject.record else {
        return empty(
            "No workspace",
            html! { "A task has a diff from its start until it is cleaned up. Restoring it brings that back." },
        );
    };
    let has_asked = !record.changes_asked_at.is_empty();
    let (is_recent, address) = (
        is_recent && has_asked,
        task_address(record.task_id.as_str()) + "&tab=diff",
    );
    let patch = subject
        .inspector
        .diff_for_review(record, &subject.seen.commits, is_recent);
    let patch = patch.map(|bytes| site.keep_patch(patch::parse(&bytes)));
    html! {
        div.diff-bar {
            @if let Ok(patch) = &patch {
                p {
                    (words::count(patch.files.len(), "file")) " " (counts(&patch.files))
                    @if !record.is_delivered() { span.dim { " with what is not committed yet" } }
                    @if !patch.files.is_empty() { small { " · choose a line to comment on it" } }
                }
            }
            @if has_asked {
                nav.segments aria-label="Which changes" {
                    a href=(address) aria-current=[(!is_recent).then_some("page")] { "All changes" }
                    a href={ (address) "&show=recent" } aria-current=[is_recent.then_some("page")] { "Since you last asked" }
                }
            }
        }
        @match &patch {
            Err(error) => (empty("crew cannot show the diff", line(&error.to_string()))),
            Ok(patch) if !patch.files.is_empty() => (files(patch)),
            Ok(_) if is_recent => (empty("Nothing has changed since you last asked", html! { "Reload once the agent has worked on it." })),
            Ok(_) => (empty("No changes", html! { "The task's files are as it found them. The Transcript and the Screen show what its agent did." })),
        }
    }
}

fn files(patch: &Patch) -> Markup {
    let mut lines_so_far = 0;
    let mut comes_with_page = |lines: usize| {
        lines_so_far += lines;
        lines_so_far <= LINES_WITH_THE_PAGE
    };
    html! {
        div.diff #diff data-patch=(patch.digest) {
            details.card.file-list #file-list {
                summary { "Files" }
                ol { @for (index, file) in patch.files.iter().enumerate() {
                    li { a href={ "#file-" (index) } { span { (line(&file.path)) } (counts(std::slice::from_ref(file))) } }
                } }
            }
            div.files {
                @for (index, file) in patch.files.iter().enumerate() {
                    details.file id={ "file-" (index) } data-path=(file.path) open {
                        summary {
                            span.path { (line(&file.path)) }
                            @for note in &file.notes { span.badge.dim { (line(note)) } }
                            (counts(std::slice::from_ref(file)))
                        }
                        @for (number, lines) in file.lines.chunks(LINES_A_PART).enumerate() {
                            @if comes_with_page(lines.len()) {
                                div.part { (part(patch, index, number).unwrap_or_default()) }
                            } @else {
                                div.part.unloaded data-file=(index) data-part=(number) data-lines=(lines.len()) { p { "Loading…" } }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub fn part(patch: &Patch, file: usize, number: usize) -> Option<Markup> {
    let file = patch.files.get(file)?;
    let lines = file.lines.chunks(LINES_A_PART).nth(number)?;
    Some(html! {
        @for (line, pieces) in lines.iter().zip(colour(&file.path, lines)) {
            @let (class, has_old, has_new) = match line.kind {
                Kind::Heading => ("hunk", false, false),
                Kind::Same => ("line", true, true),
                Kind::Added => ("line added", false, true),
                Kind::Removed => ("line removed", true, false),
            };
            div class=(class) data-old=[has_old.then_some(line.old)] data-new=[has_new.then_some(line.new)] {
                code {
                    @for (class, text) in pieces {
                        @let shown = &text[..text.floor_char_boundary(LONGEST_LINE)];
                        @if class.is_empty() { (shown) } @else { span class=(class) { (shown) } }
                        @if shown.len() < text.len() { strong.warning { " … and " (text.len() - shown.len()) " more bytes, which crew status --diff shows" } }
                    }
                }
            }
        }
    })
}

fn counts(files: &[File]) -> Markup {
    let total = |kind| files.iter().map(|file| file.count(kind)).sum::<usize>();
    html! { span.counts { span.good { "+" (total(Kind::Added)) } " " span.bad { "−" (total(Kind::Removed)) } } }
}
