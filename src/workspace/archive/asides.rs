//! Finds the commits that may be work although neither the task branch nor HEAD has them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crew_types::GitStore;

use crate::archive::counted;
use crate::store::lent::LentReferences;
use crate::store::{Held, reading};
use crate::{Error, Workspaces, Worktree, files, git};

/// Below an archive's prefix.
pub(crate) const STASHES: &str = "stash";
/// File systems allow 255 bytes, and git adds `.lock`.
const LONGEST_NAME: usize = 200;

/// A commit that may be work.
pub(crate) struct Aside {
    pub id: String,
    pub kind: Kind,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    Stash,
    /// A branch, tag or other reference that the agent made or moved, by its full name.
    Reference(String),
    /// A HEAD was here when it switched away. Unlike the rest of its reflog, which is amended and
    /// rebased drafts, this may be the only trace of finished work.
    Visited,
}

impl Aside {
    /// Its name below an archive's prefix. It is one level deep, so that no two names can clash.
    pub fn name(&self) -> String {
        let flat = |name: &str| {
            name.replace('%', "%25")
                .replace('+', "%2B")
                .replace('/', "+")
        };
        match &self.kind {
            Kind::Stash => format!("{STASHES}/{}", self.id),
            Kind::Reference(name) if flat(name).len() <= LONGEST_NAME => {
                match name.strip_prefix("refs/heads/") {
                    Some(branch) => format!("branches/{}", flat(branch)),
                    None => format!("other/{}", flat(name.strip_prefix("refs/").unwrap_or(name))),
                }
            }
            _ => format!("visited/{}", self.id),
        }
    }
}

/// The reference that [`Aside::name`] was made from, if it was made from one.
pub(crate) fn original_name(name: &str) -> Option<String> {
    let flat = match name.split_once('/')? {
        ("branches", branch) => format!("refs+heads+{branch}"),
        ("other", other) => format!("refs+{other}"),
        _ => return None,
    };
    let name = flat
        .replace('+', "/")
        .replace("%2B", "+")
        .replace("%25", "%");
    git2::Reference::is_valid_name(&name).then_some(name)
}

/// Words for the stashes and references among `asides`.
pub(crate) fn describe(asides: &[Aside]) -> Vec<String> {
    const MOST_NAMED: usize = 5;
    let name = |aside: &Aside| match &aside.kind {
        Kind::Reference(name) => Some(
            (name
                .strip_prefix("refs/heads/")
                .map(|it| format!("the branch {it}")))
            .or(name
                .strip_prefix("refs/tags/")
                .map(|it| format!("the tag {it}")))
            .unwrap_or(name.clone()),
        ),
        _ => None,
    };
    let mut words = Vec::from_iter(asides.iter().filter_map(name));
    if words.len() > MOST_NAMED {
        let more = words.split_off(MOST_NAMED).len();
        words.push(counted(more, "other reference"));
    }
    match asides.iter().filter(|it| it.kind == Kind::Stash).count() {
        0 => {}
        1 => words.insert(0, "1 stash".into()),
        count => words.insert(0, format!("{count} stashes")),
    }
    words
}

/// The administrative directories of the worktrees that the agent or a person has added to a store.
pub(crate) fn added_worktrees(worktree: &Worktree) -> Vec<PathBuf> {
    let sides = worktree
        .store()
        .into_iter()
        .flat_map(|store| [store.inner(), store.outer()]);
    let all = sides.flat_map(|side| files::children(&side.join("worktrees")));
    all.filter(|it| !it.ends_with(worktree.workspace_name()))
        .collect()
}

/// Words for those worktrees.
pub(crate) fn describe_added_worktrees(worktree: &Worktree) -> Vec<String> {
    let describe = |directory: PathBuf| {
        let link = reading::text(&directory, "gitdir").ok()??;
        let path = files::parent(Path::new(link.trim_end()))
            .display()
            .to_string();
        Some(format!("the git data of the worktree {path:?}"))
    };
    added_worktrees(worktree)
        .into_iter()
        .filter_map(describe)
        .collect()
}

