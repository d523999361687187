//! Every machine of the fleet. Only this machine's tasks can be opened and acted on.

use crew_status::fleet::{self, FleetReport, Machine, Run};
use maud::{Markup, html};

use super::layout::{Place, layout};
use super::{Page, badge, cost, empty, line, notes, outside_link, task_address, toned};
use crate::site::Site;

pub fn fleet(site: &Site) -> Page {
    let (here, report) = (site.report()?, site.fleet());
    let content = html! {
        div #fleet data-live {
            div.heading { h1 { "Fleet" } @if let Ok(report) = &report { p.dim { (report.headline()) } } }
            @match &report {
                Err(why) => (empty("crew cannot show the fleet", line(why))),
                Ok(report) if report.machines.is_empty() => (empty("No machines", line(fleet::NO_MACHINES))),
                Ok(report) => @for it in &report.machines { (machine(it, report)) },
            }
        }
    };
    Ok(layout(site, Some(&here), Place::Fleet, "Fleet", content))
}

fn machine(machine: &Machine, report: &FleetReport) -> Markup {
    let summary = &machine.summary;
    html! {
        section id={ "machine-" (machine.id) } {
            div.section-title {
                h2 { (line(&machine.name)) }
                p {
                    (toned(&report.standing(machine)))
                    @if summary.usage_today.tokens() > 0 { span.dim { " · " (cost(&summary.usage_today)) " today" } }
                }
            }
            (notes("warning", &fleet::advice(machine)))
            ul.rows {
                @for run in &summary.runs {
                    li {
                        @if machine.is_this_machine {
                            a.row href=(task_address(run.task_id.as_str())) { (row(run, None)) }
                        } @else {
                            div.row { (row(run, run.url.as_deref())) }
                        }
                    }
                }
                @if summary.runs.is_empty() { li.more { "No runs" } }
                @if summary.omitted_runs > 0 { li.more { "and " (summary.omitted_runs) " more" } }
            }
        }
    }
}

fn row(run: &Run, ticket: Option<&str>) -> Markup {
    html! {
        span.title { (line(&run.title)) }
        (badge(&fleet::state(run)))
        span.why { @if let Some(need) = run.needs.first() { span.warning { (line(&need.message)) } " " code { (line(&need.hint)) } } }
        span.meta {
            (outside_link(ticket.unwrap_or_default(), run.task_id.as_str()))
            @if let Some(usage) = &run.usage { " · " (cost(usage)) }
        }
    }
}
