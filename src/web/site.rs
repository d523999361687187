//! What the page keeps between requests. It asks nothing of git or of a source while nobody looks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crew_control::Answer;
use crew_status::fleet::FleetReport;
use crew_status::{Depth, Inspector, Report, TreeView};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::actions::{Pressed, Verb};
use crate::patch::Patch;

/// Without a watcher, each view of the queue lists the sources, so it is kept for a poll's time.
const SHORTEST_LISTING_PERIOD: Duration = Duration::from_secs(5);
/// Each look at the fleet opens a connection to its database.
const FLEET_KEPT_FOR: Duration = Duration::from_secs(5);
const PATCHES_KEPT: usize = 6;
const RESULTS_KEPT: usize = 20;

pub struct Site {
    inspector: Mutex<Arc<Inspector>>,
    listing: Mutex<Option<(Instant, TreeView)>>,
    fleet: Mutex<Option<(Instant, Result<FleetReport, String>)>>,
    /// A diff's later parts are sent when they are scrolled to, and must be of the same patch.
    patches: Mutex<VecDeque<Arc<Patch>>>,
    /// Newest first.
    attempts: Mutex<VecDeque<Attempt>>,
}

/// An action that a person has asked for on any open page.
#[derive(Clone)]
pub struct Attempt {
    pub id: u64,
    pub verb: Verb,
    pub task: String,
    pub receipt: String,
    /// When it began, or once there is an answer, when it ended.
    pub at: Timestamp,
    pub answer: Option<Answer>,
}

impl Site {
    pub fn new(inspector: Inspector) -> Self {
        Self {
            inspector: Mutex::new(Arc::new(inspector)),
            listing: Mutex::default(),
            fleet: Mutex::default(),
            patches: Mutex::default(),
            attempts: Mutex::default(),
        }
    }

    pub fn inspector(&self) -> Arc<Inspector> {
        let mut current = self.inspector.lock();
        let context = &current.context;
        if context.is_outdated()
            && let Ok(new) =
                Inspector::load(&context.config.file, &context.environment, context.shipped)
        {
            *current = Arc::new(new);
            self.listing.lock().take();
        }
        current.clone()
    }

    pub fn tree(&self) -> TreeView {
        let inspector = self.inspector();
        if let Some(watcher) = inspector.watcher() {
            return watcher;
        }
        let period = inspector
            .context
            .poll_interval()
            .max(SHORTEST_LISTING_PERIOD);
        let kept = self.listing.lock().clone();
        if let Some((_, tree)) = kept.filter(|(at, _)| at.elapsed() < period) {
            return tree;
        }
        let tree = inspector.tree(false);
        *self.listing.lock() = Some((Instant::now(), tree.clone()));
        tree
    }

    pub fn report(&self) -> Result<Report, crew_status::Error> {
        let mut report = self.inspector().local(Depth::Commits)?;
        self.tree().add_to(&mut report);
        Ok(report)
    }

    pub fn fleet(&self) -> Result<FleetReport, String> {
        let mut kept = self.fleet.lock();
        kept.take_if(|(at, _)| at.elapsed() > FLEET_KEPT_FOR);
        let look = || {
            let report = self.inspector().fleet().map_err(|error| error.to_string());
            (Instant::now(), report)
        };
        kept.get_or_insert_with(look).1.clone()
    }

    pub fn keep_patch(&self, patch: Patch) -> Arc<Patch> {
        let (patch, mut patches) = (Arc::new(patch), self.patches.lock());
        patches.retain(|it| it.digest != patch.digest);
        patches.push_front(patch.clone());
        patches.truncate(PATCHES_KEPT);
        patch
    }

    pub fn kept_patch(&self, digest: &str) -> Option<Arc<Patch>> {
        self.patches
            .lock()
            .iter()
            .find(|it| it.digest == digest)
            .cloned()
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.attempts.lock().iter().cloned().collect()
    }

    /// Waits for the tree's answer, however long that takes.
    pub fn carry_out(&self, pressed: Pressed) -> Result<Answer, String> {
        let (verb, task, receipt) = (pressed.verb, pressed.task.clone(), pressed.receipt.clone());
        let request = pressed.into_request()?;
        let id = self.begin(verb, task, receipt)?;
        let answer = self
            .inspector()
            .client()
            .ask(request)
            .unwrap_or_else(Answer::failure);
        self.listing.lock().take();
        if let Some(attempt) = self.attempts.lock().iter_mut().find(|it| it.id == id) {
            (attempt.at, attempt.answer) = (Timestamp::now(), Some(answer.clone()));
        }
        Ok(answer)
    }

    /// A second press, as on a slow connection, must not send a message twice.
    fn begin(&self, verb: Verb, task: String, receipt: String) -> Result<u64, String> {
        let mut attempts = self.attempts.lock();
        let is_same = |it: &Attempt| it.verb == verb && it.task == task;
        if (attempts.iter()).any(|it| is_same(it) && it.answer.is_none()) {
            return Err("That is already under way.".into());
        }
        let id = attempts.front().map_or(1, |it| it.id + 1);
        // Why an earlier try failed no longer matters.
        attempts.retain(|it| !is_same(it) || it.answer.as_ref().is_some_and(Answer::is_success));
        let (at, answer) = (Timestamp::now(), None);
        attempts.push_front(Attempt {
            id,
            verb,
            task,
            receipt,
            at,
            answer,
        });
        attempts.retain(|it| it.answer.is_none() || it.id + RESULTS_KEPT as u64 > id);
        Ok(id)
    }
}
