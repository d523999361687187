//! The tree's connection to the fleet's database. It keeps this machine's leases in line with its
//! records, which stay the truth about what runs here.

use std::time::{Duration, Instant};

use crew_dispatch::{Memory, can_lease};
use crew_fleet::{CopyFinding, Database, Error, Member, Standing, Summary, Use};
use crew_run::{Change, LeaseState, RunId, RunRecord, Slug, Stage, TaskId};

use crate::{Board, Context};

/// After a failure, the calls that were waiting behind it fail too, rather than each time out in turn.
const FAILURE_STANDS_FOR: Duration = Duration::from_millis(500);

/// What a run's record does not know yet about its lease.
pub type LeaseNews = Vec<(Slug, Change)>;

/// Why nothing about a task may leave this machine now.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", crew_run::describe_lease_loss(.0))]
    Lost(String),
    #[error("{0}")]
    Unreachable(String),
}

#[derive(Default)]
pub struct Membership {
    joined: Option<Joined>,
    failure: Option<(Instant, String)>,
}

struct Joined {
    url: String,
    database: Database,
    member: Member,
    place: String,
    standing: Standing,
    /// Whether the last renewal succeeded. Until one does, no other statement is sent.
    has_renewed: bool,
}

impl Membership {
    /// Joins first, if it has yet to.
    pub fn with<T>(
        &mut self,
        context: &Context,
        work: impl FnOnce(&mut Database, &Member) -> Result<T, Error>,
    ) -> Result<T, String> {
        self.attempt(context, |joined| {
            if !joined.has_renewed {
                joined.announce(context, None)?;
            }
            work(&mut joined.database, &joined.member)
        })
    }

    /// Renews the leases, brings each in line with its record, and releases those that have no use.
    pub fn renew(
        &mut self,
        context: &Context,
        board: &Board,
        summary: &Summary,
        news: &mut LeaseNews,
    ) -> Result<(), String> {
        self.attempt(context, |joined| {
            joined.announce(context, Some(summary))?;
            joined.align(context, board, news)
        })
    }

    /// Asked before anything about `run` leaves the machine. Its record may be gone.
    pub fn confirm(
        &mut self,
        context: &Context,
        board: &Board,
        (task, run): (&TaskId, &RunId),
        news: &mut LeaseNews,
    ) -> Result<(), Refusal> {
        let record = board.runs.get(task).filter(|it| it.run_id == *run);
        if let Some(machine) = record.and_then(|it| it.lease_lost_to()) {
            return Err(Refusal::Lost(machine.to_owned()));
        }
        // It began before this machine joined, and no crew of the fleet can start it.
        if !can_lease(task) {
            return Ok(());
        }
        let ended = Use {
            run: run.clone(),
            state: LeaseState::Concluding,
        };
        let purpose = board.runs.get(task).map_or(ended, |it| purpose_of(it));
        let winner = self.with(context, |database, member| {
            confirm(
                database,
                member,
                task,
                &purpose,
                record.map(AsRef::as_ref),
                news,
            )
        });
        if let (Err(why), Some(record)) = (&winner, record)
            && record.unconfirmed_lease().is_none()
        {
            let change = Change::LeaseUnconfirmed(run.clone(), why.clone());
            news.push((record.slug.clone(), change));
        }
        winner
            .map_err(Refusal::Unreachable)?
            .map_or(Ok(()), |it| Err(Refusal::Lost(it)))
    }

    /// Why the last statement failed, unless the server only refused it, which is no outage.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(_, why)| why.as_str())
    }

    fn attempt<T>(
        &mut self,
        context: &Context,
        work: impl FnOnce(&mut Joined) -> Result<T, Error>,
    ) -> Result<T, String> {
        if let Some((_, why)) =
            (self.failure.as_ref()).filter(|(at, _)| at.elapsed() < FAILURE_STANDS_FOR)
        {
            return Err(why.clone());
        }
        self.failure = None;
        let why = match self.join(context).map(work) {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) if error.is_refusal() => return Err(error.to_string()),
            Ok(Err(error)) => error.to_string(),
            Err(why) => why,
        };
        self.failure = Some((Instant::now(), why.clone()));
        Err(why)
    }

    fn join(&mut self, context: &Context) -> Result<&mut Joined, String> {
        let (mut member, url) = (context.member()?, context.fleet_url()?);
        if member.id.is_empty() {
            member.id = crew_session::new_session_id();
            let saved = crew_durable::write_json(&context.paths.fleet_identity_file(), &member.id);
            saved.map_err(|error| error.to_string())?;
        }
        let joined = match self
            .joined
            .take()
            .filter(|it| it.url == url && it.member.id == member.id)
        {
            Some(joined) => Joined { member, ..joined },
            None => Joined {
                database: Database::at(&url).map_err(|error| error.to_string())?,
                place: crew_fleet::place(&context.paths),
                standing: Standing::New,
                has_renewed: false,
                url,
                member,
            },
        };
        Ok(self.joined.insert(joined))
    }
}

