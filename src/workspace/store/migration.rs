//! Moves a worktree that belongs to the clone into a store, so that it can be confined.
//!
//! Such a worktree was made with the sandbox off, or by a version of crew without stores. The store
//! appears whole, with a mark that stays until the clone has forgotten the worktree.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use crew_durable::fault_point;

use crate::archive::{MODULES, git_data};
use crate::error::cannot;
use crate::git::registration::{self, Start};
use crate::inspect::presence;
use crate::store;
use crate::store::creation::Seed;
use crate::store::stashes::Stash;
use crate::{Error, Purpose, Workspaces, Worktree, files, git};

const UNFINISHED: &str = "migrating";

impl Workspaces {
    /// The worktree, in a store if it is to be confined. No session may be live in it. It can be
    /// repeated after a crash, and [`Self::locate`] finds the store until the record has it.
    pub fn ready_to_confine(&self, worktree: &Worktree) -> Result<Worktree, Error> {
        let mut worktree = self.locate(worktree.clone());
        if !self.can_write_in(&worktree) && registration::is_usable(&worktree) {
            let _migrating = store::lock(&worktree.workspace_directory)?;
            worktree = self.locate(worktree);
            if let (None, Some(seed)) = (worktree.store(), self.seed(&worktree)?) {
                worktree.administrative_directory = self.move_into_store(&worktree, &seed)?;
                fault_point("migration_store_placed");
            }
        }
        self.finish_migration(&worktree)?;
        self.forget_former_clone(&worktree)?;
        Ok(worktree)
    }

    /// Whether a command that writes can run in the worktree as it is.
    pub fn can_write_in(&self, worktree: &Worktree) -> bool {
        !self.settings.confines || worktree.store().is_some()
    }

    /// Returns the new administrative directory.
    fn move_into_store(&self, worktree: &Worktree, seed: &Seed) -> Result<PathBuf, Error> {
        let old = &worktree.administrative_directory;
        let (branch, head) = self.head(worktree)?;
        let start = match (&branch, &head) {
            (Some(name), _) => Start::Branch(name),
            (None, head) => Start::Detached(head.as_ref().unwrap_or(&worktree.base_commit)),
        };
        registration::clear_staging(worktree)?;
        git::stale_locks::wait_out(worktree);
        let draft = self.draft_store(worktree, start, seed, |_| Ok(()))?;
        let mut stashes = self.old_stashes(worktree)?;
        if git::is_reftable(old) {
            // A store cannot read the table that holds this worktree's reflog and autostash.
            self.rescue_detached_commits(worktree)?;
            let message = String::from("autostash");
            let autostashes = self.autostashes(worktree, old)?.into_iter();
            stashes.extend(autostashes.map(|commit| Stash {
                commit,
                message: message.clone(),
            }));
        }
        self.add_stashes(worktree, &draft, stashes)?;
        self.hold_since(
            worktree,
            self.named_commits(worktree)?.iter().map(String::as_str),
        )?;
        git_data::put_back(old, &draft.administrative_directory)?;
        for name in [MODULES, registration::UNPREPARED] {
            if files::exists(&old.join(name))? {
                files::copy(&old.join(name), &draft.administrative_directory.join(name))?;
            }
        }
        let settings = self.old_sandbox_file(worktree, "git-settings");
        let settings = settings.and_then(|file| fs::read(file).ok());
        let config = draft.store.inner().join("config");
        (OpenOptions::new().append(true).open(&config))
            .and_then(|mut config| config.write_all(&settings.unwrap_or_default()))
            .and_then(|()| fs::write(draft.store.directory.join(UNFINISHED), ""))
            .map_err(cannot("write", &config))?;
        // The clone is about to lose the only other copy.
        files::sync_tree(&draft.store.directory)?;
        let moved = draft.put_in_place(worktree)?;
        files::sync(files::parent(&worktree.workspace_directory))?;
        Ok(moved)
    }

    pub(crate) fn finish_migration(&self, worktree: &Worktree) -> Result<(), Error> {
        let mark = worktree.place_for_store().directory.join(UNFINISHED);
        if worktree.store().is_none() || !files::exists(&mark)? {
            return Ok(());
        }
        let is_in_place = presence::is_in_place(worktree)?;
        if is_in_place {
            let link = registration::line("gitdir: ", &worktree.administrative_directory);
            let written = presence::open(worktree)?.replace(".git".as_ref(), &link);
            written.map_err(cannot("write", &worktree.path.join(".git")))?;
            fault_point("migration_linked");
        }
        if let Some(old) = registration::find_in_clone(worktree, &worktree.path) {
            self.drop_old_stashes(worktree, &old)?;
            registration::forget(worktree, &old)?;
            fault_point("migration_clone_forgot");
        }
        if is_in_place {
            self.reconnect_submodules(worktree)?;
        }
        registration::clear_staging(worktree)?;
        files::remove(&mark)
    }

    /// A submodule finds its git directory by a relative path, which a move has broken. Where git
    /// cannot mend that, the dirty check will say so.
    pub(crate) fn reconnect_submodules(&self, worktree: &Worktree) -> Result<(), Error> {
        if !files::is_directory(&worktree.administrative_directory.join(MODULES)) {
            return Ok(());
        }
        let absorb = (self.git_in(worktree)).arguments(["submodule", "--quiet", "absorbgitdirs"]);
        let absorbed = self.confined(
            "reconnect the submodules",
            Purpose::Submodules,
            worktree,
            absorb,
        );
        git::warning_if_refused(absorbed).map(drop)
    }
}
