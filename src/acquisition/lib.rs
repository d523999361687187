//! Finds bundles and speaks the protocol to them as sources and forges, one process for each call.

mod brief;
mod catalog;
mod failure;
mod forge;
mod manifest;
mod replacement;
mod reply;
mod source;
mod task_fields;
mod variables;

pub use catalog::{Bundle, Catalog, Origin, Problem};
pub use failure::{Failure, Unusable};
pub use forge::Forge;
pub use manifest::{Commands, Manifest};
pub use reply::Listing;
pub use source::Source;

#[cfg(test)]
mod tests;
