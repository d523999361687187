//! Every write to a run's files, each ordered so that a crash between two steps loses nothing.

use std::sync::Arc;

use crew_context::Saved;
use crew_durable::fault_point;
use crew_protocol::Event;
use crew_run::{Change, Effect, RunRecord, Slug, Store, Undelivered, Unreadable};
use jiff::Timestamp;

use crate::results::{Failure, Fallible};

pub(crate) enum Edit {
    Read,
    /// With the id of the request that asked for it, if it must not happen twice.
    Apply(Box<Change>, Option<String>),
    /// Takes the place of the current record, if there is one.
    Create(Box<RunRecord>),
    /// The run came to nothing: its predecessor's record comes back, or none. With the writeback
    /// that releases its claim.
    Abandon(Option<Event>),
    /// The record goes; its undelivered writebacks stay.
    Forget,
    Delivered {
        id: String,
        error: Option<String>,
    },
}

pub(crate) struct Edited {
    pub before: Saved,
    pub after: Saved,
    pub result: Fallible<Vec<Effect>>,
}

pub(crate) fn edit(store: &Store, slug: &Slug, edit: Edit) -> Result<Edited, Unreadable> {
    let before = Saved::load(store, slug)?;
    let mut writer = Writer {
        store,
        slug,
        saved: before.clone(),
    };
    let result = writer.edit(edit);
    Ok(Edited {
        before,
        after: writer.saved,
        result,
    })
}

struct Writer<'a> {
    store: &'a Store,
    slug: &'a Slug,
    saved: Saved,
}

impl Writer<'_> {
    fn edit(&mut self, edit: Edit) -> Fallible<Vec<Effect>> {
        // Both exist only after a crash between the two steps of `save` or `forget`.
        if self.saved.leftover.is_some() && self.saved.record.is_some() {
            self.save(self.record()?)?;
        }
        match edit {
            Edit::Read => {}
            Edit::Apply(change, request) => return self.apply(*change, request),
            Edit::Create(mut record) => {
                let current = self.saved.record.as_ref();
                record.pending_writebacks = current
                    .map(|it| it.pending_writebacks.clone())
                    .unwrap_or_default();
                self.save(*record)?;
                fault_point("run.created");
            }
            Edit::Abandon(release) => {
                let mut record = self.record()?;
                if let Some(release) = release {
                    record
                        .pending_writebacks
                        .push(release, record.config_file.clone());
                }
                match record.previous().cloned() {
                    Some(previous) => self.save(RunRecord {
                        pending_writebacks: record.pending_writebacks,
                        ..previous
                    })?,
                    None => self.forget(record)?,
                }
            }
            Edit::Forget => self.forget(self.record()?)?,
            Edit::Delivered { id, error } => return self.delivered(id, error),
        }
        Ok(Vec::new())
    }

    fn record(&self) -> Fallible<RunRecord> {
        self.saved
            .record
            .as_deref()
            .cloned()
            .ok_or(Failure::NoRecord)
    }

    fn apply(&mut self, change: Change, request: Option<String>) -> Fallible<Vec<Effect>> {
        let mut record = self.record()?;
        if request
            .as_ref()
            .is_some_and(|request| record.has_answered(request))
        {
            return Ok(Vec::new());
        }
        let step = cfg!(debug_assertions).then(|| step_name(&change));
        let effects = record.apply(change, Timestamp::now())?;
        if Some(&record) != self.saved.record.as_deref() {
            if let Some(request) = request {
                record.remember_request(&request);
            }
            self.save(record)?;
            fault_point(&step.unwrap_or_default());
        }
        Ok(effects)
    }

    fn save(&mut self, mut record: RunRecord) -> Fallible<()> {
        if let Some((_, earlier)) = &self.saved.leftover {
            let later = std::mem::replace(&mut record.pending_writebacks, earlier.clone());
            record.pending_writebacks.absorb(later);
        }
        self.store.save(&record)?;
        self.saved.record = Some(Arc::new(record));
        if let Some((task, _)) = self.saved.leftover.take() {
            self.store
                .save_leftover(self.slug, &task, &Undelivered::default())?;
        }
        Ok(())
    }

    fn forget(&mut self, record: RunRecord) -> Fallible<()> {
        self.save_leftover(record.task_id, record.pending_writebacks)?;
        fault_point("run.writebacks_moved");
        self.store.delete(self.slug)?;
        self.saved.record = None;
        fault_point("run.forgotten");
        Ok(())
    }

    fn save_leftover(&mut self, task: crew_run::TaskId, writebacks: Undelivered) -> Fallible<()> {
        self.store.save_leftover(self.slug, &task, &writebacks)?;
        self.saved.leftover = (!writebacks.is_empty()).then_some((task, writebacks));
        Ok(())
    }

    fn delivered(&mut self, id: String, error: Option<String>) -> Fallible<Vec<Effect>> {
        let Some((task, mut writebacks)) = self.saved.leftover.clone() else {
            let change = match error {
                Some(error) => Change::WritebackFailed { id, error },
                None => Change::WritebackAcknowledged(id),
            };
            return self.apply(change, None);
        };
        let changed = match error {
            Some(error) => writebacks.fail(&id, &error),
            None => writebacks.acknowledge(&id).is_some(),
        };
        if changed {
            self.save_leftover(task, writebacks)?;
        }
        Ok(Vec::new())
    }
}

/// `run.ClaimAccepted` and so on: every kind of change is a fault point.
fn step_name(change: &Change) -> String {
    let description = match change {
        Change::Messages(change) => format!("Messages{change:?}"),
        Change::Forge(change) => format!("Forge{change:?}"),
        _ => format!("{change:?}"),
    };
    let name = description.split(|it: char| !it.is_alphabetic()).next();
    format!("run.{}", name.unwrap_or_default())
}
