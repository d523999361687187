//! The merge queue: one actor for each repo.

mod actor;
mod admission;
mod conclusion;
pub(crate) mod message;
mod request;
mod steps;
mod through_forge;
mod upkeep;

pub(crate) use actor::LandingActor;
pub(crate) use steps::Peers;
