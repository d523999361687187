//! A wall clock that a scenario can move, through libfaketime. The monotonic clock stays true.

use crate::{Scenario, text, write};
use std::path::{Path, PathBuf};

pub struct Clock {
    file: PathBuf,
}

impl Scenario {
    /// Gives every later command this clock, which starts at the true time.
    pub fn fake_clock(&self) -> Clock {
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let library = [
            multiarch.as_str(),
            "/usr/lib64",
            "/usr/lib",
            "/usr/local/lib",
        ]
        .map(|directory| Path::new(directory).join("faketime/libfaketimeMT.so.1"))
        .into_iter()
        .find(|library| library.exists())
        .expect("libfaketime is missing: apt-get install libfaketime");
        let clock = Clock {
            file: self.root().join("clock"),
        };
        clock.set_offset_minutes(0);
        self.set("LD_PRELOAD", text(library));
        self.set("FAKETIME_TIMESTAMP_FILE", text(&clock.file));
        self.set("FAKETIME_NO_CACHE", "1");
        self.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        clock
    }
}

impl Clock {
    /// Sets the distance from the true time, also for running processes.
    pub fn set_offset_minutes(&self, minutes: i64) {
        write(&self.file, format!("{minutes:+}m\n"));
    }
}
