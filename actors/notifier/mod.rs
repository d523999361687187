//! The actor that tells the person, once for each cause, what a run needs.

mod command;

use std::collections::BTreeMap;
use std::sync::Arc;

use crew_context::{Context, Need, completion, needs};
use crew_run::{RunId, RunRecord, Slug};
use crew_session::Activity;
use serde::{Deserialize, Serialize};

use crate::published::Published;
use crate::supervision::{Actor, Myself, blocking};

const CAUSES_KEPT: usize = 256;

pub(crate) enum Message {
    RecordChanged(Arc<RunRecord>),
    /// From the observer, which has seen the agent stop or go on.
    AgentChanged(Arc<RunRecord>, Activity),
}

pub(crate) struct Notifier {
    myself: Myself<Message>,
    published: Published,
}

impl Actor for Notifier {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        crew_durable::fault_point("actor.notifier");
        let context = self.published.context();
        let (record, activity) = match message {
            Message::RecordChanged(record) => (record, Activity::Unknown),
            Message::AgentChanged(record, activity) => (record, activity),
        };
        self.notify(&context, record, activity).await;
    }
}

impl Notifier {
    pub fn new(myself: Myself<Message>, published: Published) -> Self {
        Self { myself, published }
    }

    /// A failure is only logged.
    async fn notify(&mut self, context: &Arc<Context>, record: Arc<RunRecord>, activity: Activity) {
        if !context.config.notifications.enabled {
            return;
        }
        let (looking, run) = (context.clone(), record.clone());
        let news = blocking(move || {
            let mut causes = needs(&run, activity, &looking);
            causes.retain(|need| need.is_news(&run, &looking));
            causes.extend(completion(&run));
            remember(&looking, &run, causes)
        });
        let news = match news.await {
            Ok(news) => news,
            Err(cause) => return log_failure(&record, &cause),
        };
        let (context, cancellation) = (context.clone(), self.myself.life.cancellation.clone());
        self.myself.spawn(blocking(move || {
            for need in news {
                if let Err(cause) = command::send(&context, &record, &need, &cancellation) {
                    log_failure(&record, &cause);
                }
            }
        }));
    }
}

fn log_failure(record: &RunRecord, cause: &dyn std::fmt::Display) {
    tracing::warn!(
        module = "run",
        event = "notification_failed",
        taskId = %record.task_id,
        "no notification was shown: {cause}"
    );
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Told {
    run_id: RunId,
    causes: Vec<String>,
}

/// Returns the causes that are new. They are saved before they are sent, so that a notifier that
/// always fails is not run again at every change.
fn remember(
    context: &Context,
    record: &RunRecord,
    mut causes: Vec<Need>,
) -> Result<Vec<Need>, crew_durable::Error> {
    if causes.is_empty() {
        return Ok(causes);
    }
    let file = context.paths.state_directory.join("notifications.json");
    // A damaged memory costs one repeat of each standing cause.
    let saved = crew_durable::read_json(&file).ok().flatten();
    let mut memory: BTreeMap<Slug, Told> = saved.unwrap_or_default();
    let told = memory
        .remove(&record.slug)
        .filter(|told| told.run_id == record.run_id);
    let mut told = told.unwrap_or_default();
    let key = |need: &Need| format!("{} {}", need.kind, need.occasion);
    let standing: Vec<String> = causes.iter().map(key).collect();
    causes.retain(|need| !told.causes.contains(&key(need)));
    if !causes.is_empty() {
        told.run_id = record.run_id.clone();
        told.causes.retain(|cause| !standing.contains(cause));
        told.causes.splice(..0, standing);
        told.causes.truncate(CAUSES_KEPT);
        memory.retain(|slug, _| context.store.has_record(slug));
        memory.insert(record.slug.clone(), told);
        crew_durable::write_json(&file, &memory)?;
    }
    Ok(causes)
}
