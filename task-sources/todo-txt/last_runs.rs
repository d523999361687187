//! The run that last completed each line, kept in the scratch directory. A line names its run only
//! while it is in progress, but a landing must not finish a line that a newer run has delivered.

use std::{fs, io};

use crew_bundle::{Error, Result};
use itertools::Itertools;

use super::file::TodoFile;

const NAME: &str = "last-runs.txt";
/// A line is forgotten once this many others have completed after it.
const LIMIT: usize = 2000;

pub struct LastRuns {
    /// Each line's id in lower case and its run's id, the latest last.
    runs: Vec<(String, String)>,
    is_changed: bool,
}

impl LastRuns {
    pub fn read(file: &TodoFile) -> Result<Self> {
        let path = file.scratch.join(NAME);
        let text = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|cause| {
                Error::new(format!(
                    "cannot read {}: {cause}. Check its permissions, or delete it",
                    path.display()
                ))
            })?,
        };
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Ok(Self {
            runs: pairs
                .map(|(id, run_id)| (id.into(), run_id.into()))
                .collect(),
            is_changed: false,
        })
    }

    pub fn of(&self, id: &str) -> Option<&str> {
        let id = id.to_lowercase();
        let (_, run_id) = self.runs.iter().find(|(other, _)| *other == id)?;
        Some(run_id)
    }

    pub fn set(&mut self, id: &str, run_id: &str) {
        let id = id.to_lowercase();
        self.runs.retain(|(other, _)| *other != id);
        self.runs.push((id, run_id.to_owned()));
        self.is_changed = true;
    }

    pub fn save(&self, file: &TodoFile) -> Result<()> {
        if !self.is_changed {
            return Ok(());
        }
        let kept = self.runs.iter().skip(self.runs.len().saturating_sub(LIMIT));
        let text = kept.map(|(id, run_id)| format!("{id} {run_id}\n")).join("");
        file.keep(NAME, text.as_bytes())
    }
}
