//! The `flock` on a store's directory. The watcher, a session host and `crew status` may all publish.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::error::{Error, cannot};

const LONG_WAIT: Duration = Duration::from_secs(5);

/// Waits without a limit, because the holder may be copying a large pack or archiving the workspace.
pub(crate) fn lock(directory: &Path) -> Result<File, Error> {
    let file = File::open(directory).map_err(cannot("lock", directory))?;
    if file.try_lock().is_err() {
        let _waiting = warn_unless_dropped_soon(directory);
        file.lock().map_err(cannot("lock", directory))?;
    }
    Ok(file)
}

fn warn_unless_dropped_soon(directory: &Path) -> Sender<()> {
    let (waiting, end) = mpsc::channel();
    let directory = directory.display().to_string();
    std::thread::spawn(move || {
        if end.recv_timeout(LONG_WAIT) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!(
                module = "workspace",
                event = "store_busy",
                "waiting for another crew process that is working in {directory}; if you have suspended a crew command, resume or end it"
            );
        }
    });
    waiting
}
