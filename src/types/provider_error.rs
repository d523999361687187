//! An error from a model provider that ended an agent's turn.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// No provider's limit or usage window lasts longer.
pub const LONGEST_USAGE_LIMIT: jiff::SignedDuration = jiff::SignedDuration::from_hours(32 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderError {
    pub at: Timestamp,
    /// The CLI's own words.
    pub text: String,
    pub kind: ProviderErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProviderErrorKind {
    /// The same request may well succeed later.
    Passing,
    /// With the time at which it resets, if the CLI says.
    UsageLimit(Option<Timestamp>),
    /// Trying again cannot help, as with an expired login.
    Lasting,
}

impl ProviderErrorKind {
    /// An error without a status, such as a dropped connection, is taken to pass.
    pub fn of_status(status: Option<u64>) -> Self {
        match status {
            Some(408 | 409 | 429) => Self::Passing,
            Some(400..500) => Self::Lasting,
            _ => Self::Passing,
        }
    }
}
