//! What status is told of the dispatch state.

use std::collections::BTreeMap;

use crew_control::{Overview, Queued, SilentMachine, SourceView};
use crew_dispatch::FleetView;

use super::{DispatchState, SourceState};
use crate::{Board, Context};

impl DispatchState {
    pub fn overview(&self, context: &Context, board: &Board) -> Overview {
        let view = |configured: &crew_config::Source| {
            let unpolled = SourceState::default();
            let polled = self.sources.get(&configured.name).unwrap_or(&unpolled);
            let waiting = polled
                .listing
                .is_none()
                .then(|| "it has not answered this poll yet".into());
            SourceView {
                name: configured.name.clone(),
                kind: configured.kind.clone(),
                read_only: context.is_read_only(&configured.name),
                sandboxed: configured.sandbox && context.sandboxed,
                listed_at: polled.listed_at,
                error: polled.error.clone().or(waiting),
                warnings: polled.warnings.clone(),
            }
        };
        let is_queued = |it: &&Queued| !board.is_unfinished(&it.task_id);
        Overview {
            sources: context.config.sources.iter().map(view).collect(),
            queue: self.queue.iter().filter(is_queued).cloned().collect(),
            held_profiles: self.held_profiles.clone(),
            held_repos: self.held_repos.clone(),
            spent_budget: self.spent_budget.clone(),
            impediment: (self.unsaved.as_deref().or(self.impediment.as_deref()))
                .or(self.fleet_views().find_map(FleetView::trouble))
                .map(String::from),
            silent_machines: self.silent_machines(),
            ..Overview::default()
        }
    }

    fn fleet_views(&self) -> impl Iterator<Item = &FleetView> {
        self.sources.values().map(|it| &it.fleet)
    }

    fn silent_machines(&self) -> Vec<SilentMachine> {
        let holders = BTreeMap::from_iter(self.fleet_views().flat_map(FleetView::holders));
        let mut machines = BTreeMap::<_, Vec<_>>::new();
        for (task, holder) in holders.into_iter().filter(|(_, it)| it.is_unfinished()) {
            if let Some(since) = holder.silent_since {
                machines
                    .entry((holder.machine.clone(), since))
                    .or_default()
                    .push(task.clone());
            }
        }
        let machine = |((name, since), tasks)| SilentMachine { name, since, tasks };
        machines.into_iter().map(machine).collect()
    }
}
