//! Finding a worktree's store and clone when its record is out of date.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use crew_types::GitStore;

use crate::error::cannot;
use crate::settings::bare_name;
use crate::store::configuration::quoted;
use crate::store::draft::{alternates, write_alternates};
use crate::store::{self, reading};
use crate::{Error, Workspaces, Worktree, files};

const ALTERNATES: &str = "objects/info/alternates";

impl Workspaces {
    /// The worktree as it is now. It may have been moved into a store since it was recorded, and its
    /// clone may have moved to where its name still finds it.
    pub fn locate(&self, mut worktree: Worktree) -> Worktree {
        let in_store = store::administrative_directory(&worktree);
        if worktree.store().is_none() && files::is_directory(&in_store) {
            worktree.administrative_directory = in_store;
        }
        let Some(store) = worktree.store() else {
            return worktree;
        };
        match self.with_moved_clone(&worktree) {
            Some(moved) if follow(&store, &worktree, &moved).is_ok() => moved,
            _ => worktree,
        }
    }

    /// Only the clone that holds what the store has borrowed counts.
    fn with_moved_clone(&self, worktree: &Worktree) -> Option<Worktree> {
        if files::may_exist(&worktree.common_directory) {
            return None;
        }
        let repositories = self.repositories();
        let names = [worktree.repo.as_str(), bare_name(&worktree.repo)];
        let candidates = names
            .into_iter()
            .flat_map(|name| repositories.candidates(name));
        candidates.into_iter().find_map(|repository| {
            let origin = self.survey(&repository).ok()?;
            let moved = Worktree {
                clone: repository.clone,
                common_directory: origin.template.common_directory,
                ..worktree.clone()
            };
            self.require_lender(&moved).is_ok().then_some(moved)
        })
    }

    /// With no session live, the store borrows from its clone's present place alone.
    pub(super) fn forget_former_clone(&self, worktree: &Worktree) -> Result<(), Error> {
        let Some(store) = worktree.store().filter(|it| it.directory.is_dir()) else {
            return Ok(());
        };
        let common = [&worktree.common_directory];
        let listed = reading::text(&store.inner(), ALTERNATES)?.unwrap_or_default();
        match listed == String::from_utf8_lossy(&alternates(&common)) {
            true => Ok(()),
            false => write_alternates(&store, &common).map_err(cannot("write", &store.inner())),
        }
    }
}

/// Points the store at the clone's new place. A live sandbox still has the clone mounted at the
/// old one, so that stays among the alternates.
fn follow(store: &GitStore, before: &Worktree, after: &Worktree) -> io::Result<()> {
    let (old, new) = (&before.common_directory, &after.common_directory);
    let listed = reading::text(&store.inner(), ALTERNATES).map_err(io::Error::other)?;
    if (listed.unwrap_or_default().as_bytes()).starts_with(&alternates(&[new])) {
        return Ok(());
    }
    let _turn = store::lock(&store.directory).map_err(io::Error::other)?;
    for link in files::children(&store.outer()) {
        if let Ok(target) = fs::read_link(&link)
            && let Ok(name) = target.strip_prefix(old)
        {
            fs::remove_file(&link)?;
            symlink(new.join(name), link)?;
        }
    }
    let file = store.outer().join("config");
    let spelt = |common: &Path| {
        let included = quoted(common.join("config").as_os_str().as_bytes());
        String::from_utf8_lossy(&included).into_owned()
    };
    let config = fs::read_to_string(&file)?.replace(&spelt(old), &spelt(new));
    crew_durable::write(&file, config.as_bytes()).map_err(io::Error::other)?;
    write_alternates(store, &[new, old])
}
