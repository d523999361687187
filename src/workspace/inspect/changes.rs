//! What has changed inside a worktree. Only git itself gets filters and sparse checkouts right, and
//! it may run commands that the tree names, so all of this goes through the port.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{panic, slice, thread};

use crate::inspect::overlooked::IndexEntry;
use crate::inspect::presence;
use crate::{Error, Purpose, Workspace, Workspaces, Worktree, files, git};

pub(crate) const ACTION: &str = "check for uncommitted changes";

const STATUS_TIMEOUT: Duration = Duration::from_secs(60);

/// Bounds the mounts that one sandbox needs.
const LARGEST_BATCH: usize = 16;

/// For each pair of arguments, prints the status entries, an empty entry, the exit status, and as one
/// entry the lines of the index that are not plain files. In a sparse checkout git itself notices a
/// skipped file that is present. Git's complaints come between NULs too; capturing them would cost
/// a subshell each. `$0` names the [`Search`].
const STATUS_OF_EACH: &str = r#"
ask() {
  git -C "$tree" --git-dir="$data" --work-tree="$tree" -c core.fsmonitor=false \
    -c core.untrackedCache=false -c sparse.expectFilesOutsideOfPatterns=false "$@"
}
shown() {
  ask status --porcelain -z --no-renames --untracked-files=all --ignore-submodules=none </dev/null
  printf '\000%s\000' $?
}
printf '\000' >&2
while [ $# -gt 0 ]; do
  data=$1 tree=$2 plain=H
  if [ "$0" = Thorough ]; then
    [ ! -f "$data/info/sparse-checkout" ] || [ "$(ask config --bool core.sparseCheckout)" != true ] ||
      plain=HS
    # The index is listed while the status is being worked out.
    { ask ls-files -v --stage --sparse || echo failed; } |
      { grep -av "^[$plain] 1[02]0"; [ $? -le 1 ] || echo failed; } | { shown; cat; }
  else
    shown
  fi
  printf '\000'
  printf '\000' >&2
  shift 2
done"#;

/// Untracked files join the diff through a scratch index, and the one object that this writes goes
/// to a scratch store, so the clone can stay read-only.
const DIFF: &str = r#"
base=$1 objects=$2
shift 2
scratch=$(mktemp -d "${TMPDIR:-/tmp}/crew.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/objects" "$scratch/objects/info"
printf '%s\n' "$objects" > "$scratch/objects/info/alternates"
[ ! -f "$GIT_DIR/index" ] || cp -p "$GIT_DIR/index" "$scratch/index"
export GIT_INDEX_FILE="$scratch/index" GIT_OBJECT_DIRECTORY="$scratch/objects"
git -c core.splitIndex=false add --intent-to-add --sparse --ignore-errors . || :
git -c diff.autoRefreshIndex=false diff --no-color --no-ext-diff --no-textconv --find-renames "$@" "$base" --"#;

/// What is uncommitted in a worktree. Paths are relative to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// The modified, staged and untracked files that `git status` shows.
    pub shown: Vec<String>,
    /// Changes that it does not show, such as an edit to a file marked assume-unchanged.
    pub overlooked: Vec<String>,
}

/// How far to look for changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// As far as `git status` does, at half the cost. It is never grounds for a delivery or a removal.
    Quick,
    Thorough,
}

impl Changes {
    pub fn into_files(self) -> Vec<String> {
        [self.shown, self.overlooked].concat()
    }
}

/// What git says of one repository: a worktree, or a repository inside one.
pub(crate) struct Listing {
    pub files: Vec<PathBuf>,
    /// The entries of the index that have flags, or are submodules.
    pub unusual: Vec<IndexEntry>,
}

type Answer = Result<Changes, Error>;

impl Workspace {
    /// Fails if anything outside the worktrees cannot be read, and so could not be archived.
    pub fn require_readable_loose_files(&self) -> Result<(), Error> {
        let worktrees = Vec::from_iter(self.worktrees.iter().map(|each| each.path.clone()));
        files::measure(&self.directory, &worktrees).map(drop)
    }
}

