//! When the notifier is asked to look at a run.

use std::sync::Arc;
use std::time::Duration;

use crew_run::{RunRecord, State};
use crew_session::Activity;

use crate::Context;
use crate::handle::blocking;
use crate::notifications::Notifier;
use crate::tree::Tree;

/// An agent's CLI says that it waits by writing a file, and tells nobody.
const LOOK_EVERY: Duration = Duration::from_secs(5);

fn notify(tree: &Tree, context: &Context, record: &RunRecord, activity: &Activity) {
    let notifier = Notifier {
        config: &context.config,
        paths: &context.paths,
        environment: &context.environment,
    };
    notifier.notify(record, activity, &tree.cancellation);
}

/// After any saved change. It is no actor's work, so a failing notifier disturbs nothing.
pub(crate) fn record_changed(tree: &Arc<Tree>, record: Arc<RunRecord>) {
    let (context, notifying) = (tree.context(), tree.clone());
    let message = record
        .completion
        .as_ref()
        .and_then(|it| it.message.as_deref());
    // The person who typed `cleanup` knows.
    let is_news = record.state != State::Provisioning
        && message != Some(crate::job_cleanup::STOPPED_BY_CLEANUP);
    if context.config.notifications.enabled && is_news {
        tree.work
            .spawn_blocking(move || notify(&notifying, &context, &record, &Activity::Unknown));
    }
}

/// Sleeps unless an agent that gives signals is running.
pub(crate) async fn follow_agents(tree: Arc<Tree>) {
    let mut changes = tree.changes.subscribe();
    loop {
        let context = tree.context();
        let signals = |run: &RunRecord| {
            context
                .profile_of(run)
                .is_ok_and(|it| it.preset_name().is_some())
        };
        let mut running = tree.records();
        running.retain(|run| run.state == State::Running && run.session.is_some() && signals(run));
        if running.is_empty() || !context.config.notifications.enabled {
            let _ = changes.changed().await;
            continue;
        }
        let notifying = tree.clone();
        blocking(move || {
            for run in running {
                if let Some(observation) = context.observe_agent(&run) {
                    notify(&notifying, &context, &run, &observation.activity);
                }
            }
        })
        .await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
