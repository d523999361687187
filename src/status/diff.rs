//! A task's whole change against its base, across its repos.

use crew_context::delivered::Part;
use crew_logging::printable_lines;
use crew_run::{Commits, RunRecord, TaskId};

use crate::text::{Page, Tone};
use crate::{Error, Inspector};

impl Inspector {
    /// A patch, exactly as git gives it: committed, uncommitted and untracked. For an unfinished
    /// workflow, the one that its gates are about.
    pub fn diff(&self, name: &str) -> Result<Vec<u8>, Error> {
        let record = self.record(name)?;
        let Some(record) = record.filter(|record| record.workspace_directory.is_dir()) else {
            let name = TaskId(name.to_owned()).quoted();
            return Err(Error::NoWorkspace { name });
        };
        let mut patch = Vec::new();
        for worktree in self.context.workspace_of(&record)?.worktrees {
            let implemented = self.context.workflow_patch(&record, &worktree);
            patch.extend(match implemented.map_err(Error::Workflow)? {
                Some(implemented) => implemented,
                None => self.workspaces.diff(&worktree)?,
            });
        }
        Ok(patch)
    }

    /// What a person is to review. Of a delivery, that is exactly the commits in `heads`, since only
    /// those can land. With `is_recent`, it is only what has changed since they last asked for changes.
    pub fn diff_for_review(
        &self,
        record: &RunRecord,
        heads: &Commits,
        is_recent: bool,
    ) -> Result<Vec<u8>, Error> {
        if !record.is_delivered() && !is_recent {
            return self.diff(record.task_id.as_str());
        }
        let (workspaces, mut patch) = (&self.workspaces, Vec::new());
        for worktree in self.context.workspace_of(record)?.worktrees {
            let repo = &worktree.repo;
            let head = heads
                .get(repo)
                .ok_or_else(|| Error::Unreadable { repo: repo.clone() })?;
            let work = Part::of(workspaces, record, worktree.clone(), head)?.work;
            let base = match record.changes_asked_at.get(repo).filter(|_| is_recent) {
                Some(earlier) => workspaces.earlier_work(
                    &worktree,
                    &workspaces.work(&worktree, earlier)?,
                    &work,
                )?,
                None => work.base,
            };
            patch.extend(match record.is_delivered() {
                true => workspaces.diff_between(&worktree, &base, head)?,
                false => workspaces.diff_from(&worktree, &base)?,
            });
        }
        Ok(patch)
    }
}

/// The patch for a terminal: in colour, and with its control characters neutralised.
pub fn diff_page(patch: &[u8]) -> Page {
    let mut in_header = false;
    let text = printable_lines(&String::from_utf8_lossy(patch));
    let lines = text.lines().map(|line| {
        in_header = line.starts_with("diff ") || (in_header && !line.starts_with("@@"));
        let tone = match line.chars().next() {
            _ if in_header => Tone::Strong,
            Some('@') => Tone::Command,
            Some('+') => Tone::Good,
            Some('-') => Tone::Bad,
            _ => Tone::Plain,
        };
        vec![tone.of(line)]
    });
    Page {
        lines: lines.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_still_a_removal() {
        let page = diff_page(b"diff --git a/x b/x\n--- a/x\n@@ -1 +1 @@\n--- a/x\n+\x1b[2J\xff\n");
        let tones: Vec<Tone> = page.lines.iter().map(|line| line[0].tone).collect();
        use Tone::{Bad, Command, Good, Strong};
        assert_eq!(tones, [Strong, Strong, Command, Bad, Good]);
        assert!(page.render(false).ends_with("+�[2J�\n"));
    }
}
