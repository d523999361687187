//! Turns crew's events into comments and moves. Any of them may be cut short and sent again.
//!
//! Crew repeats a failed event before any later one, so what a tracker refuses for good is
//! explained and acknowledged, never failed.

use std::thread;
use std::time::Duration;

use crew_protocol::{Event, Outcome, UpdateResult};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::history::{COMPLETED, Claim, History, LANDED, claim_kind, mark};
use super::note::Note;
use super::refusal::{Refusal, Refused};
use super::{Stage, Ticket, Tracker, absent};
use crate::bundle::{Error, Result, rejected};

/// Time for a rival's earlier comment to become visible before the order is read.
const SETTLE: Duration = Duration::from_millis(250);
/// A claim moves its ticket within seconds. If the ticket is ready this long afterwards, its crew
/// died in between or a person put it back, and another crew may take it.
const ABANDONED_AFTER_SECONDS: i64 = 300;

pub fn apply<T: Tracker>(tracker: &T, id: &str, event: &Event) -> Result<UpdateResult> {
    let started = Timestamp::now();
    let Some(ticket) = tracker.ticket(id)? else {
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
    let writeback = Writeback {
        history: History::read(tracker.comments(&ticket)?),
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

struct Writeback<'a, T: Tracker> {
    tracker: &'a T,
    ticket: Ticket<T::Details>,
    history: History,
    run_id: &'a str,
    started: Timestamp,
}

impl<T: Tracker> Writeback<'_, T> {
    fn claim(mut self, follow_up: bool) -> Result<UpdateResult> {
        if self.history.claim_of(self.run_id).is_none() {
            if let Some(reason) = self.refusal(follow_up)? {
                return Ok(rejected(reason));
            }
            let turn = self
                .history
                .winner()
                .map_or(1, |claim| claim.turn.saturating_add(1));
            let said = self.say_once(&claim_kind(turn, self.ticket.stage), Note::claim(follow_up));
            if let Some(why) = why_refused(said)? {
                return Ok(rejected(why));
            }
            self.await_own_claim()?;
        } else if self.history.has(self.run_id, COMPLETED)
            || (self.holding().is_some() && self.ticket.stage == Stage::InProgress)
        {
            return Ok(UpdateResult::Ok);
        }
        let Some(claim) = self.holding() else {
            let winner = self.history.winner().map_or("", |claim| &claim.run_id);
            return Ok(self.withdraw(format!("another crew claimed it first, as run {winner}")));
        };
        // Read again, since a person may have closed it while the claim settled.
        let id = &self.ticket.task.id;
        let Some(ticket) = self.tracker.ticket(id)? else {
            return Ok(rejected(absent::<T>(id)));
        };
        if ticket.stage != claim.origin {
            return Ok(self.withdraw(format!("it has just been moved to {}", ticket.state)));
        }
        match why_refused(self.move_to(&ticket, Stage::InProgress))? {
            // Left ready, it would be taken for abandoned and run a second time.
            Some(why) if ticket.stage == Stage::Ready => {
                Refusal::keep(id, Refused::Start, &why);
                return Ok(self.withdraw(why));
            }
            Some(why) => eprintln!("{id} stays {}: {why}", ticket.state),
            None => {}
        }
        Refusal::forget(id);
        if seconds_between(self.started, Timestamp::now()) > ABANDONED_AFTER_SECONDS / 2 {
            return Err(Error::new(
                "the claim took so long that another crew may have taken over; crew will try again",
            ));
        }
        Ok(UpdateResult::Ok)
    }

    /// Why this run should not even enter the race.
    fn refusal(&self, follow_up: bool) -> Result<Option<String>> {
        let Ticket { stage, state, .. } = &self.ticket;
        let is_started = matches!(stage, Stage::InProgress | Stage::InReview);
        if *stage != Stage::Ready && !(follow_up && is_started) {
            let cure = if is_started {
                T::REQUEUE
            } else {
                "make it ready first"
            };
            return Ok(Some(format!(
                "it is {state} in {}; to run it, {cure}",
                T::NAME
            )));
        }
        let id = &self.ticket.task.id;
        if let Some(why) = Refusal::of_start(id).filter(|_| !is_started) {
            return Ok(Some(why));
        }
        if let Some(holder) = self.history.holder()
            && !Refusal::has_ended(id, &holder.run_id)
            && (is_started
                || seconds_between(holder.created, self.started) < ABANDONED_AFTER_SECONDS)
        {
            return Ok(Some(format!(
                "another crew holds it, as run {}",
                holder.run_id
            )));
        }
        // A claim that left the ticket ready would be taken for an abandoned one.
        let is_stuck = *stage == Stage::Ready
            && self
                .tracker
                .route(&self.ticket, Stage::InProgress)?
                .is_none();
        Ok(is_stuck.then(|| no_way_to_start::<T>(state)))
    }

    fn await_own_claim(&mut self) -> Result<()> {
        for attempt in 1..=5 {
            thread::sleep(SETTLE * attempt);
            self.history = History::read(self.tracker.comments(&self.ticket)?);
            if self.history.claim_of(self.run_id).is_some() {
                return Ok(());
            }
        }
        Err(Error::new(format!(
            "{} took the claim's comment but does not show it; crew will try again",
            T::NAME
        )))
    }

    fn withdraw(&self, reason: String) -> UpdateResult {
        // A losing comment is only clutter, so failing to delete it changes nothing.
        if let Some(claim) = self.history.claim_of(self.run_id)
            && let Err(error) = self.tracker.delete_comment(&self.ticket, &claim.comment_id)
        {
            eprintln!(
                "a withdrawn claim's comment stays on {}: {error}",
                self.ticket.task.id
            );
        }
        rejected(reason)
    }

    /// The comment comes last, because it is the record that the move has been made.
    fn complete(&self, outcome: Outcome, is_unworked: bool, mut note: Note) -> Result<()> {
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

    fn holding(&self) -> Option<&Claim> {
        self.history
            .holder()
            .filter(|claim| claim.run_id == self.run_id)
    }

    fn move_to(&self, ticket: &Ticket<T::Details>, stage: Stage) -> Result<()> {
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

    fn say_once(&self, kind: &str, note: Note) -> Result<()> {
        if self.history.has(self.run_id, kind) {
            return Ok(());
        }
        self.tracker
            .add_comment(&self.ticket, &note.marked(mark(self.run_id, kind)))
    }
}

fn no_way_to_start<T: Tracker>(state: &str) -> String {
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
fn why_refused(written: Result<()>) -> Result<Option<String>> {
    match written {
        Err(error) if error.is_permanent => Ok(Some(error.to_string())),
        written => written.map(|()| None),
    }
}

fn seconds_between(earlier: Timestamp, later: Timestamp) -> i64 {
    later.as_second() - earlier.as_second()
}