impl Workspaces {
    /// The worktree's stashes, other references and visited commits, brought into the clone. Also
    /// says whether the clone took them all.
    pub(crate) fn asides(&self, worktree: &Worktree) -> Result<(Vec<Aside>, bool), Error> {
        let (mut asides, mut stashes, mut visited) = (Vec::new(), BTreeSet::new(), Vec::new());
        let mut directories = added_worktrees(worktree);
        for added in &directories {
            let head = reading::text(added, "HEAD")?.map(|head| head.trim().to_owned());
            visited.extend(head.filter(|head| reading::is_id(head)));
        }
        directories.push(worktree.administrative_directory.clone());
        for directory in &directories {
            stashes.extend(self.autostashes(worktree, directory)?);
            visited.extend(self.visited(worktree, directory)?);
        }
        if let Some(store) = worktree.store() {
            let logged = reading::log(&store.inner(), "logs/refs/stash")?;
            let mut references = reading::references(&store)?;
            stashes.extend(logged.into_iter().map(|entry| entry.after));
            stashes.extend(references.remove("refs/stash"));
            asides = self.own_references(worktree, &store, references)?;
        } else {
            stashes.extend(self.old_stashes(worktree)?.into_iter().map(|it| it.commit));
        }
        asides.extend(stashes.into_iter().map(|id| Aside {
            id,
            kind: Kind::Stash,
        }));
        asides.extend(visited.into_iter().map(|id| Aside {
            id,
            kind: Kind::Visited,
        }));

        let ids = Vec::from_iter(asides.iter().map(|it| it.id.as_str()));
        let taken = match worktree.store() {
            Some(_) => Vec::from_iter(
                self.import_each(worktree, &ids)?
                    .into_iter()
                    .map(String::from),
            ),
            None if ids.is_empty() => Vec::new(),
            None => self.complete_commits(worktree, ids)?,
        };
        let count = asides.len();
        asides.retain(|it| taken.contains(&it.id));
        let is_all = asides.len() == count;
        Ok((asides, is_all))
    }

    /// Those that came neither from the clone nor from a remote.
    fn own_references(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        references: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Vec<Aside>, Error> {
        let (known, task_branch) = (LentReferences::read(store)?, worktree.branch_reference());
        let mut own = Vec::from_iter(references.into_iter().filter(|(name, id)| {
            !(name.starts_with("refs/remotes/")
                || task_branch.as_ref() == Some(name)
                || known.knows(name, id))
        }));
        let ids = Vec::from_iter(own.iter().map(|(_, id)| id.as_str()));
        match self.unpushed(worktree, &ids) {
            Ok(unpushed) => own.retain(|(_, id)| unpushed.contains(id)),
            Err(Error::Git { .. }) => {}
            Err(error) => return Err(error),
        }
        let aside = |(name, id)| Aside {
            id,
            kind: Kind::Reference(name),
        };
        Ok(own.into_iter().map(aside).collect())
    }

    /// What `--autostash` has put aside for a rebase or merge that has not ended. `directory` is
    /// an administrative one.
    pub(crate) fn autostashes(
        &self,
        worktree: &Worktree,
        directory: &Path,
    ) -> Result<Vec<String>, Error> {
        let mut found = Vec::new();
        for file in [
            "rebase-merge/autostash",
            "rebase-apply/autostash",
            "MERGE_AUTOSTASH",
        ] {
            found.extend(reading::text(directory, file)?.map(|id| id.trim().to_owned()));
        }
        if worktree.store().is_none() && git::is_reftable(directory) {
            let revision = worktree
                .head_revision()
                .replace("/HEAD", "/MERGE_AUTOSTASH");
            found.extend(self.parse_revision(worktree, &revision)?);
        }
        found.retain(|id| reading::is_id(id));
        Ok(found)
    }

    /// The commits of [`Kind::Visited`], newest first.
    fn visited(&self, worktree: &Worktree, directory: &Path) -> Result<Vec<String>, Error> {
        let left: Vec<String> = if worktree.store().is_some() {
            let log = reading::log(directory, "logs/HEAD")?;
            let switches = log
                .into_iter()
                .rev()
                .filter(|it| it.message.starts_with("checkout: "));
            switches.map(|entry| entry.before).collect()
        } else {
            let log = (self.git(&worktree.clone))
                .arguments(["log", "--walk-reflogs", "--format=%H %gs"])
                .arguments([&worktree.head_revision(), "--"]);
            // It fails on a branch without commits, which has no reflog to walk.
            let log = git::text(&self.attempt("read the reflog", log)?.stdout);
            let entries = log
                .lines()
                .map(|line| line.split_once(' ').unwrap_or((line, "")));
            let switches = (entries.clone().zip(entries.skip(1)))
                .filter(|((_, reason), _)| reason.starts_with("checkout: "));
            switches.map(|(_, (before, _))| before.into()).collect()
        };
        let mut seen = BTreeSet::new();
        let is_new = |id: &String| id.bytes().any(|digit| digit != b'0') && seen.insert(id.clone());
        Ok(left.into_iter().filter(is_new).collect())
    }

    /// The commits that the clone alone has for a store: a branch that could not be published, and
    /// a HEAD that was elsewhere. They matter once the store is lost.
    pub(crate) fn left_in_clone(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let tips = [Held::Unpublished, Held::Head]
            .map(|it| self.resolve(worktree, &it.reference(worktree)));
        tips.into_iter().filter_map(Result::transpose).collect()
    }
}