impl Workspaces {
    /// Every uncommitted file, relative to the worktree. Never takes `index.lock`. An error means
    /// "unknown", never "clean"; only [`Error::Gone`] means that there is no worktree to ask.
    pub fn dirty_files(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let changes = self
            .changes_of_batch(slice::from_ref(worktree), Search::Thorough)
            .remove(0);
        changes.map(Changes::into_files)
    }

    /// The changes of each worktree, in order, with a few calls through the port at once.
    pub fn changes_of_each(&self, worktrees: &[Worktree], search: Search) -> Vec<Answer> {
        let threads = thread::available_parallelism().map_or(2, NonZero::get);
        let share = worktrees.len().div_ceil(threads).max(4);
        thread::scope(|scope| {
            let workers = worktrees.chunks(share).map(|share| {
                scope.spawn(|| {
                    let batches = share.chunks(LARGEST_BATCH);
                    Vec::from_iter(batches.flat_map(|batch| self.changes_of_batch(batch, search)))
                })
            });
            let answers = Vec::from_iter(workers).into_iter().map(|it| it.join());
            answers
                .flat_map(|it| it.unwrap_or_else(|why| panic::resume_unwind(why)))
                .collect()
        })
    }

    /// Exactly one answer for each worktree.
    fn changes_of_batch(&self, batch: &[Worktree], search: Search) -> Vec<Answer> {
        let check = |worktree| {
            presence::require_usable(worktree)?;
            match search {
                Search::Quick => Ok(()),
                Search::Thorough => self.require_lender(worktree),
            }
        };
        let checks = Vec::from_iter(batch.iter().map(check));
        let usable = batch.iter().zip(&checks).filter(|(_, check)| check.is_ok());
        let usable = Vec::from_iter(usable.map(|(worktree, _)| worktree.clone()));
        let places = usable.iter().map(|each| each.repository_at(Path::new("")));
        let together = self.list_each(&usable, &Vec::from_iter(places), search);
        let mut listings = match together {
            Ok(listings) => listings,
            Err(error) if usable.len() == 1 => vec![Err(error)],
            // One bad worktree must not hide the state of the others.
            Err(_) => usable.iter().map(|each| self.list(each)).collect(),
        };
        let answer = |(worktree, check): (&Worktree, Result<(), Error>)| {
            check?;
            let listing = listings.remove(0)?;
            let names =
                |paths: &[PathBuf]| paths.iter().map(|it| it.display().to_string()).collect();
            Ok(Changes {
                overlooked: names(&self.overlooked(worktree, Path::new(""), &listing)?),
                shown: names(&listing.files),
            })
        };
        batch.iter().zip(checks).map(answer).collect()
    }

    pub(crate) fn list(&self, worktree: &Worktree) -> Result<Listing, Error> {
        self.list_inner(worktree, &[PathBuf::new()])?.remove(0)
    }

    /// Exactly one listing for each repository, named by its path in the worktree.
    pub(crate) fn list_inner(
        &self,
        worktree: &Worktree,
        repositories: &[PathBuf],
    ) -> Result<Vec<Result<Listing, Error>>, Error> {
        let places = repositories.iter().map(|each| worktree.repository_at(each));
        self.list_each(
            slice::from_ref(worktree),
            &Vec::from_iter(places),
            Search::Thorough,
        )
    }

