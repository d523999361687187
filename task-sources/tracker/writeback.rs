//! Turns crew's events into comments and moves. Any of them may be cut short and sent again.
//!
//! Crew repeats a failed event before any later one, so what a tracker refuses for good is
//! explained and acknowledged, never failed.

use crew_bundle::{Error, Result, rejected};
use crew_protocol::{Event, Outcome, UpdateResult};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::history::{COMPLETED, Claim, History, LANDED, mark};
use super::note::Note;
use super::refusal::{Refusal, Refused};
use super::trust::Trust;
use super::{Stage, Ticket, Tracker, absent, ownership};

pub fn apply<T: Tracker>(tracker: &T, id: &str, event: &Event) -> Result<UpdateResult> {
    let started = Timestamp::now();
    let Some(mut ticket) = tracker.ticket(id)? else {
        return Ok(match event {
            Event::Claimed {
                follow_up: false, ..
            } => rejected(absent::<T>(id)),
            // A ticket that the token may no longer see looks deleted, so the person is told.
            Event::Completed {
                run_id,
                outcome,
                reason: None,
                ..
            } => {
                warn_of_unshown_outcome(id, run_id, *outcome, &absent::<T>(id));
                UpdateResult::Ok
            }
            _ => UpdateResult::Ok,
        });
    };
    // A moved ticket has a new key, but what is remembered of it is under the old one.
    ticket.task.id = id.to_owned();
    // Only an accepted run sends these, and an earlier version may have made its claim.
    if let Event::Progress { .. } | Event::Completed { reason: None, .. } = event {
        ownership::remember(id, event.run_id());
    }
    let trust = Trust::new(tracker);
    let mut writeback = Writeback {
        history: trust.read_history(&ticket)?,
        trust,
        tracker,
        ticket,
        run_id: event.run_id(),
        started,
    };
    match event {
        Event::Claimed { follow_up, .. } => return writeback.claim(*follow_up),
        Event::Progress { note, .. } => {
            let hash = format!("{:x}", Sha256::digest(note));
            let said =
                writeback.say_once(&format!("progress:{}", &hash[..8]), Note::progress(note));
            if let Some(why) = why_refused(said)? {
                eprintln!("{id} does not show a progress note: {why}");
            }
        }
        Event::Completed {
            outcome, reason, ..
        } => {
            let note = Note::completion(event, T::REQUEUE);
            writeback.complete(*outcome, reason.is_some(), note)?;
        }
        Event::Landed { commits, .. } => writeback.land(Note::landing(commits))?,
    }
    Ok(UpdateResult::Ok)
}

pub struct Writeback<'a, T: Tracker> {
    pub tracker: &'a T,
    pub trust: Trust<'a, T>,
    pub ticket: Ticket<T::Details>,
    pub history: History,
    pub run_id: &'a str,
    pub started: Timestamp,
}

