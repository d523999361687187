//! A task's page: its heading, what can be done with it, and one of its tabs.

use crew_control::Seen;
use crew_run::RunRecord;
use crew_status::report::Run;
use crew_status::{Inspector, Report, TaskReport, row, words};
use maud::{Markup, html};

use super::layout::{Place, layout};
use super::{
    Page, badge, buttons, conversation, cost, diff, line, notes, outside_link, summary,
    task_address, toned,
};
use crate::site::Site;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Summary,
    Diff { is_recent: bool },
    Transcript { is_whole: bool },
    Screen,
}

/// All that is known of the task.
pub struct Subject<'a> {
    pub inspector: &'a Inspector,
    /// Of every task.
    pub report: &'a Report,
    pub task: TaskReport,
    /// A queued or archived task has none.
    pub record: Option<RunRecord>,
    /// What its workflow waits for.
    pub need: Option<crew_workflow::Need>,
    pub seen: Seen,
}

/// An update leaves the diff out, because that must not change under its reader.
pub fn task(site: &Site, name: &str, tab: Tab, is_update: bool) -> Page {
    let (inspector, report) = (site.inspector(), site.report()?);
    let subject = Subject::find(site, &inspector, &report, name)?;
    let Subject {
        task, need, seen, ..
    } = &subject;
    let id = task.task_id.as_str();
    let title = (task.run.as_ref().and_then(|it| it.title.as_deref()))
        .or(task.queued.as_ref().map(|it| it.title.as_str()))
        .unwrap_or(id);
    let mut all_buttons = Vec::from_iter(
        task.run
            .iter()
            .flat_map(|it| buttons::of_run(it, need.as_ref())),
    );
    all_buttons.extend(task.queued.iter().filter_map(buttons::of_queued));
    // A running agent commits all the time, and only a decision or a diff depends on which commit it is.
    let is_over = task
        .run
        .as_ref()
        .is_some_and(|it| it.merged || it.archived.is_some());
    let matters = (matches!(tab, Tab::Diff { .. }) && !is_over)
        || need.is_some()
        || task.run.as_ref().is_some_and(Run::can_land);
    let seen = serde_json::json!(seen).to_string();
    let content = html! {
        div #task data-task=(id) data-seen=(seen) data-follows[!matches!(tab, Tab::Diff { .. }) && need.is_none()] {
            div #task-head data-live data-seen=(seen) data-matters[matters] {
                div.task-title {
                    div { h1 { (line(title)) } (byline(&subject)) }
                    div.buttons.actions { @for button in &all_buttons { (button) } }
                }
                (notes("warning", &task.flags))
                @if let Some(run) = &task.run {
                    // The summary has the workflow's question in full.
                    (notes("bad", run.needs.iter().filter(|it| need.is_none() || !["gate-pending", "question"].contains(&it.kind))))
                    (notes("warning", &run.flags))
                }
            }
            div.banner.warning #moved role="status" hidden {
                "This task has moved on since you opened it. " a href="" { "Reload" } " to see what has changed; your drafts stay."
            }
            div #tabs data-live { @if task.run.is_some() { (tabs(id, tab)) } }
            @match tab {
                Tab::Diff { is_recent } => @if !is_update { (diff::tab(site, &subject, is_recent)) },
                Tab::Summary => div #summary data-live { (summary::tab(&subject)) },
                Tab::Transcript { is_whole } => div #transcript data-live { (conversation::transcript(&subject, is_whole)) },
                Tab::Screen => div #screen data-live { (conversation::screen(&subject)) },
            }
        }
    };
    let place = match tab {
        Tab::Diff { .. } => Place::Diff,
        _ => Place::Elsewhere,
    };
    Ok(layout(site, Some(&report), place, title, content))
}

impl<'a> Subject<'a> {
    fn find(
        site: &Site,
        inspector: &'a Inspector,
        report: &'a Report,
        name: &str,
    ) -> Result<Self, crew_status::Error> {
        let record = inspector.record(name)?;
        let mut task = match &record {
            Some(record) => inspector.recorded(record),
            None => inspector.queued_or_archived(name, &site.tree())?,
        };
        task.conflicts = Vec::from_iter(
            report
                .conflicts
                .iter()
                .filter(|it| it.involves(&task.task_id))
                .cloned(),
        );
        task.queued = (report
            .queue
            .tasks
            .iter()
            .find(|it| it.task_id == task.task_id)
            .cloned())
        .or(task.queued);
        let repos = task.run.iter().flat_map(|it| &it.observed.repos);
        let seen = Seen {
            commits: repos
                .filter_map(|it| Some((it.repo.clone(), it.head.clone()?)))
                .collect(),
            is_delivery: record.as_ref().is_some_and(RunRecord::is_delivered),
            occasion: (record.as_ref())
                .filter(|it| it.workflow().is_some())
                .map(RunRecord::pause_occasion),
        };
        let need = record
            .as_ref()
            .and_then(|it| inspector.context.workflow_need(it));
        Ok(Self {
            inspector,
            report,
            task,
            record,
            need,
            seen,
        })
    }
}

fn byline(
    Subject {
        task, report, seen, ..
    }: &Subject,
) -> Markup {
    let url = (task.run.as_ref().and_then(|it| it.url.as_ref()))
        .or(task.queued.as_ref().and_then(|it| it.url.as_ref()));
    html! {
        p.byline {
            @if let Some(run) = &task.run { (badge(&row::state(run))) }
            @if run_is_archived(task) { span.badge.dim { "archived" } }
            @if task.queued.is_some() { span.badge.dim { "queued" } }
            span { (outside_link(url.map_or("", String::as_str), task.task_id.as_str())) }
            @if let Some(run) = &task.run {
                @if let Some(since) = run.since { span { (words::ago(since, report.generated_at)) } }
                @for (repo, commit) in &seen.commits { span { (line(repo)) " at " code { (words::short(commit)) } } }
                @if run.state == crew_run::State::Complete && run.has_repos { span { (words::verified_briefly(run)) } }
                @if let Some(usage) = summary::total_usage(run) { span { (cost(&usage)) } }
                @if !task.conflicts.is_empty() {
                    a.warning href=(task_address(task.task_id.as_str())) { (words::count(task.conflicts.len(), "conflict")) }
                }
                @for pull_request in &run.pull_requests { (toned(&pull_request.standing())) }
            }
        }
    }
}

fn run_is_archived(task: &TaskReport) -> bool {
    task.run.as_ref().is_some_and(|it| it.archived.is_some())
}

fn tabs(task: &str, current: Tab) -> Markup {
    let tabs = [
        ("Summary", "summary", current == Tab::Summary),
        ("Diff", "diff", matches!(current, Tab::Diff { .. })),
        (
            "Transcript",
            "transcript",
            matches!(current, Tab::Transcript { .. }),
        ),
        ("Screen", "screen", current == Tab::Screen),
    ];
    html! {
        nav.tabs aria-label="This task" {
            @for ((title, name, is_current), key) in tabs.into_iter().zip(1..) {
                a href={ (task_address(task)) "&tab=" (name) } data-key=(key) aria-current=[is_current.then_some("page")] { (title) }
            }
        }
    }
}
