//! Turns crew's events into changes of a line. Any of them may be sent again.

use crew_bundle::{Result, rejected};
use crew_protocol::{Event, Outcome, UpdateRequest, UpdateResult};
use itertools::Itertools;

use super::last_runs::LastRuns;
use super::line::{CLIENT_IDS, Line, PREVIOUS_STATUS, RUN};
use super::list::{Entry, List};
use super::schedule::{self, Recurrence};
use super::{DONE, IN_PROGRESS, IN_REVIEW, READY, TodoTxt, duplicate, status};

impl TodoTxt {
    pub(super) fn write_back(&self, updates: &[UpdateRequest]) -> Result<Vec<UpdateResult>> {
        self.file
            .edit(|bytes| match self.apply_all(bytes, updates) {
                Ok((results, changed)) => (Ok(results), changed),
                Err(error) => (Err(error), None),
            })?
    }

    /// This runs under the todo file's lock, which also guards the last runs.
    fn apply_all(
        &self,
        bytes: &[u8],
        updates: &[UpdateRequest],
    ) -> Result<(Vec<UpdateResult>, Option<Vec<u8>>)> {
        let mut last_runs = LastRuns::read(&self.file)?;
        let mut changed: Option<Vec<u8>> = None;
        let mut results = Vec::new();
        for UpdateRequest { id, event } in updates {
            let bytes = changed.as_deref().unwrap_or(bytes);
            let (result, new) = self.apply(bytes, id, event, &mut last_runs);
            results.push(result);
            changed = new.or(changed);
        }
        last_runs.save(&self.file)?;
        Ok((results, changed))
    }

    /// The answer to an event, and the file's new contents if it changes them.
    fn apply(
        &self,
        bytes: &[u8],
        id: &str,
        event: &Event,
        last_runs: &mut LastRuns,
    ) -> (UpdateResult, Option<Vec<u8>>) {
        let list = List::parse(bytes);
        // topydo removes an `id:` that no subtask refers to, and may then give it to another line.
        let without_id = (list.entries.iter())
            .filter(|entry| !entry.line.is_done() && entry.line.tag("id").is_none());
        let owned = (list.open(id).chain(without_id))
            .find(|entry| owner(&entry.line) == Some(event.run_id()));
        let entry = owned.or_else(|| list.find(id));
        match (event, entry) {
            (Event::Claimed { .. }, _) if owned.is_some() => (UpdateResult::Ok, None),
            (Event::Claimed { run_id, follow_up }, Some(entry)) => {
                match claim(entry, &list, run_id, *follow_up) {
                    Ok(line) => (UpdateResult::Ok, Some(list.replace(entry, &[line]))),
                    Err(reason) => (rejected(reason), None),
                }
            }
            (Event::Claimed { follow_up, .. }, None) if !follow_up => {
                (rejected(self.absent(id)), None)
            }
            (
                Event::Completed {
                    run_id,
                    outcome,
                    reason,
                    ..
                },
                Some(entry),
            ) => {
                let lines = match reason {
                    Some(_) => owned.map(|entry| vec![release(&entry.line)]),
                    // An editor's stale buffer can wipe out a claim. The outcome still belongs
                    // on the line, or the task would run again.
                    None => (owned.is_some() || is_unclaimed(&entry.line))
                        .then(|| self.complete(entry, &list, *outcome)),
                };
                if lines.is_some() {
                    last_runs.set(id, run_id);
                }
                let changed = lines.map(|lines| list.replace(entry, &lines));
                (UpdateResult::Ok, changed)
            }
            (Event::Landed { run_id, .. }, _) => {
                // The line is still the run's own if an editor saved an old buffer over its outcome.
                let entry = owned.or_else(|| delivered(&list, id, run_id, last_runs));
                let changed = entry.map(|entry| list.replace(entry, &self.land(entry, &list)));
                (UpdateResult::Ok, changed)
            }
            _ => (UpdateResult::Ok, None),
        }
    }

