//! Saving everything in a worktree that removing it would lose.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::archive::asides::{self, Aside, Kind};
use crate::archive::git_data::{self, BORROWED, GitData};
use crate::archive::nested::has_modules;
use crate::archive::{Contents, Saved};
use crate::git::{self, registration};
use crate::inspect::presence;
use crate::store::reading;
use crate::{Error, Purpose, Workspaces, Worktree, files};

/// Commits the index and then the files, much as `git stash` would, and leaves the two commits as a
/// pack in the outbox `$2`. It changes nothing in the repository, whose objects are at `$1`. Prints
/// nothing when both match HEAD. Standard input lists the paths to take.
const COMMIT_CHANGES: &str = r#"
outbox=$2
mkdir -p "$outbox/objects/info"
printf '%s\n' "$1" >"$outbox/objects/info/alternates"
export GIT_INDEX_FILE="$outbox/index" GIT_OBJECT_DIRECTORY="$outbox/objects"
export GIT_AUTHOR_NAME=crew GIT_AUTHOR_EMAIL=crew@localhost
export GIT_COMMITTER_NAME=crew GIT_COMMITTER_EMAIL=crew@localhost
save() { git -c lfs.storage="$outbox/lfs" -c core.splitIndex=false -c core.safecrlf=false "$@"; }
cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE"
clean=$(git rev-parse --quiet --verify 'HEAD^{tree}') || :
# An index in the middle of a conflict has no tree. Adding the files, which carry the conflict, ends it.
staged=$(save write-tree 2>/dev/null) || {
  save diff-files -z --name-only --diff-filter=U >"$outbox/unmerged"
  save update-index -z --add --remove --replace --stdin <"$outbox/unmerged"
  staged=$(save write-tree 2>/dev/null) || { staged=$clean; save add --update --sparse; }
}
# Edits that git was told to overlook are still work. A sparse checkout sees to its own flags.
unmark() { git ls-files -z | save update-index -z "$1" --stdin; }
unmark --no-assume-unchanged
[ "$(git config --bool core.sparseCheckout)" = true ] || unmark --no-skip-worktree
save add --all --sparse --pathspec-from-file=- --pathspec-file-nul
files=$(save write-tree)
[ "$files" != "$clean" ] || [ "$staged" != "$clean" ] || exit 0
staged=$(save commit-tree --no-gpg-sign ${clean:+-p HEAD} -m 'Staged changes' "$staged")
commit=$(save commit-tree --no-gpg-sign -p "$staged" -m 'Uncommitted changes' "$files")
printf '%s\n' "$commit" ${clean:+^HEAD} | save pack-objects --quiet --revs --stdout >"$outbox/pack"
echo "$commit""#;

impl Workspaces {
    /// Writes the worktree's references under `prefix`, and changes nothing in the worktree.
    pub(crate) fn save(&self, worktree: &Worktree, prefix: &str) -> Result<Saved, Error> {
        let mut saved = Saved {
            worktree: worktree.clone(),
            ..Saved::default()
        };
        let is_in_place = presence::is_in_place(worktree)?;
        if is_in_place {
            saved.contents = Contents::Whole("git no longer knows the worktree".into());
        }
        let is_registered = registration::is_registered(worktree);
        if is_registered || (worktree.store()).is_some_and(|it| files::may_exist(&it.directory)) {
            // Removal moves this, so what git cannot read there must not pass for damaged or absent.
            files::measure(&git_data::directory(worktree), &[])?;
            saved.git_data = GitData::Damaged;
            saved.keeps_modules = has_modules(worktree);
        }
        match presence::require_clone(worktree).and_then(|()| self.require_lender(worktree)) {
            Err(Error::CloneMissing { .. } | Error::Unregistered { .. }) => return Ok(saved),
            other => other?,
        }
        saved.branch_tip = self.branch_tip(worktree)?;
        let mut asides = Vec::new();
        if is_registered {
            self.finish_migration(worktree)?;
            asides = self.save_registered(&mut saved, is_in_place)?;
        }
        asides.extend(self.left_in_clone(worktree)?.into_iter().map(|id| Aside {
            id,
            kind: Kind::Visited,
        }));
        self.write_references(&mut saved, &asides, prefix)?;
        Ok(saved)
    }

