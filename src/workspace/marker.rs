//! The file by which in-session commands find their task.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, cannot};
use crate::{Request, Workspace};
use crew_durable::Directory;

/// Relative to the workspace.
pub const MARKER_PATH: &str = ".groundcrew/task.json";
const DIRECTORY: &str = ".groundcrew";
const NAME: &str = "task.json";

/// An agent can edit it, so nothing destructive may trust it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marker {
    pub version: u32,
    pub task_id: String,
    pub branch: String,
    pub repos: Vec<String>,
}

impl Marker {
    /// The marker of the workspace at `directory`, if it has a readable one.
    pub fn read(directory: &Path) -> Option<Self> {
        let directory = Directory::open(&directory.join(DIRECTORY)).ok()?;
        serde_json::from_slice(&directory.read(NAME).ok()?).ok()
    }

    pub(crate) fn write(request: &Request, workspace: &Workspace) -> Result<(), Error> {
        let marker = Self {
            version: 1,
            task_id: request.task_id.clone(),
            branch: request.branch.clone(),
            repos: (workspace.worktrees.iter().map(|each| each.repo.clone())).collect(),
        };
        let path = workspace.directory.join(MARKER_PATH);
        (marker.replace_in(&workspace.directory)).map_err(cannot("write", &path))
    }

    /// Not synced to disk: the record is the truth, and the next provisioning writes it again.
    fn replace_in(&self, workspace: &Path) -> io::Result<()> {
        let workspace = Directory::open(workspace)?;
        if workspace.descend(Path::new(DIRECTORY)).is_err() {
            workspace.unlink(DIRECTORY)?;
        }
        let contents = serde_json::to_string_pretty(self)? + "\n";
        workspace.replace(MARKER_PATH.as_ref(), contents.as_bytes())
    }
}
