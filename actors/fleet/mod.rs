//! This machine's leases in its fleet.

mod actor;
pub(crate) mod message;

pub(crate) use actor::{FleetActor, Peers};
