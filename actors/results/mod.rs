//! What work in the tree comes to, as values. They are put into words only for the caller.

mod failure;
mod landing;
mod notice;
mod words;

pub(crate) use failure::{Failure, Fallible};
pub(crate) use landing::{LandingResult, describe_fix};
pub(crate) use notice::{Notice, Notices, Record};
pub(crate) use words::{STOPPED_BY_CLEANUP, answer, describe_start};
