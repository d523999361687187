//! The inbox: what needs the person, what there is to review, what runs, and what waits.

use crew_run::State;
use crew_status::report::{Queued, Run, SessionState};
use crew_status::{Report, row, words};
use maud::{Markup, html};

use super::buttons::{self, Button};
use super::layout::{Place, layout};
use super::{Page, badge, cost, empty, line, notes, task_address, toned};
use crate::actions::Verb;
use crate::site::Site;

const QUEUE_SHOWN: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    NeedsYou,
    ToReview,
    Running,
    Paused,
    Finished,
}

pub fn inbox(site: &Site) -> Page {
    let report = site.report()?;
    let runs = |group| {
        let all = report.runs.iter().chain(&report.recent_failures);
        Vec::from_iter(all.filter(|run| group_of(run) == group))
    };
    let section = |id, title, group, action: Option<Button>| {
        let runs = runs(group);
        list(
            id,
            title,
            runs.len(),
            action,
            html! { @for run in &runs { (run_row(run, &report)) } },
        )
    };
    let lost = report
        .runs
        .iter()
        .filter(|it| it.session.state == SessionState::Gone);
    let resume_all = (lost.count() > 1).then(|| Button::new(Verb::ResumeAll, "", "Resume all"));
    let clean_up = (report.runs.iter().any(|it| it.merged)).then(|| {
        Button::new(Verb::CleanUpMerged, "", "Clean up merged")
            .asking("This archives and removes every merged task's workspace.")
    });
    let queue = &report.queue.tasks;
    let content = html! {
        div #inbox data-live {
            div.heading { h1 { "Inbox" } p.dim { (headline(&report, runs(Group::NeedsYou).len(), runs(Group::ToReview).len())) } }
            (notes("warning", &report.flags))
            @for source in report.sources.iter() {
                @if let Some(error) = &source.error {
                    div.note.bad { p { (line(&source.name)) " is unavailable, so its tasks are missing: " (line(error)) } code { "crew source doctor" } }
                }
                @for warning in source.warnings.iter().take(3) { div.note.warning { p { (line(&source.name)) ": " (line(warning)) } } }
            }
            @if report.runs.is_empty() && report.recent_failures.is_empty() && queue.is_empty() {
                (empty("No tasks yet", html! {
                    "Add a line to your todo.txt, or label a ticket for crew. "
                    @if report.watcher.is_none() { "Then run " code { "crew start --watch" } "." }
                    @else { "The watcher starts it, and it shows here." }
                }))
            }
            (section("needs-you", "Needs you", Group::NeedsYou, resume_all))
            (section("to-review", "To review", Group::ToReview, None))
            (section("running", "Running", Group::Running, None))
            (section("paused", "Paused", Group::Paused, None))
            (list("waiting", "Waiting", queue.len(), None, html! {
                @for queued in queue.iter().take(QUEUE_SHOWN) { (queued_row(queued, &report)) }
                @if queue.len() > QUEUE_SHOWN { li.more { "and " (queue.len() - QUEUE_SHOWN) " more, which " code { "crew status --json" } " lists" } }
            }))
            (section("finished", "Finished", Group::Finished, clean_up))
        }
    };
    Ok(layout(site, Some(&report), Place::Inbox, "Inbox", content))
}

fn group_of(run: &Run) -> Group {
    match run.state {
        _ if !run.needs.is_empty() && run.archived.is_none() => Group::NeedsYou,
        State::Provisioning | State::Running => Group::Running,
        State::Paused => Group::Paused,
        State::Complete
            if run.outcome == Some(crew_protocol::Outcome::Delivered) && !run.merged =>
        {
            Group::ToReview
        }
        State::Complete => Group::Finished,
    }
}

fn headline(report: &Report, needy: usize, to_review: usize) -> String {
    let mut parts = vec![match needy {
        0 => "Nothing needs you".to_owned(),
        1 => "1 task needs you".to_owned(),
        _ => format!("{needy} tasks need you"),
    }];
    parts.extend((to_review > 0).then(|| format!("{to_review} to review")));
    let today = &report.usage.today;
    parts.extend((today.tokens() > 0).then(|| format!("{} today", cost(today))));
    parts.join(" · ")
}

fn list(id: &str, title: &str, length: usize, action: Option<Button>, rows: Markup) -> Markup {
    html! {
        @if length > 0 {
            section id=(id) {
                div.section-title { h2 { (title) span.count { (length) } } @if let Some(action) = action { (action) } }
                ul.rows { (rows) }
            }
        }
    }
}

fn run_row(run: &Run, report: &Report) -> Markup {
    let since = run.session.waiting_since.or(run.since);
    let tab = if group_of(run) == Group::ToReview && run.can_land() {
        "&tab=diff"
    } else {
        ""
    };
    html! {
        li id={ "run-" (run.task_id) } {
            a.row href={ (task_address(run.task_id.as_str())) (tab) } id={ "open-run-" (run.task_id) } {
                span.title { (line(run.title.as_deref().unwrap_or(run.task_id.as_str()))) }
                (badge(&row::state(run)))
                span.why { (toned(&row::note(run, report))) }
                span.meta {
                    (line(run.task_id.as_str()))
                    @if let Some(since) = since { " · " (words::age(since, report.generated_at)) }
                    @if let Some(usage) = &run.usage { " · " (cost(usage)) }
                }
            }
        }
    }
}

fn queued_row(queued: &Queued, report: &Report) -> Markup {
    html! {
        li id={ "queued-" (queued.task_id) } {
            a.row href=(task_address(queued.task_id.as_str())) id={ "open-queued-" (queued.task_id) } {
                span.title { (line(&queued.title)) }
                span.why {
                    (toned(&words::verdict(queued)))
                    @if queued.verdict.is_none() && report.watcher.is_none() { span.dim { ", but no watcher is running" } }
                }
                span.meta {
                    (line(queued.task_id.as_str()))
                    @if let Some(verdict) = &queued.verdict { " · " (words::age(verdict.ts, report.generated_at)) }
                }
            }
            @if let Some(button) = buttons::of_queued(queued) { (button) }
        }
    }
}
