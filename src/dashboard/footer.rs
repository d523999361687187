//! The last lines of the screen: news, and then a prompt or the keys that apply.

use crew_run::State;
use crew_status::report::SessionState;
use crew_status::{Line, Tone};

use crate::model::{Body, Model, Prompt, Purpose};
use crate::offers;
use crate::rows::Row;
use crate::wrap::wrap;

const NOTICE_LINES: usize = 5;

pub(crate) fn footer(model: &Model, width: usize) -> Vec<Line> {
    let last = match &model.prompt {
        Some(Prompt::Confirm { question, .. }) => {
            vec![Tone::Warning.of(question), Tone::Strong.of(" y/n")]
        }
        Some(Prompt::Text { purpose, text }) => {
            let label = match purpose {
                Purpose::Filter => "Filter: ".to_owned(),
                Purpose::Message(task) => format!("Message to {task}: "),
                Purpose::Answer(task) => format!("Answer for {task}: "),
                Purpose::Reject(task, gate) => {
                    format!("Reject the {gate} gate of {task} because: ")
                }
            };
            vec![
                Tone::Strong.of(label),
                Tone::Plain.of(text),
                Tone::Strong.of("▏"),
            ]
        }
        None => keys(model, width),
    };
    let notice = model
        .notice
        .iter()
        .flat_map(|span| wrap(std::slice::from_ref(span), width));
    let last = wrap(&last, width);
    let typed = last[last.len().saturating_sub(NOTICE_LINES)..]
        .iter()
        .cloned();
    let mut lines = match model.prompt {
        None => model.landings.news(model.report.generated_at, width),
        Some(_) => Vec::new(),
    };
    lines.extend(notice.take(NOTICE_LINES).chain(typed));
    lines
}

fn keys(model: &Model, width: usize) -> Line {
    let working = match model.requests_under_way {
        0 => "",
        _ => "Working…  ",
    };
    let width = width.saturating_sub(working.chars().count());
    let for_row = [offered(model), vec![hints(model.selected())]]
        .concat()
        .join("  ");
    let line = |general: &str| Tone::Dim.of(format!("{for_row}  {general}").trim_start());
    let keys = match model.body {
        // The way to the help matters more than the way to the tabs.
        Body::Split => match line("tab view  ? help  q quit") {
            all if all.width() <= width => all,
            _ => line("? help  q quit"),
        },
        Body::Zoomed => line("tab view  esc back"),
        Body::Health | Body::Landings | Body::Help => Tone::Dim.of("esc back"),
    };
    vec![Tone::Warning.of(working), keys.cut(width)]
}

fn offered(model: &Model) -> Vec<&'static str> {
    let Some(Row::Run(run)) = model.selected() else {
        return Vec::new();
    };
    let offers = [
        ("M land", offers::land(model, run)),
        ("F fix", offers::fix(model, run)),
        ("f resolve", offers::resolve(model, run)),
    ];
    let open = offers.into_iter().filter(|(_, offer)| offer.is_ok());
    open.map(|(hint, _)| hint).collect()
}

/// The other keys that do something for this row.
fn hints(row: Option<Row>) -> &'static str {
    let run = match row {
        None => return "",
        Some(Row::Queued(queued)) if queued.verdict.is_none() => return "s start",
        Some(Row::Queued(_)) => return "s start  S start anyway",
        Some(Row::Run(run)) if run.archived.is_some() => return "",
        Some(Row::Run(run)) => run,
    };
    match (&run.workflow, run.session.state, run.state) {
        (Some(workflow), ..) if workflow.gate.is_some() => "a approve  x reject  c clean up",
        (Some(workflow), ..) if workflow.waiting.is_some() => "m answer  c clean up",
        (Some(_), ..) | (.., State::Provisioning) => "c clean up",
        (_, SessionState::Live, State::Complete) => "enter attach  m message  c clean up",
        (_, SessionState::Live, _) => "enter attach  m message  p pause  c clean up",
        _ => "r resume  m message  c clean up",
    }
}