    /// Exactly one listing for each git directory and working directory, which lie in `worktrees`.
    fn list_each(
        &self,
        worktrees: &[Worktree],
        places: &[[PathBuf; 2]],
        search: Search,
    ) -> Result<Vec<Result<Listing, Error>>, Error> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let script = git::program("/bin/sh", &self.settings.confined_environment)
            .directory("/")
            .variable("GIT_OPTIONAL_LOCKS", "0")
            .variable("LC_ALL", "C")
            .timeout(STATUS_TIMEOUT)
            .arguments(["-c", STATUS_OF_EACH, &format!("{search:?}")])
            .arguments(places.iter().flatten());
        let purpose = match search {
            Search::Quick => Purpose::Overview,
            Search::Thorough => Purpose::Inspect,
        };
        let output = self.attempt_confined(ACTION, purpose, worktrees, script)?;
        let stderr = output.stderr.clone();
        let printed = git::succeeded(ACTION, output)?;
        let failure = |cause| Error::Git {
            action: ACTION.into(),
            cause,
        };
        // Only the end of a long standard error is kept, and the part that is lost may matter.
        let complaints = Vec::from_iter(stderr.split(|byte| *byte == 0));
        if complaints.len() != places.len() + 2 {
            if let [[_, directory]] = places {
                git::require_all_read(directory, &stderr)?;
            }
            let sample = git::complaint(&stderr);
            return Err(failure(format!("git warned of too much to read: {sample}")));
        }
        let mut entries = printed.split(|byte| *byte == 0);
        let listing = |([_, directory], complaint): (&[PathBuf; 2], &&[u8])| {
            let files = (entries.by_ref().take_while(|entry| !entry.is_empty()))
                .map(|entry| git::path(entry.get(3..).unwrap_or(entry)))
                .collect();
            let status = git::text(entries.next().unwrap_or_default());
            let lines = entries.next().unwrap_or_default();
            let lines = (lines.split(|byte| *byte == b'\n')).filter(|line| !line.is_empty());
            git::require_all_read(directory, complaint)?;
            let complaint = git::complaint(complaint);
            match lines.map(IndexEntry::parse).collect() {
                _ if status != "0" => Err(failure(format!("git exited with {status} {complaint}"))),
                Some(unusual) => Ok(Listing { files, unusual }),
                None => Err(failure(format!("git could not list the index {complaint}"))),
            }
        };
        Ok(places.iter().zip(&complaints[1..]).map(listing).collect())
    }

    /// The task's whole change as a patch: committed, staged, modified and untracked. Paths start
    /// with the repo's name, so the patches of several repos can be joined. It is an agent's text:
    /// not yet safe for a terminal.
    pub fn diff(&self, worktree: &Worktree) -> Result<Vec<u8>, Error> {
        // A change that the clone refuses can still be looked at.
        let head = self.head(worktree).ok().and_then(|(_, head)| head);
        let work = self.work(worktree, head.as_ref().unwrap_or(&worktree.base_commit))?;
        self.diff_from(worktree, &work.base)
    }

    /// The same, from this commit or tree.
    pub fn diff_from(&self, worktree: &Worktree, base: &str) -> Result<Vec<u8>, Error> {
        let script = (self.script_in(worktree, DIFF))
            .argument(base)
            .argument(worktree.repository_directory().join("objects"))
            .arguments(prefixes(worktree));
        self.confined("read the changes", Purpose::Inspect, worktree, script)
    }

    /// The same, up to a commit. No worktree is entered, so no file of the agent's can hide a change.
    pub fn diff_between(&self, repo: &Worktree, base: &str, head: &str) -> Result<Vec<u8>, Error> {
        let diff = (self.git(&repo.clone))
            .arguments([
                "diff-tree",
                "--patch",
                "--find-renames",
                "--no-ext-diff",
                "--no-textconv",
            ])
            .arguments(prefixes(repo))
            .arguments([base, head, "--"]);
        self.host(&format!("read the changes in {}", repo.repo), diff)
    }

    /// The paths of the task's own change up to the commit `head`. No worktree is entered.
    pub fn changed_paths(&self, worktree: &Worktree, head: &str) -> Result<Vec<String>, Error> {
        let paths = self.paths_of(worktree, &self.work(worktree, head)?)?;
        Ok(paths.iter().map(|path| git::text(path)).collect())
    }
}

fn prefixes(worktree: &Worktree) -> [String; 2] {
    [("src", "a"), ("dst", "b")]
        .map(|(side, letter)| format!("--{side}-prefix={letter}/{}/", worktree.repo))
}
