//! How objects cross from a worktree into the clone.
//!
//! A confined command leaves a pack in the worktree's outbox. Once it has ended, git checks each
//! object as it enters the clone, and then that nothing they need is missing.

use std::io::{self, Read};
use std::path::Path;
use std::slice;

use crew_durable::fault_point;
use crew_process::Invocation;

use crate::error::cannot;
use crate::store::{self, reading};
use crate::{Error, Purpose, Workspaces, Worktree, files, git};
use crew_durable::Directory;

/// `--local` leaves out what the clone has already.
const PACK: &str = r#"
git pack-objects --quiet --revs --local --missing=allow-any --stdout >"$1/pack""#;

/// Prints each id on standard input that no remote-tracking branch reaches.
const UNPUSHED: &str = r#"
while read -r id; do
  own=$(git rev-list -1 "$id" --not --remotes --) || own=unknown
  [ -z "$own" ] || echo "$id"
done"#;

/// Git's own limit: a smaller pack is unpacked, so that a clone does not gain a pack for each commit.
const FEWEST_OBJECTS_KEPT_PACKED: u32 = 100;

impl Workspaces {
    /// Brings these commits, tags or trees of the worktree into its clone, with their large files.
    /// Nothing holds them there yet. A worktree without a store has nothing to bring.
    pub fn import(&self, worktree: &Worktree, ids: &[&str]) -> Result<(), Error> {
        let Some(store) = worktree.store().filter(|_| !ids.is_empty()) else {
            return Ok(());
        };
        if self.check_complete(worktree, ids, Fetching::Never).is_err() {
            match self.send(worktree, ids, &[]) {
                // The store lacks some of the history that it has fetched, so the clone fetches that too.
                Err(refusal @ Error::Git { .. })
                    if files::may_exist(&store.inner().join("shallow")) || is_partial(worktree) =>
                {
                    self.fetch_all(worktree).map_err(|_| refusal)?;
                    let tips = self.list_lent(worktree)?.into_values().map(|it| it.commit);
                    self.send(worktree, ids, &Vec::from_iter(tips))?;
                }
                sent => sent?,
            }
        }
        self.import_large_files(worktree, &store.inner())?;
        self.import_large_files(worktree, &store.outer())
    }

    /// The pack stops at the base commit and at `known`, which the clone has.
    fn send(&self, worktree: &Worktree, ids: &[&str], known: &[String]) -> Result<(), Error> {
        let known = known.iter().chain([&worktree.base_commit]);
        let wanted = ids.join("\n") + "\n" + &String::from_iter(known.map(|id| format!("^{id}\n")));
        let pack = self.script_in_store(worktree, PACK).input(wanted);
        let action = format!("bring the commits of {} into its clone", worktree.repo);
        self.through_outbox(worktree, &action, Purpose::Export, pack, |_| Ok(()))?;
        self.require_complete(worktree, ids)
    }

    fn fetch_all(&self, repo: &Worktree) -> Result<(), Error> {
        let remote = &self.settings.remote;
        let fetch = (self
            .git(&repo.clone)
            .timeout(store::publication::BRIEF_FETCH))
        .arguments([
            "fetch",
            "--quiet",
            "--no-write-fetch-head",
            "--no-prune",
            "--no-tags",
        ])
        .arguments(["--no-recurse-submodules", "--", remote]);
        let locks = git::locks(&repo.common_directory);
        let _fetching = locks.fetch.lock();
        self.host(&format!("fetch from {remote}"), fetch).map(drop)
    }

