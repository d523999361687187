//! The fault points that debug builds of crew contain.

use crate::{Scenario, text, write};
use std::path::PathBuf;

/// A fault that every later command carries, but that fires only once it is armed, and only once.
pub struct Trap {
    sprung: PathBuf,
}

impl Scenario {
    /// `fault` is `kill:<point>` or `panic:<point>`.
    pub fn trap(&self, fault: &str) -> Trap {
        let sprung = self.root().join("fault-sprung");
        write(&sprung, "");
        self.set("GROUNDCREW_FAULT", fault);
        self.set("GROUNDCREW_FAULT_ONCE", text(&sprung));
        Trap { sprung }
    }

    /// Has every later command note the fault points that it passes.
    pub fn trace_fault_points(&self) {
        self.set(
            "GROUNDCREW_FAULT_TRACE",
            text(self.root().join("fault-trace")),
        );
    }

    /// The points passed since [`Scenario::trace_fault_points`], in order and with repeats.
    pub fn fault_points(&self) -> Vec<String> {
        self.lines_of("fault-trace")
    }
}

impl Trap {
    pub fn arm(&self) {
        std::fs::remove_file(&self.sprung).expect("a trap that is not armed");
    }

    /// After [`Trap::arm`], whether the fault has happened.
    pub fn has_fired(&self) -> bool {
        self.sprung.exists()
    }
}
