//! A task's first tab: its ticket, and the three layers apart.

use crew_protocol::Usage;
use crew_run::TaskId;
use crew_status::report::{Queued, Run};
use crew_status::{history_rows, row, words};
use crew_workflow::Need;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::task::Subject;
use super::{badge, line, output, outside_link, prose, task_address, toned};

const COMMITS_SHOWN: usize = 30;
const MOMENTS_SHOWN: usize = 200;

pub fn tab(subject: &Subject) -> Markup {
    let Subject {
        task, record, need, ..
    } = subject;
    let description = record.as_ref().and_then(|it| it.description.as_deref());
    html! {
        div.columns {
            div {
                @if let Some(queued) = &task.queued { (waiting(queued)) }
                @if let Some(need) = need { (gate(need, &task.task_id)) }
                @if let Some(run) = &task.run {
                    @if let Some(archived) = &run.archived {
                        (card("Archived", "", html! {
                            p { "Its workspace was removed" @if let Some(at) = archived.at { " " (words::ago(at, task.generated_at)) } "." }
                            @for note in &archived.notes { (prose(note)) }
                        }))
                    }
                    (reported(run))
                    @if run.archived.is_none() { (observed(run)) }
                    (verified(run))
                }
                @if let Some(description) = description { (card("Ticket", "", prose(description))) }
            }
            div {
                @if !task.conflicts.is_empty() {
                    (card("Conflicts", "a forecast", html! { @for conflict in &task.conflicts { p.warning { (line(&words::conflict(conflict))) } } }))
                }
                @if let Some(run) = &task.run { (pull_requests(run)) (chain(subject, run)) (facts(run)) (history(run)) }
            }
        }
    }
}

/// Of this run and those before it.
pub fn total_usage(run: &Run) -> Option<Usage> {
    let earlier = run.earlier_runs.iter().flatten().filter_map(|it| it.usage);
    earlier.chain(run.usage).reduce(|sum, usage| sum + usage)
}

fn card(title: &str, remark: &str, content: Markup) -> Markup {
    html! {
        section.card id={ "card-" (title.to_lowercase().replace(' ', "-")) } {
            h2 { (title) @if !remark.is_empty() { " " small { (remark) } } }
            (content)
        }
    }
}

fn waiting(queued: &Queued) -> Markup {
    card(
        "In the queue",
        "",
        html! {
            p { (toned(&words::verdict(queued))) }
            dl.facts {
                @if !queued.repos.is_empty() { dt { "Repos" } dd { (line(&queued.repos.join(", "))) } }
                @if let Some(profile) = &queued.agent_profile { dt { "Agent" } dd { (line(profile)) } }
                @if let Some(priority) = queued.priority { dt { "Priority" } dd { (priority) } }
            }
        },
    )
}

fn gate(need: &Need, task: &TaskId) -> Markup {
    card(
        "Waiting for you",
        "",
        html! {
            (prose(&need.sentence))
            @if !need.questions.is_empty() { ul { @for question in &need.questions { li { (line(question)) } } } }
            @if need.has_diff { p { a href={ (task_address(task.as_str())) "&tab=diff" } { "Read the implementation" } } }
            @if let Some(path) = &need.document {
                (output(&std::fs::read_to_string(path).unwrap_or_else(|cause| format!("cannot read {}: {cause}", path.display()))))
            }
        },
    )
}

fn reported(run: &Run) -> Markup {
    let reported = &run.reported;
    let artifacts = Vec::from_iter(reported.artifacts.iter().filter(|it| !it.by_crew));
    let earlier = run
        .earlier_runs
        .iter()
        .flatten()
        .filter_map(|it| it.completion.as_ref()?.message.as_ref());
    let mut said = Vec::from_iter([
        ("Summary", reported.message.as_ref()),
        ("Progress", reported.progress.as_ref()),
        (
            "Last words",
            reported
                .last_words
                .as_ref()
                .filter(|_| reported.message.is_none()),
        ),
        ("Its provider's error", reported.error.as_ref()),
    ]);
    said.extend(
        earlier
            .rev()
            .map(|message| ("An earlier run's summary", Some(message))),
    );
    said.retain(|(_, text)| text.is_some());
    card(
        "Reported",
        "the agent's own word",
        html! {
            @for (label, text) in &said { h3 { (label) } (prose(text.map_or("", String::as_str))) }
            @if !artifacts.is_empty() {
                h3 { "Artifacts" }
                ul { @for artifact in &artifacts { li { (outside_link(&artifact.locator, &words::artifact(artifact))) } } }
            }
            @if said.is_empty() && artifacts.is_empty() { p.dim { "The agent has reported nothing." } }
        },
    )
}