impl<T: Tracker> Writeback<'_, T> {
    /// The comment comes last, because it is the record that the move has been made.
    fn complete(&mut self, outcome: Outcome, is_unworked: bool, mut note: Note) -> Result<()> {
        // A run that died in a race may have lost it, and must not put back its rival's ticket.
        if is_unworked && self.history.has_withdrawn(self.run_id) {
            return self.put_back_if_deserted(self.history.turn_of(self.run_id));
        }
        if is_unworked && self.is_contested() && !self.history.has(self.run_id, COMPLETED) {
            return self
                .give_way(self.ticket.stage == Stage::InProgress)
                .map(drop);
        }
        let holding = self.holding();
        let destination = match holding {
            // This run's claim never landed or lost, so the ticket is somebody else's.
            None if is_unworked => return Ok(()),
            Some(claim) if is_unworked => Some(claim.origin),
            // With no winner at all, a person has deleted the claim's comment.
            _ if holding.is_some() || self.history.winner().is_none() => {
                (outcome == Outcome::Delivered).then_some(Stage::InReview)
            }
            _ => None,
        };
        let Ticket { task, state, .. } = &self.ticket;
        // Anywhere but in progress is where a person put it, closed above all.
        if let Some(destination) = destination
            && self.ticket.stage == Stage::InProgress
            && !self.history.has(self.run_id, COMPLETED)
            && let Some(why) = why_refused(self.move_to(&self.ticket, destination))?
        {
            eprintln!("{} stays {state}: {why}", task.id);
            note = note.say(&format!("This stays {state} until you move it. {why}"));
        }
        if let Some(why) = why_refused(self.say_once(COMPLETED, note))? {
            warn_of_unshown_outcome(&task.id, self.run_id, outcome, &why);
        }
        Ok(())
    }

    /// The comment records that the landing is dealt with, so a ticket reopened after it stays open.
    fn land(&self, mut note: Note) -> Result<()> {
        if self.history.has(self.run_id, LANDED) {
            return Ok(());
        }
        let Ticket {
            task, stage, state, ..
        } = &self.ticket;
        let is_latest = (self.history.winner()).is_none_or(|claim| claim.run_id == self.run_id);
        let mut unclosed = None;
        match stage {
            Stage::Closed => {}
            // A delivered ticket is still in progress if its workflow has no review.
            Stage::InProgress | Stage::InReview if is_latest => {
                unclosed = why_refused(self.close())?
            }
            _ => {
                note = note.say("This stays open, because it was put back or claimed again since.")
            }
        }
        if let Some(why) = &unclosed {
            eprintln!("{} stays {state}: {why}", task.id);
            note = note.say(&format!("This stays {state} until you close it. {why}"));
        }
        match (why_refused(self.say_once(LANDED, note))?, unclosed) {
            (Some(_), Some(why)) => {
                let warning = format!(
                    "{} has landed, but stays {state} until you close it: {why}",
                    task.id
                );
                Refusal::keep(
                    &task.id,
                    Refused::Completion(self.run_id.to_owned()),
                    &warning,
                );
            }
            (Some(why), None) => eprintln!("{} does not show its landed commits: {why}", task.id),
            (None, _) => {}
        }
        Ok(())
    }

    fn close(&self) -> Result<()> {
        match self.tracker.route(&self.ticket, Stage::Closed)? {
            Some(route) => self.tracker.follow(&self.ticket, route),
            None => Err(Error::permanent(format!(
                "{} offers no way from {} to a state that means done; {}",
                T::NAME,
                self.ticket.state,
                T::DONE_CURE
            ))),
        }
    }

    pub fn was_accepted(&self) -> bool {
        (ownership::runs(&self.ticket.task.id).iter()).any(|run_id| run_id == self.run_id)
    }

    /// An accepted run also holds the ticket against an earlier claim of its turn that showed late.
    pub fn holding(&self) -> Option<&Claim> {
        let (holder, own) = (self.history.holder()?, self.history.claim_of(self.run_id)?);
        (holder.run_id == own.run_id || (holder.turn == own.turn && self.was_accepted()))
            .then_some(own)
    }

    pub fn move_to(&self, ticket: &Ticket<T::Details>, stage: Stage) -> Result<()> {
        if ticket.stage == stage {
            return Ok(());
        }
        match self.tracker.route(ticket, stage)? {
            Some(route) => self.tracker.follow(ticket, route),
            None if ticket.stage == Stage::Ready => {
                Err(Error::permanent(no_way_to_start::<T>(&ticket.state)))
            }
            None => {
                let (id, state) = (&ticket.task.id, &ticket.state);
                eprintln!("{id} stays in {state}: its workflow has no way to {stage:?}");
                Ok(())
            }
        }
    }

    pub fn say_once(&self, kind: &str, note: Note) -> Result<()> {
        if self.history.has(self.run_id, kind) {
            return Ok(());
        }
        self.tracker
            .add_comment(&self.ticket, &note.marked(mark(self.run_id, kind)))
    }
}

pub fn no_way_to_start<T: Tracker>(state: &str) -> String {
    format!(
        "{} offers no way from {state} to an in-progress state; check the workflow and this account's permission to move issues",
        T::NAME
    )
}

fn warn_of_unshown_outcome(id: &str, run_id: &str, outcome: Outcome, why: &str) {
    let warning = format!("{id} does not show that its run ended as {outcome}: {why}");
    Refusal::keep(id, Refused::Completion(run_id.to_owned()), &warning);
}

/// The reason, if the tracker refused the write for good. Any other failure stays one.
pub fn why_refused(written: Result<()>) -> Result<Option<String>> {
    match written {
        Err(error) if error.is_permanent => Ok(Some(error.to_string())),
        written => written.map(|()| None),
    }
}
