//! Bounded waits. Scenarios wait on conditions, never for a length of time.

use std::time::{Duration, Instant};

/// How long a wait or a command may take. Generous, because only a failing scenario pays it.
pub fn patience() -> Duration {
    let seconds = std::env::var("CREW_E2E_PATIENCE").ok();
    Duration::from_secs(seconds.and_then(|text| text.parse().ok()).unwrap_or(60))
}

/// Polls until `probe` gives a value, and panics with `what` when patience runs out.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience();
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(150));
    }
}

/// Polls until `condition` holds, and panics with `what` when patience runs out.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
