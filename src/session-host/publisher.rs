//! Has the task's commits published to the clone as the agent makes them, with or without a watcher.
//!
//! The host only notices changes. A short-lived crew does the work, which keeps the host small.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crew_control::{Client, PUBLISH_COMMAND};
use crew_process::{Cancellation, Invocation};
use crew_run::{Slug, Store};

use crate::ticker::{Stamp, stamp};

/// Leaves most of a second for the publication itself.
pub(crate) const INTERVAL: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Long enough for a very large pack.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Publisher {
    publish: Invocation,
    records: Store,
    slug: Slug,
    record_file: PathBuf,
    record: Option<Stamp>,
    /// The files that change when a store's branch or HEAD moves, or it fetches or packs.
    watched: Vec<(PathBuf, Option<Stamp>)>,
    /// After a failure, when to try again, and how long that wait was.
    retry: Option<(Instant, Duration)>,
}

impl Publisher {
    /// What the stores hold now has been published by the launch.
    pub fn new(client: &Client, slug: &Slug) -> Self {
        let publish = Invocation::new(&client.program, &client.environment)
            .arguments([PUBLISH_COMMAND.as_ref(), client.config_file.as_os_str()])
            .argument(slug.as_str())
            .directory("/")
            .timeout(TIMEOUT);
        let mut publisher = Self {
            publish,
            records: Store::new(&client.paths.state_directory),
            record_file: client.paths.run_record(slug.as_str()),
            slug: slug.clone(),
            record: None,
            watched: Vec::new(),
            retry: None,
        };
        publisher.has_changed();
        publisher
    }

    pub fn tick(&mut self) {
        let is_due = self.retry.is_some_and(|(at, _)| at <= Instant::now());
        if self.has_changed() || is_due {
            let ran = self.publish.run(&Cancellation::new());
            let wait =
                (self.retry).map_or(FIRST_RETRY, |(_, last)| LONGEST_RETRY.min(last + last / 4));
            let has_failed = !ran.is_ok_and(|output| output.status.success());
            self.retry = has_failed.then(|| (Instant::now() + wait, wait));
        }
    }

    fn has_changed(&mut self) -> bool {
        self.follow_record();
        let mut has_changed = false;
        for (file, seen) in &mut self.watched {
            has_changed |= std::mem::replace(seen, stamp(file)) != *seen;
        }
        has_changed
    }

    /// `crew repo add` brings more stores.
    fn follow_record(&mut self) {
        let current = stamp(&self.record_file);
        if current == self.record {
            return;
        }
        let Ok(Some(record)) = self.records.load(&self.slug) else {
            return;
        };
        self.record = current;
        for worktree in &record.worktrees {
            let (Some(store), Some(branch)) = (worktree.store(), worktree.branch_reference())
            else {
                continue;
            };
            let own =
                ["HEAD", "FETCH_HEAD"].map(|name| worktree.administrative_directory.join(name));
            let shared = [branch.as_str(), "packed-refs"].map(|name| store.inner().join(name));
            // The reflog shows a commit on any other branch.
            let log = worktree.administrative_directory.join("logs/HEAD");
            for file in own.into_iter().chain(shared).chain([log]) {
                if self.watched.iter().all(|(known, _)| *known != file) {
                    self.watched.push((file, None));
                }
            }
        }
    }
}