    /// The finished line, and below it the next occurrence of a delivered recurring one.
    fn complete(&self, entry: &Entry, list: &List, outcome: Outcome) -> Vec<Line> {
        let mut line = entry.line.clone();
        line.remove(RUN);
        line.remove(PREVIOUS_STATUS);
        line.set("id", &entry.id);
        if outcome != Outcome::Delivered {
            line.set("status", &outcome.to_string());
            return vec![line];
        }
        line.set("status", IN_REVIEW);
        let mut next = line.clone();
        let recurrence = Recurrence::of(&line).ok().flatten();
        let Some(threshold) = recurrence.and_then(|rule| rule.advance(&mut next, *self.now)) else {
            return vec![line];
        };
        let archived = self.archived();
        let archive = List::parse(&archived);
        let is_taken = |id: &str| list.find(id).or(archive.find(id)).is_some();
        next.set("id", &schedule::next_id(&entry.id, threshold, is_taken));
        next.remove("status");
        CLIENT_IDS.iter().for_each(|tag| next.remove(tag));
        if let Some(name) = self.prompt_name(entry) {
            next.set("prompt", &name);
        }
        // The rule moves on, so neither a follow-up nor a todo.txt client repeats this line again.
        line.remove("rec");
        vec![line, next]
    }

    /// The line marked done, and below it the next occurrence if its delivery has not added that.
    fn land(&self, entry: &Entry, list: &List) -> Vec<Line> {
        let mut lines = self.complete(entry, list, Outcome::Delivered);
        if let Some(line) = lines.first_mut() {
            line.set("status", DONE);
            line.mark_done(self.now.date());
        }
        lines
    }
}

/// The line that this run left for review, unless a person or a newer run has taken it since.
fn delivered<'a>(
    list: &'a List,
    id: &str,
    run_id: &str,
    last_runs: &LastRuns,
) -> Option<&'a Entry> {
    let in_review = list
        .open(id)
        .filter(|entry| status(&entry.line) == IN_REVIEW);
    let is_latest = last_runs.of(id).is_none_or(|last| last == run_id);
    in_review.exactly_one().ok().filter(|_| is_latest)
}

/// The run whose claim stands. A person who changes the status has taken the line back.
fn owner(line: &Line) -> Option<&str> {
    line.tag(RUN).filter(|_| status(line) == IN_PROGRESS)
}

fn is_unclaimed(line: &Line) -> bool {
    !line.is_done()
        && line.tag(RUN).is_none()
        && [READY, IN_PROGRESS].contains(&status(line).as_str())
}

fn claim(
    entry: &Entry,
    list: &List,
    run_id: &str,
    follow_up: bool,
) -> std::result::Result<Line, String> {
    let mut line = entry.line.clone();
    let status = status(&line);
    if line.is_done() {
        return Err(format!(
            "line {} is marked done; remove its x to work on it again",
            entry.number
        ));
    }
    if let Some(duplicate) = duplicate(entry, list) {
        return Err(duplicate);
    }
    if status == IN_PROGRESS || (status != READY && !follow_up) {
        return Err(format!(
            "line {} already says status:{status}; change that to status:{READY} to run it again",
            entry.number
        ));
    }
    if line.tag("id").is_none() {
        line.set("id", &entry.id);
    }
    line.set(RUN, run_id);
    line.remove(PREVIOUS_STATUS);
    if status != READY {
        line.set(PREVIOUS_STATUS, &status);
    }
    line.set("status", IN_PROGRESS);
    Ok(line)
}

/// The line as it was before a claim that no agent worked on, but with its id.
fn release(claimed: &Line) -> Line {
    let mut line = claimed.clone();
    line.set("status", claimed.tag(PREVIOUS_STATUS).unwrap_or(READY));
    line.remove(RUN);
    line.remove(PREVIOUS_STATUS);
    line
}
