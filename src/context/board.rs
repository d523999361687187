//! The latest saved record of every run. Each run actor publishes its own, so no
//! reader ever waits on a run, and a restarted dispatcher still counts slots right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crew_dispatch::Runs;
use crew_run::{RunRecord, Slug, Store, TaskId, Unreadable, Writeback};

#[derive(Clone, Default)]
pub struct Board {
    pub runs: Runs,
    /// Tasks whose record is gone but whose source has yet to hear something.
    pub leftovers: BTreeMap<Slug, TaskId>,
    pub unreadable: BTreeMap<Slug, Unreadable>,
    holders: BTreeMap<Slug, TaskId>,
}

/// What the disk holds for one slug.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub record: Option<Arc<RunRecord>>,
    pub leftover: Option<(TaskId, crew_run::Undelivered)>,
}

impl Saved {
    pub fn load(store: &Store, slug: &Slug) -> Result<Self, Unreadable> {
        Ok(Self {
            record: store.load(slug)?.map(Arc::new),
            leftover: store.load_leftover(slug)?,
        })
    }

    /// The oldest that the source has yet to acknowledge.
    pub fn next_writeback(&self) -> Option<(&TaskId, &Writeback)> {
        let (task, writebacks) = match (&self.leftover, &self.record) {
            (Some((task, writebacks)), _) => (task, writebacks),
            (None, Some(record)) => (&record.task_id, &record.pending_writebacks),
            (None, None) => return None,
        };
        let next = writebacks.all().first()?;
        let is_held = (self.record.as_ref()).is_some_and(|it| it.holds_back(&next.event));
        (!is_held).then_some((task, next))
    }
}

impl Board {
    pub fn load(store: &Store) -> Result<Self, crew_durable::Error> {
        let mut board = Self::default();
        let mut slugs = BTreeSet::from_iter(store.slugs()?);
        slugs.extend(store.slugs_with_leftovers()?);
        for slug in slugs {
            board.post(&slug, Saved::load(store, &slug).as_ref());
        }
        Ok(board)
    }

    pub fn post(&mut self, slug: &Slug, saved: Result<&Saved, &Unreadable>) {
        if let Some(task) = self.holders.remove(slug) {
            self.runs.remove(&task);
        }
        self.leftovers.remove(slug);
        self.unreadable.remove(slug);
        match saved {
            Ok(saved) => {
                if let Some(record) = &saved.record {
                    self.holders.insert(slug.clone(), record.task_id.clone());
                    self.runs.insert(record.task_id.clone(), record.clone());
                }
                if let Some((task, _)) = &saved.leftover {
                    self.leftovers.insert(slug.clone(), task.clone());
                }
            }
            Err(unreadable) => {
                self.unreadable.insert(slug.clone(), unreadable.clone());
            }
        }
    }

    pub fn run(&self, slug: &Slug) -> Option<&Arc<RunRecord>> {
        self.runs.get(self.holders.get(slug)?)
    }

    pub fn records(&self) -> impl Iterator<Item = &RunRecord> {
        self.runs.values().map(Arc::as_ref)
    }

    pub fn holder(&self, slug: &Slug) -> Option<&TaskId> {
        self.holders.get(slug).or(self.leftovers.get(slug))
    }

    /// Every slug about which something is saved.
    pub fn slugs(&self) -> impl Iterator<Item = &Slug> {
        let slugs = self.holders.keys().chain(self.leftovers.keys());
        slugs.chain(self.unreadable.keys())
    }

    pub fn has(&self, slug: &Slug) -> bool {
        self.holder(slug).is_some() || self.unreadable.contains_key(slug)
    }

    pub fn is_unfinished(&self, task: &TaskId) -> bool {
        self.runs.get(task).is_some_and(|run| !run.is_complete())
    }

    pub fn has_undelivered(&self, task: &TaskId) -> bool {
        match self.runs.get(task) {
            Some(run) => !run.pending_writebacks.is_empty(),
            None => self.leftovers.values().any(|leftover| leftover == task),
        }
    }

    /// The local ids that crew holds a workspace for.
    pub fn lingering(&self, source: &str) -> Vec<String> {
        let held = self.runs.keys().filter(|task| task.source() == source);
        held.map(|task| task.local_id().to_owned()).collect()
    }
}
