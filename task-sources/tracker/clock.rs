//! How much time a call has left.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn start_clock() {
    LazyLock::force(&STARTED);
}

/// What is left of the minute that crew gives a call by default, less a margin for the reply.
pub fn time_left() -> Duration {
    Duration::from_secs(50).saturating_sub(STARTED.elapsed())
}

/// Whether one more slow request could make the whole call time out.
pub fn is_late() -> bool {
    time_left() < super::http::TIMEOUT
}
