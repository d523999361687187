//! The Linear, Jira and GitHub bundles, against stateful loopback servers that imitate each API.

/// Runs each scenario once for every tracker.
macro_rules! for_every_tracker {
    ($($scenario:ident),* $(,)?) => {
        for_every_tracker!(@one linear Linear $($scenario)*);
        for_every_tracker!(@one jira_cloud JiraCloud $($scenario)*);
        for_every_tracker!(@one jira_data_center JiraDataCenter $($scenario)*);
        for_every_tracker!(@one github GitHub $($scenario)*);
    };
    (@one $module:ident $kind:ident $($scenario:ident)*) => {
        mod $module {
            $(#[test]
            fn $scenario() {
                super::$scenario(crate::trackers::server::Kind::$kind);
            })*
        }
    };
}

mod blockers;
mod branches;
pub mod bundle;
mod claims;
mod example;
mod failures;
mod github;
mod jira;
mod landing;
mod linear;
mod listing;
mod refusals;
mod rich_text;
mod server;
mod through_crew;