impl Joined {
    fn announce(&mut self, context: &Context, summary: Option<&Summary>) -> Result<(), Error> {
        self.has_renewed = false;
        self.database.migrate()?;
        // Each would take the other's leases for its own, and release those that it has no record of.
        if !self.database.renew(&self.member, &self.place, summary)? {
            if let Some(occupant) = self.database.occupant(&self.member)?
                && self.standing.note_refusal(&occupant)
            {
                CopyFinding::save(&context.paths, &self.member, &occupant)?;
            }
            return Err(Error::Occupied(context.paths.fleet_identity_file()));
        }
        (self.standing, self.has_renewed) = (Standing::Admitted, true);
        Ok(())
    }

    fn align(
        &mut self,
        context: &Context,
        board: &Board,
        news: &mut LeaseNews,
    ) -> Result<(), Error> {
        let (database, member) = (&mut self.database, &self.member);
        let mut held = database.held(member)?;
        for record in board.records().filter(|it| it.needs_lease()) {
            let (task, lease) = (&record.task_id, held.remove(&record.task_id));
            let is_current =
                lease.is_some_and(|it| knows(record, it.token) && it.purpose == purpose_of(record));
            // A run that is claiming takes its own lease, and may yet be refused it.
            let is_due = !is_current && record.stage() != Some(&Stage::Claiming);
            if is_due && can_lease(task) && !context.is_foreign(record.config_file.as_deref()) {
                confirm(
                    database,
                    member,
                    task,
                    &purpose_of(record),
                    Some(record),
                    news,
                )?;
            }
        }
        if held.is_empty() {
            return Ok(());
        }
        // A record goes only after the memory of it is saved, so read after the board, that has it.
        let memory = crew_durable::read_json::<Memory>(&context.paths.task_memory_file());
        let Ok(memory) = memory else {
            return Ok(());
        };
        let memory = memory.unwrap_or_default();
        for (task, lease) in held {
            // A record that cannot be read may be that of a working agent.
            if Slug::possible(&task)
                .iter()
                .any(|it| board.unreadable.contains_key(it))
            {
                continue;
            }
            let state = match board.has_undelivered(&task) {
                true => LeaseState::Concluding,
                false => LeaseState::Finished,
            };
            if state == LeaseState::Finished && !memory.keeps_lease(&task, lease.token) {
                database.release(member, &task, &lease)?;
            } else if state != lease.purpose.state {
                database.confirm(
                    member,
                    &task,
                    &Use {
                        state,
                        ..lease.purpose
                    },
                    None,
                )?;
            }
        }
        Ok(())
    }
}

fn purpose_of(record: &RunRecord) -> Use {
    Use {
        run: record.run_id.clone(),
        state: record.lease_state(),
    }
}

/// Whether the record says that its lease is confirmed, with this token.
fn knows(record: &RunRecord, token: i64) -> bool {
    record.lease.as_ref().is_some_and(|it| it.token == token)
        && record.unconfirmed_lease().is_none()
}

/// Returns the machine that has taken the task over, if any has.
fn confirm(
    database: &mut Database,
    member: &Member,
    task: &TaskId,
    purpose: &Use,
    record: Option<&RunRecord>,
    news: &mut LeaseNews,
) -> Result<Option<String>, Error> {
    let token = record.and_then(RunRecord::fencing_token);
    if let Some(confirmed) = database.confirm(member, task, purpose, token)? {
        let unaware = record.filter(|it| !knows(it, confirmed));
        news.extend(unaware.map(|it| {
            (
                it.slug.clone(),
                Change::Leased(it.run_id.clone(), confirmed),
            )
        }));
        return Ok(None);
    }
    let winner = database
        .holder(member, task)?
        .map_or("another machine".into(), |it| it.machine);
    news.extend(record.map(|it| {
        (
            it.slug.clone(),
            Change::LeaseLost(it.run_id.clone(), winner.clone()),
        )
    }));
    Ok(Some(winner))
}
