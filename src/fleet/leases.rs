//! Looking leases up, and taking, confirming and releasing them. Each is one statement, so no lock
//! outlives a crew that is frozen or cut off.

use std::collections::BTreeMap;

use crew_dispatch::{Holder, Holders, can_lease};
use crew_run::{LeaseState, RunId, TaskId};
use tokio_postgres::Row;

use crate::{Database, Error, Member};

/// What a machine has a lease for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Use {
    pub run: RunId,
    pub state: LeaseState,
}

/// One of this machine's leases.
pub struct Held {
    pub token: i64,
    pub revision: i64,
    pub purpose: Use,
}

pub struct Taken {
    pub token: i64,
    /// The source may still show this run's claim.
    pub displaced_run: Option<RunId>,
}

fn name_of(state: LeaseState) -> &'static str {
    match state {
        LeaseState::Running => "running",
        LeaseState::Concluding => "concluding",
        LeaseState::Finished => "finished",
    }
}

/// A state that this release does not know is the one that moves least.
fn state_of(row: &Row) -> Result<LeaseState, Error> {
    Ok(match row.try_get("state")? {
        "running" => LeaseState::Running,
        "finished" => LeaseState::Finished,
        _ => LeaseState::Concluding,
    })
}

fn holder_of(row: &Row) -> Result<(TaskId, Holder), Error> {
    let holder = Holder {
        machine: row.try_get("name")?,
        state: state_of(row)?,
        released_at: row.try_get("released_at")?,
        silent_since: row.try_get("silent_since")?,
        is_overdue: row.try_get("is_overdue")?,
        has_displaced_run: row.try_get("has_displaced_run")?,
        revision: row.try_get("revision")?,
    };
    Ok((TaskId(row.try_get("task")?), holder))
}

/// A takeover's wait begins once both have lasted the holder's patience: its silence, and this
/// machine's own unbroken renewals. Otherwise the first crew back after an outage of the database
/// would take everything.
macro_rules! holders {
    ($($leases:literal),+) => {
        concat!(
            "SELECT task, theirs.name, state, released_at, revision,
                 displaced_run IS NOT NULL AS has_displaced_run,
                 CASE WHEN theirs.seen_at + theirs.patience < now() THEN theirs.seen_at END AS silent_since,
                 coalesce(ours.seen_at + ours.patience / 2 >= now() AND $2::float8 <= extract(
                     epoch FROM now() - greatest(theirs.seen_at, ours.present_since) - theirs.patience
                 ), false) AS is_overdue
             FROM (", $($leases),+, ") AS leases
             JOIN groundcrew_machines AS theirs ON theirs.id = machine
             LEFT JOIN groundcrew_machines AS ours ON ours.id = $1"
        )
    };
}

impl Database {
    /// The task's lease, unless it is this machine's or there has never been one.
    pub fn holder(&mut self, member: &Member, task: &TaskId) -> Result<Option<Holder>, Error> {
        let rows = self.read(
            holders!("SELECT * FROM groundcrew_leases WHERE task = $3 AND machine <> $1"),
            &[
                &member.id,
                &member.take_over_after.map(|it| it.as_secs_f64()),
                &task.0,
            ],
        )?;
        Ok(rows
            .first()
            .map(holder_of)
            .transpose()?
            .map(|(_, holder)| holder))
    }