fn observed(run: &Run) -> Markup {
    card(
        "Observed",
        "read from git by crew",
        html! {
            @for repo in &run.observed.repos {
                h3 { (line(&words::repo(repo))) }
                ul.plain {
                    @for commit in repo.commits.iter().take(COMMITS_SHOWN) { li { code { (words::short(&commit.id)) } " " (line(&commit.subject)) } }
                    @for file in repo.dirty_files.iter().flatten().take(COMMITS_SHOWN) { li { span.warning { "uncommitted" } " " (line(file)) } }
                }
            }
            @if run.observed.repos.is_empty() { p.dim { "It has no repo, so nothing is observed." } }
        },
    )
}

fn verified(run: &Run) -> Markup {
    card(
        "Verified",
        "commands that crew ran",
        html! {
            p { (toned(&words::verified(run))) }
            @for evidence in &run.verified.evidence {
                h3 { (line(&evidence.verification.repo)) " at " (words::short(&evidence.verification.commit)) @if evidence.stale { ", which is stale" } }
                ul.plain {
                    @for command in &evidence.verification.commands {
                        li { span.(if command.exit_code == 0 { "good" } else { "bad" }) { "exit " (command.exit_code) } " " code { (line(&command.command)) } }
                    }
                }
            }
            @if let Some(text) = &run.verified.output { (output(text)) }
        },
    )
}

fn pull_requests(run: &Run) -> Markup {
    html! {
        @if !run.pull_requests.is_empty() {
            (card("Pull requests", "", html! {
                @for it in &run.pull_requests { p { (outside_link(&it.url, &format!("{} into {}", it.repo, it.base))) br; (toned(&it.standing())) } }
            }))
        }
    }
}

fn chain(Subject { report, record, .. }: &Subject, run: &Run) -> Markup {
    let blockers = Vec::from_iter(record.iter().flat_map(|it| &it.blockers));
    let dependents = report
        .runs
        .iter()
        .filter(|it| it.stacked_on.contains(&run.task_id));
    let dependents = Vec::from_iter(dependents.map(|it| &it.task_id));
    let links = |heading: &str, tasks: &[&TaskId]| {
        html! {
            @if !tasks.is_empty() {
                h3 { (heading) }
                ul.plain {
                    @for task in tasks {
                        @let other = report.runs.iter().find(|it| it.task_id == **task);
                        li {
                            a href=(task_address(task.as_str())) { (line(other.and_then(|it| it.title.as_deref()).unwrap_or(task.as_str()))) }
                            @if let Some(other) = other { " " (badge(&row::state(other))) }
                        }
                    }
                }
            }
        }
    };
    html! {
        @if !blockers.is_empty() || !dependents.is_empty() {
            (card("Chain", "", html! { (links("It comes after", &blockers)) (links("These build on it", &dependents)) }))
        }
    }
}

fn facts(run: &Run) -> Markup {
    let runs = run.earlier_runs.as_ref().map_or(0, Vec::len) + 1;
    let facts = [
        ("Next", run.next.clone()),
        ("Reason", run.reason.clone()),
        (
            "Agent",
            Some(format!(
                "{}, {}",
                run.agent_profile,
                words::count(runs, "run")
            )),
        ),
        ("Cost", total_usage(run).map(|it| it.to_string())),
        ("Branch", run.branch.clone().filter(|_| run.has_repos)),
        ("Attach", run.session.attach.clone()),
    ];
    card(
        "Run",
        "",
        html! {
            dl.facts { @for (label, value) in facts { @if let Some(value) = value { dt { (label) } dd { (line(&value)) } } } }
        },
    )
}

fn history(run: &Run) -> Markup {
    let moments = run.history.as_deref().unwrap_or_default();
    let rows = history_rows(
        &moments[moments.len().saturating_sub(MOMENTS_SHOWN)..],
        &TimeZone::system(),
    );
    html! {
        details.card #history {
            summary { h2 { "History " small { (words::count(moments.len(), "event")) } } }
            ol.history { @for row in rows.iter().rev() { li { @for cell in row { (toned(cell)) " " } } } }
        }
    }
}
