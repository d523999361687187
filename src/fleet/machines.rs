//! The machines: each renews its own row, and leaves a summary there for the others to show.

use std::time::Duration;

use crew_config::{Fleet, Paths};
use crew_protocol::Usage;
use crew_run::TaskId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CopyFinding, Database, Error};

/// This machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Random, and kept in the state directory. Two hosts may have one name, and a host may be renamed.
    pub id: String,
    pub name: String,
    /// It is silent once it has not renewed for this long.
    pub patience: Duration,
    pub take_over_after: Option<Duration>,
}

impl Member {
    /// Its id is empty until it has joined. A machine that is known to be a copy is no member.
    pub fn load(fleet: &Fleet, paths: &Paths, patience: Duration) -> Result<Self, Error> {
        let id: String = crew_durable::read_json(&paths.fleet_identity_file())?.unwrap_or_default();
        CopyFinding::require_none(paths, &id)?;
        Ok(Self {
            id,
            name: fleet.machine.clone().unwrap_or_else(host_name),
            patience,
            take_over_after: (fleet.take_over_after_milliseconds).map(Duration::from_millis),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub is_this_machine: bool,
    /// When it last renewed its leases. The rest is as it was then.
    #[cfg_attr(debug_assertions, schemars(with = "String", extend("format" = "date-time")))]
    pub seen_at: Timestamp,
    pub silent: bool,
    pub leases: usize,
    #[serde(flatten)]
    pub summary: Summary,
}

/// Machines may run different releases, so no field is required and no word is from a fixed list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Summary {
    pub crew_version: String,
    pub slots_used: usize,
    pub slots_maximum: usize,
    /// Since its own midnight.
    pub usage_today: Usage,
    /// Those that need a person first, then the unfinished.
    pub runs: Vec<Run>,
    /// How many more runs it has.
    pub omitted_runs: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Run {
    pub task_id: TaskId,
    pub title: String,
    pub url: Option<String>,
    pub state: String,
    pub outcome: Option<String>,
    pub merged: bool,
    pub usage: Option<Usage>,
    pub needs: Vec<Need>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Need {
    pub kind: String,
    pub message: String,
    /// What to type on that machine.
    pub hint: String,
}

pub(crate) fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

impl Database {
    pub fn now(&mut self) -> Result<Timestamp, Error> {
        Ok(self.query("SELECT now()", &[])?[0].try_get(0)?)
    }

    /// Renews all of the member's leases. False if another `place` has its id, and is not silent.
    /// Without a summary, the last one stands.
    pub fn renew(
        &mut self,
        member: &Member,
        place: &str,
        summary: Option<&Summary>,
    ) -> Result<bool, Error> {
        let summary = summary.and_then(|it| serde_json::to_string(it).ok());
        let rows = self.query(
            "INSERT INTO groundcrew_machines AS machines (id, name, place, patience, summary)
             VALUES ($1, $2, $3, make_interval(secs => $4), $5)
             ON CONFLICT (id) DO UPDATE SET
                 name = $2, place = $3, patience = excluded.patience, seen_at = now(),
                 present_since = CASE WHEN machines.seen_at + machines.patience / 2 < now()
                     THEN now() ELSE machines.present_since END,
                 -- Keeping an equal value spares writing it again.
                 summary = CASE WHEN $5 IS NULL OR machines.summary = $5 THEN machines.summary ELSE $5 END
             WHERE machines.place = $3 OR machines.seen_at + machines.patience < now()
             RETURNING id",
            &[
                &member.id,
                &member.name,
                &place,
                &member.patience.as_secs_f64(),
                &summary,
            ],
        )?;
        Ok(!rows.is_empty())
    }

    /// By name. One that has had no lease and no word for a week has left the fleet.
    pub fn machines(&mut self, member: &Member) -> Result<Vec<Machine>, Error> {
        let rows = self.read(
            "SELECT id, name, seen_at, seen_at + patience < now(), tasks, summary
             FROM groundcrew_machines, LATERAL (
                 SELECT coalesce(array_agg(task), '{}') AS tasks FROM groundcrew_leases WHERE machine = id AND released_at IS NULL
             ) AS held
             WHERE cardinality(tasks) > 0 OR seen_at > now() - interval '7 days'
             ORDER BY name, id",
            &[],
        )?;
        let machine = |row: &tokio_postgres::Row| {
            let (id, silent, tasks): (String, bool, Vec<&str>) =
                (row.try_get(0)?, row.try_get(3)?, row.try_get(4)?);
            let summary: Option<&str> = row.try_get(5)?;
            let mut summary: Summary = summary
                .and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default();
            // A silent machine cannot say that a task has been taken from it.
            let has_moved = |run: &Run| !tasks.contains(&run.task_id.as_str());
            summary
                .runs
                .retain(|run| !(silent && run.outcome.is_none() && has_moved(run)));
            Ok(Machine {
                is_this_machine: id == member.id,
                name: row.try_get(1)?,
                seen_at: row.try_get(2)?,
                leases: tasks.len(),
                id,
                silent,
                summary,
            })
        };
        rows.iter().map(machine).collect()
    }
}
