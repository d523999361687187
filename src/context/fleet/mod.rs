//! This machine as a member of its fleet.

mod membership;

use std::time::Duration;

use crew_dispatch::FleetView;
use crew_fleet::{Database, Machine, Member};
use crew_run::TaskId;
use jiff::Timestamp;

pub use self::membership::{LeaseNews, Membership, Refusal};
use crate::Context;

/// A machine must not fall silent within the time that one statement may take.
const SHORTEST_RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_RENEWAL_PERIOD: Duration = Duration::from_secs(10);
/// A machine that has missed this many renewals is silent.
const RENEWALS_MISSED: u32 = 6;

impl Context {
    pub fn is_in_fleet(&self) -> bool {
        self.config.fleet.is_some()
    }

    pub fn renewal_period(&self) -> Duration {
        (self.poll_interval()).clamp(SHORTEST_RENEWAL_PERIOD, LONGEST_RENEWAL_PERIOD)
    }

    /// How long this machine may go without a renewal before it is silent.
    pub fn fleet_patience(&self) -> Duration {
        self.renewal_period() * RENEWALS_MISSED
    }

    fn member(&self) -> Result<Member, String> {
        let fleet = self.config.fleet.as_ref().ok_or_else(|| {
            let file = self.config.file.display();
            format!("this machine is in no fleet, since {file} has no `fleet`; docs/fleet.md says how to join one")
        })?;
        Member::load(fleet, &self.paths, self.fleet_patience()).map_err(|error| error.to_string())
    }

    fn fleet_url(&self) -> Result<String, String> {
        Database::url(self.secrets.as_ref()?, &self.paths).map_err(|error| error.to_string())
    }

    /// On a connection of its own, for a reader. With the database's time.
    fn read_fleet<T>(
        &self,
        read: impl FnOnce(&mut Database, &Member) -> Result<T, crew_fleet::Error>,
    ) -> Result<(Timestamp, T), String> {
        let (member, url) = (self.member()?, self.fleet_url()?);
        let read = Database::at(&url).and_then(|mut database| {
            let found = read(&mut database, &member)?;
            Ok((database.now()?, found))
        });
        read.map_err(|error| error.to_string())
    }

    pub fn machines(&self) -> Result<(Timestamp, Vec<Machine>), String> {
        self.read_fleet(Database::machines)
    }

    /// Only for showing verdicts: it takes the listing for a new one.
    pub(crate) fn survey_fleet(&self, tasks: &[TaskId]) -> FleetView {
        match self.is_in_fleet() {
            true => {
                FleetView::of(self.read_fleet(|database, member| database.holders(member, tasks)))
            }
            false => FleetView::Alone,
        }
    }
}
