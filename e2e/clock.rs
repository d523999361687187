//! A wall clock that a scenario can move, through libfaketime. The monotonic clock stays true.

use crate::{Scenario, text, write};
use std::path::{Path, PathBuf};

pub struct Clock {
    file: PathBuf,
    /// libfaketime's files in `/dev/shm`.
    shared: Vec<PathBuf>,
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
        let mut clock = Clock {
            file: self.root().join("clock"),
            shared: Vec::new(),
        };
        clock.set_offset_minutes(0);
        self.set("LD_PRELOAD", text(library));
        self.set("FAKETIME_TIMESTAMP_FILE", text(&clock.file));
        self.set("FAKETIME_NO_CACHE", "1");
        self.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        // A process that finds no shared memory makes its own, and leaves it behind when killed.
        // So one is left behind on purpose, for all to use.
        let names = self
            .shell(self.root(), "echo $FAKETIME_SHARED; kill -s KILL $$")
            .stdout;
        if let Some((semaphore, memory)) = names.trim().split_once(' ') {
            let semaphore = format!("/dev/shm/sem.{}", semaphore.trim_start_matches('/'));
            clock.shared = vec![semaphore.into(), format!("/dev/shm{memory}").into()];
            self.set("FAKETIME_SHARED", names.trim());
        }
        clock
    }
}

impl Clock {
    /// Sets the distance from the true time, also for running processes.
    pub fn set_offset_minutes(&self, minutes: i64) {
        write(&self.file, format!("{minutes:+}m\n"));
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        for file in &self.shared {
            let _ = std::fs::remove_file(file);
        }
    }
}
