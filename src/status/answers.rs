//! Git's answers about commits. Those never change, so each answer is cached under the commits that
//! it is about, and git is asked again only when a branch has moved.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crew_context::Context;

/// For questions that are not cached. Status must answer promptly even when every tip has moved.
const PATIENCE: Duration = Duration::from_secs(2);

/// Lists of paths, commits or commands, by their question.
type Answers = BTreeMap<String, Vec<String>>;

pub(crate) struct Cache {
    file: PathBuf,
    saved: Answers,
    used: Answers,
    deadline: Instant,
    learned: bool,
    untried: usize,
}

impl Cache {
    /// Each kind of question has its own file, since not every caller asks both kinds.
    pub fn load(context: &Context, name: &str) -> Self {
        let file = context.paths.cache_directory().join(name);
        Self {
            saved: (crew_durable::read_json(&file).ok().flatten()).unwrap_or_default(),
            file,
            used: Answers::new(),
            deadline: Instant::now() + PATIENCE,
            learned: false,
            untried: 0,
        }
    }

    /// Empty if there was no time to ask, or git failed.
    pub fn answer<E: std::fmt::Display>(
        &mut self,
        key: String,
        ask: impl FnOnce() -> Result<Vec<String>, E>,
    ) -> Vec<String> {
        if let Some(answer) = self.used.get(&key) {
            return answer.clone();
        }
        let answer = match self.saved.remove(&key) {
            Some(answer) => answer,
            None => match (Instant::now() < self.deadline).then(ask) {
                Some(Ok(answer)) => {
                    self.learned = true;
                    answer
                }
                untried => {
                    if let Some(Err(error)) = untried {
                        tracing::debug!(module = "workspace", event = "forecast_failed", "{error}");
                    }
                    self.untried += 1;
                    return Vec::new();
                }
            },
        };
        self.used.insert(key, answer.clone());
        answer
    }

    /// A look at everything also drops the answers about tips that have moved on. Returns how many
    /// questions went unanswered.
    pub fn save(mut self, saw_everything: bool) -> usize {
        if self.learned {
            if !saw_everything {
                self.used.append(&mut self.saved);
            }
            // Without the cache, the next status is only slower.
            let _ = crew_durable::write_json(&self.file, &self.used);
        }
        self.untried
    }
}
