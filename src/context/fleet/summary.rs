//! What this machine tells the others about itself. It asks nothing of git, which could be slow
//! enough to make the machine silent.

use crew_fleet::{Need, Run, Summary};
use crew_run::{RunRecord, State};

use crate::{AgentView, Board, Context, failure, needs};

/// These keep the row small, since it is written every few seconds.
const MOST_RUNS: usize = 100;
const LONGEST_TEXT: usize = 300;

pub(super) fn summarise(context: &Context, board: &Board) -> Summary {
    let mut runs = Vec::from_iter(board.records().map(|record| run(context, record)));
    runs.sort_by_key(|it| (it.needs.is_empty(), it.outcome.is_some(), it.merged));
    let omitted_runs = runs.len().saturating_sub(MOST_RUNS);
    runs.truncate(MOST_RUNS);
    Summary {
        crew_version: env!("CARGO_PKG_VERSION").into(),
        slots_used: board.records().filter(|it| it.holds_slot()).count(),
        slots_maximum: context.config.orchestrator.maximum_in_progress,
        usage_today: context.usage_today(),
        runs,
        omitted_runs,
    }
}

fn run(context: &Context, record: &RunRecord) -> Run {
    let cut = |text: &str| String::from_iter(text.chars().take(LONGEST_TEXT));
    let agent = match record.state() {
        State::Running => context.look_at_agent(record),
        _ => AgentView::default(),
    };
    let needs = needs(record, agent.activity, context)
        .into_iter()
        .chain(failure(record));
    Run {
        task_id: record.task_id.clone(),
        title: cut(record.title.as_deref().unwrap_or_default()),
        url: record.url.clone(),
        state: record.state().to_string(),
        outcome: record.outcome().map(|it| it.to_string()),
        merged: record.is_merged(),
        usage: agent.usage.or(record.usage),
        needs: Vec::from_iter(needs.map(|need| Need {
            kind: need.kind.into(),
            message: cut(&need.message),
            hint: need.hint,
        })),
    }
}
