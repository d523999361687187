//! The status report.
