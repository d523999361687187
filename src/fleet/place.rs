//! Telling a machine from a copy of it. Both have the same id, so each also names its place.

use crew_config::Paths;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::machines::host_name;
use crate::{Database, Error, Member};

/// The host's name, the boot and the state directory, with a space between them.
pub fn place(paths: &Paths) -> String {
    let (host, boot) = (host_name(), crew_process::boot_id());
    let directory = &paths.state_directory;
    let resolved = directory.canonicalize();
    format!("{host} {boot} {:?}", resolved.as_ref().unwrap_or(directory))
}

/// Who last renewed under a machine's id.
pub struct Occupant {
    place: String,
    seen_at: Timestamp,
    is_silent: bool,
}

impl Occupant {
    /// The host's name does not count, since a laptop's can change while its watcher runs.
    pub fn is_at_work_elsewhere(&self, here: &str) -> bool {
        !self.is_silent && split_host(&self.place).1 != split_host(here).1
    }
}

fn split_host(place: &str) -> (&str, &str) {
    place.split_once(' ').unwrap_or((place, ""))
}

/// What a crew has learnt of its right to its id. A reboot or a move gives a machine a new place, so
/// a refused crew waits for the old one to fall silent. An old place that goes on renewing is neither.
pub enum Standing {
    New,
    Admitted,
    /// With the time of the occupant's last renewal.
    Refused(Timestamp),
}

impl Standing {
    /// Returns whether this refusal shows the machine to be a copy.
    pub fn note_refusal(&mut self, occupant: &Occupant) -> bool {
        match *self {
            Self::New => *self = Self::Refused(occupant.seen_at),
            Self::Refused(earlier) if earlier < occupant.seen_at => {
                // The finding is saved, and a person who deletes that asks for a new look.
                *self = Self::New;
                return true;
            }
            _ => {}
        }
        false
    }
}

/// The saved finding that another machine has this one's id, so that no outage or restart lets a
/// copy in. It lapses with the id.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyFinding {
    id: String,
    other_host: String,
}

impl CopyFinding {
    pub fn save(paths: &Paths, member: &Member, occupant: &Occupant) -> Result<(), Error> {
        let finding = Self {
            id: member.id.clone(),
            other_host: split_host(&occupant.place).0.to_owned(),
        };
        crew_durable::write_json(&paths.fleet_copy_file(), &finding).map_err(Error::CopyFinding)
    }

    pub(crate) fn require_none(paths: &Paths, id: &str) -> Result<(), Error> {
        let finding_file = paths.fleet_copy_file();
        match crew_durable::read_json::<Self>(&finding_file).map_err(Error::CopyFinding)? {
            Some(finding) if finding.id == id => Err(Error::Copied {
                other_host: finding.other_host,
                identity_file: paths.fleet_identity_file(),
                finding_file,
            }),
            _ => Ok(()),
        }
    }
}

impl Database {
    pub fn occupant(&mut self, member: &Member) -> Result<Option<Occupant>, Error> {
        let rows = self.read(
            "SELECT place, seen_at, seen_at + patience < now() FROM groundcrew_machines WHERE id = $1",
            &[&member.id],
        )?;
        let occupant = |row: &tokio_postgres::Row| {
            Ok(Occupant {
                place: row.try_get(0)?,
                seen_at: row.try_get(1)?,
                is_silent: row.try_get(2)?,
            })
        };
        rows.first().map(occupant).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn occupant(second: i64) -> Occupant {
        Occupant {
            place: "build-1 boot-1 /state".into(),
            seen_at: Timestamp::from_second(second).unwrap(),
            is_silent: false,
        }
    }

    #[test]
    fn only_a_crew_that_was_never_admitted_and_sees_the_occupant_renew_is_a_copy() {
        let is_copy = |mut standing: Standing, renewals: [i64; 3]| {
            renewals.map(|it| standing.note_refusal(&occupant(it)))
        };

        assert_eq!(is_copy(Standing::New, [1, 1, 1]), [false; 3], "a reboot");
        assert_eq!(is_copy(Standing::New, [1, 2, 3]), [false, true, false]);
        assert_eq!(is_copy(Standing::Admitted, [1, 2, 3]), [false; 3]);
    }

    #[test]
    fn a_renamed_host_is_not_elsewhere_and_a_silent_one_is_not_at_work() {
        let mut occupant = occupant(1);
        assert!(!occupant.is_at_work_elsewhere("laptop boot-1 /state"));
        assert!(occupant.is_at_work_elsewhere("build-1 boot-2 /state"));
        occupant.is_silent = true;
        assert!(!occupant.is_at_work_elsewhere("build-1 boot-2 /state"));
    }
}
