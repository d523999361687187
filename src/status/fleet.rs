//! `crew status --fleet`: every machine, as it last described itself.

pub use crew_fleet::{Machine, Run};
use crew_protocol::Usage;
use jiff::Timestamp;
use serde::Serialize;

use crate::overview_page::{flags, more};
use crate::report::Flag;
use crate::text::{Line, Page, Span, Tone, align};
use crate::{Error, Inspector, report, words};

/// `crew status --fleet --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct FleetReport {
    #[cfg_attr(debug_assertions, schemars(extend("const" = report::VERSION)))]
    pub version: u32,
    /// By the database's clock.
    #[cfg_attr(debug_assertions, schemars(with = "crate::schema::Time"))]
    pub generated_at: Timestamp,
    pub machines: Vec<Machine>,
}

impl Inspector {
    pub fn fleet(&self) -> Result<FleetReport, Error> {
        let (generated_at, machines) = self.context.machines().map_err(|why| {
            Error::Fleet(match self.context.is_in_fleet() {
                true => format!("{why}. `crew doctor` checks the connection"),
                false => why,
            })
        })?;
        Ok(FleetReport {
            version: report::VERSION,
            generated_at,
            machines,
        })
    }
}

impl FleetReport {
    pub fn headline(&self) -> String {
        let all = || self.machines.iter();
        let runs = all().flat_map(|it| &it.summary.runs);
        let present = || all().filter(|it| !it.silent).map(|it| &it.summary);
        let used = present().fold(0, |sum: usize, it| sum.saturating_add(it.slots_used));
        let maximum = present().fold(0, |sum: usize, it| sum.saturating_add(it.slots_maximum));
        let mut parts = vec![
            words::count(self.machines.len(), "machine"),
            format!("{used} of {} in use", words::count(maximum, "slot")),
        ];
        for (count, words) in [
            (all().filter(|it| it.silent).count(), "silent"),
            (
                runs.filter(|it| !it.needs.is_empty()).count(),
                "waiting for a person",
            ),
        ] {
            parts.extend((count > 0).then(|| format!("{count} {words}")));
        }
        parts.join(" · ")
    }

    /// What follows a machine's name.
    pub fn standing(&self, machine: &Machine) -> Span {
        let (summary, age) = (
            &machine.summary,
            words::age(machine.seen_at, self.generated_at),
        );
        let slots = words::count(summary.slots_maximum, "slot");
        let mut which = String::from(if machine.is_this_machine {
            "this machine · "
        } else {
            ""
        });
        if (self.machines.iter()).any(|it| it.name == machine.name && it.id != machine.id) {
            which += &format!("id {} · ", words::short(&machine.id));
        }
        match machine.silent {
            true => Tone::Warning.of(format!("{which}silent for {age}")),
            false => Tone::Dim.of(format!(
                "{which}{} of {slots} in use · seen {age} ago",
                summary.slots_used
            )),
        }
    }
}

pub const NO_MACHINES: &str = "No machine has joined yet. Each does with its first `crew start`.";

pub fn state(run: &Run) -> Span {
    match (run.needs.first(), run.outcome.as_deref()) {
        (Some(need), _) => Tone::Warning.of(&need.kind),
        _ if run.merged => Tone::Good.of("merged"),
        (_, Some(outcome @ "delivered")) => Tone::Good.of(outcome),
        (_, outcome) => Tone::Plain.of(outcome.unwrap_or(&run.state)),
    }
}

/// What to do about a machine that is silent in the middle of its work.
pub fn advice(machine: &Machine) -> Option<Flag> {
    let unfinished = machine.summary.runs.iter().find(|it| it.outcome.is_none());
    let task = &unfinished.filter(|_| machine.silent)?.task_id;
    let (message, hint) = match machine.is_this_machine {
        true => (
            "Only a watcher renews its leases.",
            "crew start --watch".into(),
        ),
        false => (
            "Its agents may still be working. Start its watcher again, or move each task here.",
            format!("crew start {} --force", task.quoted()),
        ),
    };
    Some(Flag::new("machine-silent", message).hint(hint))
}

pub fn fleet_page(report: &FleetReport) -> Page {
    let mut page = Page::default();
    if report.machines.is_empty() {
        page.line(0, [Tone::Plain.of(NO_MACHINES)]);
        return page;
    }
    page.line(0, [Tone::Plain.of(report.headline())]);
    for machine in &report.machines {
        let summary = &machine.summary;
        page.line(0, Line::new());
        page.line(
            0,
            [
                Tone::Strong.of(&machine.name),
                Tone::Plain.of("  "),
                report.standing(machine),
            ],
        );
        flags(&mut page, 2, &advice(machine));
        let row = |run: &Run| {
            vec![
                Tone::Strong.of(&run.task_id),
                state(run),
                Tone::Plain.of(&run.title).cut(72),
            ]
        };
        for (run, line) in summary
            .runs
            .iter()
            .zip(align(summary.runs.iter().map(row).collect()))
        {
            page.line(2, line);
            for need in &run.needs {
                page.block(4, Tone::Warning, &need.message);
                page.line(
                    6,
                    [
                        Tone::Dim.of(format!("on {}: ", machine.name)),
                        Tone::Command.of(&need.hint),
                    ],
                );
            }
        }
        more(&mut page, 2, summary.omitted_runs, 0);
        if summary.usage_today != Usage::default() {
            page.line(2, [Tone::Dim.of(format!("today: {}", summary.usage_today))]);
        }
    }
    page
}
