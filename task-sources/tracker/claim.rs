//! The race for a ticket.
//!
//! A comment can show long after it got its place in the order, so being first in one reading
//! proves little. What can be relied on is that a finished write shows to every later read. So a
//! crew reads the ticket after its comment, and the comments after its move: of two rivals, either
//! one sees the other's move or the other sees its comment.

use std::thread;
use std::time::Duration;

use crew_bundle::{Error, Result, rejected};
use crew_protocol::UpdateResult;
use jiff::Timestamp;

use super::history::{COMPLETED, History, MOVED_AND_WITHDRAWN, WITHDRAWN, claim_kind};
use super::note::Note;
use super::refusal::{Refusal, Refused};
use super::writeback::{Writeback, no_way_to_start, why_refused};
use super::{Stage, Tracker, absent, authorship, opt_in, ownership};

/// Time for a rival's write to show. Each further wait is longer by this much.
const SETTLE: Duration = Duration::from_millis(250);
/// A claim moves its ticket within seconds. If the ticket is ready this long afterwards, its crew
/// died in between or a person put it back, and another crew may take it.
const ABANDONED_AFTER_SECONDS: i64 = 300;

impl<T: Tracker> Writeback<'_, T> {
    pub fn claim(mut self, follow_up: bool) -> Result<UpdateResult> {
        let run_id = self.run_id;
        if self.history.has_withdrawn(run_id) {
            self.put_back_if_deserted(self.history.turn_of(run_id))?;
            return Ok(rejected("it gave way to another crew's claim"));
        }
        let is_repeated = self.history.claim_of(run_id).is_some();
        if !is_repeated {
            if let Some(reason) = self.refusal(follow_up)? {
                return Ok(rejected(reason));
            }
            let kind = claim_kind(self.history.next_turn(), self.ticket.stage);
            let said = self.say_once(&kind, Note::claim(follow_up, &ownership::machine()));
            if let Some(why) = why_refused(said)? {
                return Ok(rejected(why));
            }
            thread::sleep(SETTLE);
            if !self.await_history(|history| history.claim_of(run_id).is_some())? {
                return Err(Error::new(format!(
                    "{} took the claim's comment but does not show it; crew will try again",
                    T::NAME
                )));
            }
        } else if self.history.has(run_id, COMPLETED)
            || (self.holding().is_some()
                && self.ticket.stage == Stage::InProgress
                && !self.is_contested())
        {
            return Ok(self.accept());
        }
        self.finish_claim(follow_up, is_repeated)
    }

    fn finish_claim(&mut self, follow_up: bool, is_repeated: bool) -> Result<UpdateResult> {
        let (run_id, id) = (self.run_id, self.ticket.task.id.clone());
        let Some((origin, turn)) = self.holding().map(|claim| (claim.origin, claim.turn)) else {
            // A call that was cut short may have moved the ticket before it saw the winner.
            return self.give_way(is_repeated && self.ticket.stage == Stage::InProgress);
        };
        // Read again, since a person or a rival may have changed it while the claim settled.
        let Some(ticket) = self.tracker.ticket(&id)? else {
            return Ok(rejected(absent::<T>(&id)));
        };
        self.ticket = ticket;
        self.ticket.task.id.clone_from(&id);
        if self.ticket.stage != origin {
            self.read_history()?;
            // A rival that moved it and then gave way has left it to this run.
            if self.ticket.stage == Stage::InProgress
                && self.history.was_moved_and_left(turn)
                && self.holding().is_some()
                && !self.is_contested()
            {
                return Ok(self.accept());
            }
            return self.withdraw(
                false,
                format!("it has just been moved to {}", self.ticket.state),
            );
        }
        if !follow_up && let Some(reason) = opt_in::refusal(self.tracker, &self.ticket)? {
            return self.withdraw(false, reason);
        }
        let has_won = |history: &History| history.winner().is_some_and(|it| it.run_id == run_id);
        if origin == Stage::InProgress {
            // With no move to show that a rival was accepted, only its withdrawal shows it was not.
            if self.is_contested() {
                self.await_history(|history| !has_won(history) || !history.has_rival(run_id))?;
            }
            return match has_won(&self.history) && !self.is_contested() {
                true => Ok(self.accept()),
                false => self.give_way(false),
            };
        }
        if let Some(why) = why_refused(self.move_to(&self.ticket, Stage::InProgress))? {
            // A workflow refuses a move that a rival has just made.
            let stage = self.tracker.ticket(&id)?.map(|ticket| ticket.stage);
            if origin == Stage::Ready && stage != Some(Stage::InProgress) {
                // Left ready, it would be taken for abandoned and run a second time.
                Refusal::keep(&id, Refused::Start, &why);
                return self.withdraw(false, why);
            }
            eprintln!("{id} was not moved from {}: {why}", self.ticket.state);
        }
        // An earlier claim that shows only now either goes on, or sees this move and withdraws.
        if !self.await_history(has_won)? {
            return self.give_way(true);
        }
        if seconds_between(self.started, Timestamp::now()) > ABANDONED_AFTER_SECONDS / 2 {
            return Err(Error::new(
                "the claim took so long that another crew may have taken over; crew will try again",
            ));
        }
        Ok(self.accept())
    }

    fn accept(&self) -> UpdateResult {
        Refusal::forget(&self.ticket.task.id);
        ownership::remember(&self.ticket.task.id, self.run_id);
        UpdateResult::Ok
    }

    /// Whether another run may have been accepted for this run's turn.
    pub fn is_contested(&self) -> bool {
        self.history.has_rival(self.run_id) && !self.was_accepted()
    }

    /// Why this run should not even enter the race.
    fn refusal(&self, follow_up: bool) -> Result<Option<String>> {
        let (ticket, id) = (&self.ticket, &self.ticket.task.id);
        let is_started = matches!(ticket.stage, Stage::InProgress | Stage::InReview);
        if ticket.stage != Stage::Ready && !(follow_up && is_started) {
            let cure = if is_started {
                T::REQUEUE
            } else {
                "make it ready first"
            };
            return Ok(Some(format!(
                "it is {} in {}; to run it, {cure}",
                ticket.state,
                T::NAME
            )));
        }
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
        if is_started {
            return Ok(None);
        }
        if !follow_up && let Some(reason) = opt_in::refusal(self.tracker, ticket)? {
            return Ok(Some(reason));
        }
        let objection = || match authorship::dispute(&self.trust, ticket)? {
            // A claim that left the ticket ready would be taken for an abandoned one.
            None => Ok((self.tracker.route(ticket, Stage::InProgress)?.is_none())
                .then(|| no_way_to_start::<T>(&ticket.state))),
            dispute => Ok(dispute),
        };
        objection().or_else(|error| why_refused(Err(error)))
    }

    fn read_history(&mut self) -> Result<()> {
        self.history = self.trust.read_history(&self.ticket)?;
        Ok(())
    }

    /// False if the condition does not come to hold within a few seconds.
    fn await_history(&mut self, condition: impl Fn(&History) -> bool) -> Result<bool> {
        for attempt in 0..=5 {
            thread::sleep(SETTLE * attempt);
            self.read_history()?;
            if condition(&self.history) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn give_way(&mut self, has_moved: bool) -> Result<UpdateResult> {
        let rivals = self
            .history
            .standing()
            .filter(|it| it.run_id != self.run_id);
        let rival = rivals
            .rev()
            .max_by_key(|it| it.turn)
            .map_or("", |it| &it.run_id);
        self.withdraw(
            has_moved,
            format!("another crew claimed it first, as run {rival}"),
        )
    }

    fn withdraw(&mut self, has_moved: bool, reason: String) -> Result<UpdateResult> {
        let Some(claim) = self.history.claim_of(self.run_id) else {
            return Ok(rejected(reason));
        };
        let (turn, id) = (claim.turn, &self.ticket.task.id);
        // A comment that stayed unmarked would hold the ticket for a run that never starts.
        let kind = match has_moved {
            true => Some(MOVED_AND_WITHDRAWN),
            false => (self
                .tracker
                .delete_comment(&self.ticket, &claim.comment_id)
                .err())
            .inspect(|error| eprintln!("a withdrawn claim's comment stays on {id}: {error}"))
            .map(|_| WITHDRAWN),
        };
        if let Some(kind) = kind
            && let Some(why) = why_refused(self.say_once(kind, Note::withdrawal()))?
        {
            eprintln!("{id} does not show that a claim was withdrawn: {why}");
        }
        self.read_history()?;
        self.put_back_if_deserted(Some(turn))?;
        Ok(rejected(reason))
    }

    /// When every rival backs off, the last of them sees that, and undoes the move.
    pub fn put_back_if_deserted(&self, turn: Option<u32>) -> Result<()> {
        let id = &self.ticket.task.id;
        if let Some(origin) = turn.and_then(|turn| self.history.deserted_origin(turn))
            && let Some(ticket) = self.tracker.ticket(id)?
            && ticket.stage == Stage::InProgress
            && let Some(why) = why_refused(self.move_to(&ticket, origin))?
        {
            let warning = format!(
                "{id} is {}, but no run holds it; to run it, {}. {why}",
                ticket.state,
                T::REQUEUE
            );
            Refusal::keep(id, Refused::Completion(self.run_id.to_owned()), &warning);
        }
        Ok(())
    }
}

fn seconds_between(earlier: Timestamp, later: Timestamp) -> i64 {
    later.as_second() - earlier.as_second()
}