    /// What git refuses to read is not an error: it is kept as plain files.
    fn save_registered(&self, saved: &mut Saved, is_in_place: bool) -> Result<Vec<Aside>, Error> {
        let worktree = &saved.worktree.clone();
        let read = self.publish(worktree).and_then(|_| self.head(worktree));
        let has_head = read.is_ok();
        let read = read.and_then(|head| {
            (saved.head_branch, saved.head) = head;
            match is_in_place {
                true => self.save_contents(saved),
                false => Ok(()),
            }
        });
        match read {
            Err(error @ Error::Git { .. }) if is_in_place => {
                saved.contents = Contents::Whole(error.to_string());
                saved.nested.clear();
                saved.keeps_modules = has_modules(worktree);
            }
            Ok(()) | Err(Error::Git { .. }) => {}
            Err(error) => return Err(error),
        }
        let (asides, is_all) = match self.asides(worktree) {
            Err(Error::Git { .. }) => (Vec::new(), false),
            found => found?,
        };
        let administrative = &worktree.administrative_directory;
        let tips = (worktree.store()).map(|store| reading::tips(worktree, &store, administrative));
        saved.git_data = match tips {
            None => GitData::Copied,
            Some(Ok(tips)) if has_head => {
                saved.branch_tip = tips.branch.or(saved.branch_tip.take());
                if is_all {
                    GitData::Copied
                } else {
                    GitData::OnlyCopy
                }
            }
            Some(Ok(_)) => GitData::OnlyCopy,
            Some(Err(_)) => GitData::Damaged,
        };
        saved.other_work = asides::describe(&asides);
        (saved.other_work).extend(asides::describe_added_worktrees(worktree));
        (saved.other_work).extend(git_data::unfinished_operation(worktree).map(String::from));
        Ok(asides)
    }

    fn write_references(
        &self,
        saved: &mut Saved,
        asides: &[Aside],
        prefix: &str,
    ) -> Result<(), Error> {
        let worktree = &saved.worktree;
        // Nothing else holds the join of a worktree's blockers.
        let is_work = |tip: &&String| **tip != worktree.base_commit || worktree.stack.is_some();
        let branch = saved.branch_tip.iter().filter(is_work);
        let head = (saved.head.iter().filter(is_work))
            .filter(|head| saved.branch_tip.as_ref() != Some(head));
        let mut tips: Vec<_> = (branch.map(|tip| ("branch".to_owned(), tip)))
            .chain(head.map(|tip| ("head".to_owned(), tip)))
            .collect();
        let (stashes, others): (Vec<_>, Vec<_>) =
            asides.iter().partition(|it| it.kind == Kind::Stash);
        for aside @ Aside { id, kind } in others {
            let mut holders = vec![worktree.base_commit.as_str()];
            holders.extend(tips.iter().map(|(_, tip)| tip.as_str()));
            if *kind != Kind::Visited
                || self.merge_base(worktree, id, &holders)?.as_ref() != Some(id)
            {
                tips.push((aside.name(), id));
            }
        }
        let is_doomed = saved.contents == Contents::InGit && !worktree.continues_branch;
        let doomed = worktree.branch.as_deref().filter(|_| is_doomed);
        let commits = Vec::from_iter(tips.iter().map(|(_, tip)| tip.as_str()));
        let unique_commits = self.count_unique(worktree, &commits, doomed)?;
        tips.extend(stashes.iter().map(|stash| (stash.name(), &stash.id)));
        tips.extend((saved.uncommitted.iter()).map(|tip| ("uncommitted".to_owned(), tip)));
        let held = Vec::from_iter(tips.iter().map(|(_, tip)| tip.as_str()));
        let borrowed = match saved.git_data {
            GitData::Absent => None,
            _ => self.borrowed_beyond(worktree, &held)?,
        };
        tips.extend(borrowed.iter().map(|tip| (BORROWED.to_owned(), tip)));
        tips.sort();
        tips.dedup();
        let updates = (tips.iter()).map(|(name, tip)| format!("update {prefix}/{name} {tip}"));
        self.update_references(worktree, &Vec::from_iter(updates))?;
        saved.unique_commits = unique_commits;
        Ok(())
    }

    pub(crate) fn save_contents(&self, saved: &mut Saved) -> Result<(), Error> {
        const ACTION: &str = "save the uncommitted changes";
        let worktree = &saved.worktree;
        if files::is_directory(&worktree.path.join(".git")) {
            saved.contents = Contents::Whole("it has become a repository of its own".into());
            return Ok(());
        }
        let nested = self.nested_work(worktree)?;
        let mut paths = b".\0".to_vec();
        for path in &nested.kept {
            paths.extend([b":(exclude,literal)", path.as_os_str().as_bytes(), b"\0"].concat());
        }
        let script = (self.script_in(worktree, COMMIT_CHANGES).input(paths))
            .variable("LC_ALL", "C")
            .argument(worktree.repository_directory().join("objects"));
        let action = format!("{ACTION} in {}", worktree.repo);
        // A failure may as well be one to write, after which the worktree is kept as plain files.
        let all_read = |stderr: &[u8]| git::require_all_read(&worktree.path, stderr);
        let commit = self.through_outbox(worktree, &action, Purpose::Snapshot, script, all_read)?;
        let commit = Some(git::text(&commit)).filter(|commit| !commit.is_empty());
        if let Some(commit) = &commit {
            if !reading::is_id(commit) {
                let cause = "git did not answer with a commit".into();
                return Err(Error::Git { action, cause });
            }
            self.require_complete(worktree, &[commit])?;
            // The snapshot's large files may be ones that only the store had.
            self.import(worktree, &[commit])?;
        }
        saved.uncommitted = commit;
        saved.keeps_modules = nested.keeps_modules;
        let paths = nested.kept.into_iter().chain(nested.ignored);
        saved.nested = paths.map(OsString::from).collect();
        saved.contents = Contents::InGit;
        Ok(())
    }
}