    /// The other machines' leases on `tasks`, the unfinished ones of silent machines, and those
    /// whose takeover was cut short.
    pub fn holders(&mut self, member: &Member, tasks: &[TaskId]) -> Result<Holders, Error> {
        let tasks = Vec::from_iter(tasks.iter().filter(|it| can_lease(it)).map(TaskId::as_str));
        let rows = self.read(
            holders!(
                "SELECT * FROM groundcrew_leases WHERE task = ANY($3) AND machine <> $1",
                " UNION (SELECT groundcrew_leases.* FROM groundcrew_leases JOIN groundcrew_machines ON id = machine
                    WHERE released_at IS NULL AND state <> 'finished' AND id <> $1 AND seen_at + patience < now()
                    ORDER BY task LIMIT 1000)",
                " UNION SELECT * FROM groundcrew_leases
                    WHERE displaced_run IS NOT NULL AND released_at > now() - interval '1 day'"
            ),
            &[&member.id, &member.take_over_after.map(|it| it.as_secs_f64()), &tasks],
        )?;
        rows.iter().map(holder_of).collect()
    }

    /// `None` unless the lease is this machine's, is new, or still has this `revision`. An unfinished
    /// one's machine must also still be silent.
    pub fn take(
        &mut self,
        member: &Member,
        task: &TaskId,
        purpose: &Use,
        revision: Option<i64>,
    ) -> Result<Option<Taken>, Error> {
        let rows = self.query(
            "INSERT INTO groundcrew_leases AS leases (task, machine, run, state) VALUES ($2, $1, $3, $4)
             ON CONFLICT (task) DO UPDATE SET
                 machine = $1, run = $3, state = $4, released_at = NULL, revision = leases.revision + 1,
                 token = leases.token + (leases.machine <> $1)::int,
                 displaced_run = coalesce(leases.displaced_run,
                     CASE WHEN leases.machine <> $1 AND leases.state <> 'finished' THEN leases.run END)
             WHERE leases.machine = $1 OR leases.revision = $5 AND (leases.state = 'finished'
                 OR (SELECT seen_at + patience < now() FROM groundcrew_machines WHERE id = leases.machine))
             RETURNING token, displaced_run",
            &[&member.id, &task.0, &purpose.run.0, &name_of(purpose.state), &revision],
        )?;
        let taken = |row: &Row| {
            let displaced_run = row.try_get::<_, Option<String>>(1)?.map(RunId);
            Ok(Taken {
                token: row.try_get(0)?,
                displaced_run,
            })
        };
        rows.first().map(taken).transpose()
    }

    /// The source has released the displaced run's claim.
    pub fn forget_displaced_run(&mut self, task: &TaskId, run: &RunId) -> Result<(), Error> {
        let statement = "UPDATE groundcrew_leases SET displaced_run = NULL WHERE task = $1 AND displaced_run = $2";
        self.query(statement, &[&task.0, &run.0]).map(drop)
    }

    /// The fence. Gives the lease's token, unless another machine has had the task since `token`.
    ///
    /// It renews the machine and raises the revision, so an unfinished lease cannot move until a
    /// whole new silence has passed. It mends a lease that a restored backup lacks, or has too old.
    pub fn confirm(
        &mut self,
        member: &Member,
        task: &TaskId,
        purpose: &Use,
        token: Option<i64>,
    ) -> Result<Option<i64>, Error> {
        let rows = self.query(
            "WITH renewal AS (
                 UPDATE groundcrew_machines SET seen_at = now(),
                     present_since = CASE WHEN seen_at + patience / 2 < now() THEN now() ELSE present_since END
                 WHERE id = $1
             )
             INSERT INTO groundcrew_leases AS leases (task, machine, run, state, token)
             VALUES ($2, $1, $3, $4, coalesce($5::bigint, 1))
             ON CONFLICT (task) DO UPDATE SET
                 machine = $1, run = $3, state = $4, released_at = NULL, revision = leases.revision + 1,
                 token = greatest(leases.token, $5)
             WHERE leases.token < $5 OR leases.machine = $1 AND leases.token = coalesce($5, leases.token)
             RETURNING token",
            &[&member.id, &task.0, &purpose.run.0, &name_of(purpose.state), &token],
        )?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    pub fn held(&mut self, member: &Member) -> Result<BTreeMap<TaskId, Held>, Error> {
        let rows = self.query(
            "SELECT task, token, revision, run, state FROM groundcrew_leases
             WHERE machine = $1 AND released_at IS NULL",
            &[&member.id],
        )?;
        let held = |row: &Row| {
            let purpose = Use {
                run: RunId(row.try_get(3)?),
                state: state_of(row)?,
            };
            let held = Held {
                token: row.try_get(1)?,
                revision: row.try_get(2)?,
                purpose,
            };
            Ok((TaskId(row.try_get(0)?), held))
        };
        rows.iter().map(held).collect()
    }

    /// It names the revision, so that a release which arrives late cannot end a newer run's lease.
    pub fn release(&mut self, member: &Member, task: &TaskId, held: &Held) -> Result<(), Error> {
        let statement = "UPDATE groundcrew_leases SET released_at = now(), state = 'finished', revision = revision + 1
                         WHERE task = $2 AND machine = $1 AND revision = $3";
        self.query(statement, &[&member.id, &task.0, &held.revision])
            .map(drop)
    }
}
