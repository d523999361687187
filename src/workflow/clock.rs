//! Times as saved runs spell them.

/// ISO-8601 UTC, to the millisecond.
pub(crate) fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
