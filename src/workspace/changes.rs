//! What has changed inside a worktree. Only git itself gets filters and sparse checkouts right, and
//! it may run commands that the tree names, so all of this goes through the port.

use std::num::NonZero;
use std::time::Duration;
use std::{panic, slice, thread};

use crate::{Error, Purpose, Workspaces, Worktree, git, registration};

const STATUS_TIMEOUT: Duration = Duration::from_secs(60);

/// Bounds the mounts that one sandbox needs.
const LARGEST_BATCH: usize = 16;

/// For each pair of arguments, prints the status entries, an empty entry and the exit status. Each
/// of git's complaints ends with a NUL too; capturing them would cost a subshell each.
const STATUS_OF_EACH: &str = r#"
while [ $# -gt 0 ]; do
  git -C "$2" --git-dir="$1" --work-tree="$2" -c core.fsmonitor=false status \
    --porcelain -z --no-renames --untracked-files=all --ignore-submodules=none
  printf '\000%s\000' $?
  printf '\000' >&2
  shift 2
done"#;

/// Untracked files join the diff through a scratch index, and the one object that this writes goes
/// to a scratch store, so the clone can stay read-only.
const DIFF: &str = r#"
base=$1 objects=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/objects" "$scratch/objects/info"
printf '%s\n' "$objects" > "$scratch/objects/info/alternates"
[ ! -f "$GIT_DIR/index" ] || cp -p "$GIT_DIR/index" "$scratch/index"
export GIT_INDEX_FILE="$scratch/index" GIT_OBJECT_DIRECTORY="$scratch/objects"
git -c core.splitIndex=false add --intent-to-add --sparse --ignore-errors . || :
git -c diff.autoRefreshIndex=false diff --no-color --no-ext-diff --no-textconv --find-renames "$@" "$base" --"#;

type Answer = Result<Vec<String>, Error>;

impl Workspaces {
    /// The modified, staged and untracked files, relative to the worktree. Never takes `index.lock`.
    /// An error means "unknown", never "clean"; [`Error::Gone`] means there is no worktree to ask.
    pub fn dirty_files(&self, worktree: &Worktree) -> Answer {
        self.dirty_files_of_batch(slice::from_ref(worktree))
            .remove(0)
    }

    /// [`Self::dirty_files`] for each worktree, in order, with a few calls through the port at once.
    pub fn dirty_files_of_each(&self, worktrees: &[Worktree]) -> Vec<Answer> {
        let threads = thread::available_parallelism().map_or(2, NonZero::get);
        let share = worktrees.len().div_ceil(threads).max(4);
        thread::scope(|scope| {
            let workers = worktrees.chunks(share).map(|share| {
                scope.spawn(|| {
                    let batches = share.chunks(LARGEST_BATCH);
                    Vec::from_iter(batches.flat_map(|batch| self.dirty_files_of_batch(batch)))
                })
            });
            Vec::from_iter(workers)
                .into_iter()
                .flat_map(|worker| {
                    worker
                        .join()
                        .unwrap_or_else(|why| panic::resume_unwind(why))
                })
                .collect()
        })
    }

    fn dirty_files_of_batch(&self, batch: &[Worktree]) -> Vec<Answer> {
        let mut usable = batch.to_vec();
        usable.retain(registration::is_usable);
        let mut answers = usable.iter().zip(self.status_of_each(&usable)).peekable();
        let answer = |worktree: &Worktree| match answers.next_if(|(asked, _)| *asked == worktree) {
            Some((_, answer)) => answer,
            None => Err(worktree.gone()),
        };
        batch.iter().map(answer).collect()
    }

    /// Exactly one answer for each worktree.
    fn status_of_each(&self, worktrees: &[Worktree]) -> Vec<Answer> {
        const ACTION: &str = "check for uncommitted changes";
        if worktrees.is_empty() {
            return Vec::new();
        }
        let places =
            (worktrees.iter()).flat_map(|each| [&each.administrative_directory, &each.path]);
        let script = git::program("/bin/sh", &self.settings.confined_environment)
            .directory("/")
            .variable("GIT_OPTIONAL_LOCKS", "0")
            .timeout(STATUS_TIMEOUT)
            .arguments(["-c", STATUS_OF_EACH, "sh"])
            .arguments(places);
        let printed = (self.attempt_confined(ACTION, Purpose::Inspect, worktrees, script))
            .and_then(|output| Ok((output.stderr.clone(), git::succeeded(ACTION, output)?)));
        let (complaints, printed) = match printed {
            Ok(printed) => printed,
            Err(error) if worktrees.len() == 1 => return vec![Err(error)],
            // One bad worktree must not hide the state of the others.
            Err(_) => {
                return worktrees
                    .iter()
                    .map(|each| self.dirty_files(each))
                    .collect();
            }
        };
        let mut entries = printed.split(|byte| *byte == 0);
        let mut complaints = complaints.split(|byte| *byte == 0);
        let answer = |_| {
            let files = (entries.by_ref().take_while(|entry| !entry.is_empty()))
                .map(|entry| String::from_utf8_lossy(entry.get(3..).unwrap_or(entry)).into_owned())
                .collect();
            let status = git::text(entries.next().unwrap_or_default());
            let complaint = git::complaint(complaints.next().unwrap_or_default());
            match status == "0" {
                true => Ok(files),
                false => Err(Error::Git {
                    action: ACTION.into(),
                    cause: format!("git exited with {status} {complaint}"),
                }),
            }
        };
        worktrees.iter().map(answer).collect()
    }

    /// The task's whole change as a patch: committed, staged, modified and untracked. Paths start
    /// with the repo's name, so the patches of several repos can be joined. It is an agent's text:
    /// not yet safe for a terminal.
    pub fn diff(&self, worktree: &Worktree) -> Result<Vec<u8>, Error> {
        let prefixes = [("src", "a"), ("dst", "b")]
            .map(|(side, letter)| format!("--{side}-prefix={letter}/{}/", worktree.repo));
        let script = (self.script_in(worktree, DIFF))
            .argument(self.fork_point(worktree, &worktree.head_revision())?)
            .argument(worktree.common_directory.join("objects"))
            .arguments(prefixes);
        self.confined("read the changes", Purpose::Inspect, worktree, script)
    }

    /// The paths that the commit `head` has changed since it left the default branch. A renamed
    /// file counts under both names. No worktree is entered.
    pub fn changed_paths(&self, worktree: &Worktree, head: &str) -> Result<Vec<String>, Error> {
        let list = (self.git(&worktree.clone))
            .arguments(["diff-tree", "-r", "-z", "--name-only", "--no-renames"])
            .arguments([&self.fork_point(worktree, head)?, head, "--"]);
        let listed = self.host(&format!("list the changes in {}", worktree.repo), list)?;
        Ok(git::entries(&listed).map(git::text).collect())
    }

    /// After a rebase or a merge, what came from the default branch is not the task's change.
    fn fork_point(&self, worktree: &Worktree, head: &str) -> Result<String, Error> {
        let base = &worktree.base_commit;
        let mut fork = None;
        if let Some(reference) = &worktree.default_reference
            && let Some(default) = self.resolve(worktree, reference)?
            && default != *base
            && let Some(head) = self.parse_revision(worktree, head)?
        {
            fork = self.merge_base(worktree, &head, &[base, &default])?;
        }
        Ok(fork.unwrap_or_else(|| base.clone()))
    }
}
