//! Status, the dashboard and the log.