    /// [`Self::import`] for as many as will cross, which it returns.
    pub(crate) fn import_each<'a>(
        &self,
        worktree: &Worktree,
        ids: &[&'a str],
    ) -> Result<Vec<&'a str>, Error> {
        match self.import(worktree, ids) {
            Err(Error::Git { .. }) if ids.len() > 1 => {
                let halves = ids.chunks(ids.len().div_ceil(2));
                let crossed = halves.map(|half| self.import_each(worktree, half));
                Ok(crossed.collect::<Result<Vec<_>, _>>()?.concat())
            }
            Err(Error::Git { .. }) => Ok(Vec::new()),
            imported => imported.map(|()| ids.into()),
        }
    }

    /// Those of a store's commits that it did not fetch or push.
    pub(crate) fn unpushed(&self, worktree: &Worktree, ids: &[&str]) -> Result<Vec<String>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let script = (self.script_in_store(worktree, UNPUSHED)).input(ids.join("\n") + "\n");
        let (action, worktrees) = ("compare branches", slice::from_ref(worktree));
        let output = self.attempt_confined(action, Purpose::Export, worktrees, script)?;
        let printed = git::text(&git::succeeded(action, output)?);
        Ok(printed.lines().map(String::from).collect())
    }

    /// Runs a script whose first argument is an empty directory, and brings into the clone the
    /// `pack` and the `lfs` objects that it leaves there. `check` may refuse its standard error.
    /// Returns what it printed.
    pub(crate) fn through_outbox(
        &self,
        worktree: &Worktree,
        action: &str,
        purpose: Purpose,
        script: Invocation,
        check: impl FnOnce(&[u8]) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let _turn = (worktree.store().map(|it| store::lock(&it.outer()))).transpose()?;
        let outbox = worktree.outbox();
        files::remove(&outbox)?;
        files::create_directory(&outbox)?;
        let cross = || {
            let (script, worktrees) = (script.argument(&outbox), slice::from_ref(worktree));
            let output = self.attempt_confined(action, purpose, worktrees, script)?;
            if output.status.success() {
                check(&output.stderr)?;
            }
            let printed = git::succeeded(action, output)?;
            self.take_pack(worktree, action, &outbox)?;
            self.import_large_files(worktree, &outbox)?;
            Ok(printed)
        };
        let crossed = cross();
        files::remove(&outbox)?;
        crossed
    }

    fn take_pack(&self, repo: &Worktree, action: &str, outbox: &Path) -> Result<(), Error> {
        let (pack, mut header) = (outbox.join("pack"), [0; 12]);
        let opened = Directory::open(outbox).and_then(|it| it.open_file("pack".as_ref()));
        match opened.and_then(|mut file| file.read_exact(&mut header)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => read.map_err(cannot("read", &pack))?,
        }
        let [.., a, b, c, d] = header;
        let is_small = u32::from_be_bytes([a, b, c, d]) < FEWEST_OBJECTS_KEPT_PACKED;
        // Unpacking insists on every object that the pack names, which a partial clone may lack.
        let command = match is_small && !is_partial(repo) {
            true => ["unpack-objects", "-q", "--strict"],
            false => ["index-pack", "--stdin", "--fsck-objects"],
        };
        let mut take = (self.git(&repo.clone))
            .arguments(["-c", "core.fsync=committed"])
            .arguments(command);
        // A shell opens the pack for git, since it may be larger than memory.
        let git = std::mem::replace(&mut take.program, "/bin/sh".into());
        let redirect = ["-c".into(), r#"exec "$@" <"$0""#.into(), pack.into(), git];
        take.arguments.splice(0..0, redirect);
        self.host(action, take)?;
        fault_point("publication_objects_taken");
        Ok(())
    }

    /// Fails unless the clone has all that these objects lead to.
    pub(crate) fn require_complete(&self, repo: &Worktree, ids: &[&str]) -> Result<(), Error> {
        self.check_complete(repo, ids, Fetching::IfPromised)
    }

    /// Those of `ids` that are commits, and complete in the clone.
    pub(crate) fn complete_commits(
        &self,
        repo: &Worktree,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<String>, Error> {
        let names = ids
            .into_iter()
            .map(|id| format!("{}^{{commit}}\n", id.as_ref()));
        let query = (self.git(&repo.clone).input(String::from_iter(names)))
            .variable("GIT_NO_LAZY_FETCH", "1")
            .arguments(["cat-file", "--batch-check=%(objectname)"]);
        let answer = git::text(&self.host(&format!("find commits in {}", repo.repo), query)?);
        let mut commits = Vec::from_iter(answer.lines().filter(|line| reading::is_id(line)));
        let are_complete = |ids: &[&str]| self.check_complete(repo, ids, Fetching::Never).is_ok();
        if !are_complete(&commits) {
            commits.retain(|id| are_complete(&[id]));
        }
        Ok(commits.into_iter().map(String::from).collect())
    }

    fn check_complete(
        &self,
        repo: &Worktree,
        ids: &[&str],
        fetching: Fetching,
    ) -> Result<(), Error> {
        let walk = (self.git(&repo.clone).input(ids.join("\n")))
            .variable("GIT_NO_REPLACE_OBJECTS", "1")
            .arguments(["rev-list", "--quiet", "--objects", "--stdin"])
            // Git has read the ids by now. A reference that is broken or just deleted only lengthens the walk.
            .arguments(["--ignore-missing", "--not", "--all"])
            .argument(format!("{}^{{tree}}", repo.base_commit));
        let walk = match fetching {
            Fetching::Never => walk.variable("GIT_NO_LAZY_FETCH", "1"),
            Fetching::IfPromised => walk,
        };
        let action = format!("bring the commits of {} into its clone", repo.repo);
        self.host(&action, walk).map(drop)
    }
}

fn is_partial(repo: &Worktree) -> bool {
    let packs = files::children(&repo.common_directory.join("objects/pack"));
    (packs.iter()).any(|pack| pack.extension().is_some_and(|it| it == "promisor"))
}

/// Whether a partial clone may ask its remote for an object that it lacks.
#[derive(Clone, Copy)]
enum Fetching {
    Never,
    IfPromised,
}
