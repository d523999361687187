//! Works out the file system that a policy describes: which mounts and links, in which order.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crew_process::Environment;

use crate::linux::live_mount::is_real;
use crate::policy::redaction::redact_bytes;
use crate::{Error, GitGrant, Mount, Policy};

const MAXIMUM_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Bind {
        source: PathBuf,
        writable: bool,
    },
    Link(PathBuf),
    /// A read-only file with these contents.
    Contents(Vec<u8>),
    /// An empty read-only directory, in which deeper mounts find their place.
    Empty,
    /// An empty writable directory that ends with the sandbox.
    Temporary,
    Directory,
    Devices,
    Processes,
}

/// Paths sort parents first, which is the order to mount them in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub nodes: BTreeMap<PathBuf, Node>,
    /// Confined processes write below these, so a link there is never followed.
    writable: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

struct Resolved {
    real: PathBuf,
    /// Each link that was passed, and its contents.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    /// Everything but the git grants and the finishing touches.
    pub fn new(policy: &Policy, environment: &Environment) -> Result<Self, Error> {
        let mounts = policy.mounts.iter().filter(|mount| mount.writable);
        let writable = (policy.writable.iter())
            .chain(mounts.map(|mount| &mount.source))
            .chain(policy.git.iter().flat_map(|grant| &grant.worktree));
        let mut layout = Self {
            nodes: BTreeMap::new(),
            writable: writable
                .filter_map(|path| Some(resolve(path)?.real))
                .collect(),
            hidden: covered(policy)?,
        };
        for (path, node) in [
            ("/tmp", Node::Temporary),
            ("/dev", Node::Devices),
            ("/dev/shm", Node::Temporary),
            ("/proc", Node::Processes),
        ] {
            layout.nodes.insert(path.into(), node);
        }
        if let Some(home) = policy.home.as_deref().and_then(resolve) {
            layout.add_links(home.links);
            layout.nodes.entry(home.real).or_insert(Node::Directory);
        }
        for (paths, writable) in [(&policy.readable, false), (&policy.writable, true)] {
            for path in paths {
                match layout.follow(path, false) {
                    Ok(Some(real)) => layout.bind(real.clone(), real, writable),
                    // A toolchain may well be linked from inside a writable directory, where it is visible as it is.
                    Err(error) if writable => return Err(error),
                    _ => {}
                }
            }
        }
        // What is already readable stays so; a read-only island in a writable directory would not survive a rename.
        for file in &policy.redacted {
            if let (Ok(Some(real)), Ok(contents)) = (layout.follow(file, false), fs::read(file))
                && layout.backing(&real).is_none()
            {
                layout
                    .nodes
                    .insert(real, Node::Contents(redact_bytes(&contents, environment)));
            }
        }
        Ok(layout)
    }

    /// The grant with its real paths. The links that lead to them are added, so that both spellings work inside.
    pub fn admit(&mut self, grant: &GitGrant) -> Result<GitGrant, Error> {
        let mut real = |path: &Path| {
            self.follow(path, true)?
                .ok_or_else(|| Error::at(path)(std::io::ErrorKind::NotFound.into()))
        };
        Ok(GitGrant {
            common_directory: real(&grant.common_directory)?,
            administrative_directory: real(&grant.administrative_directory)?,
            worktree: grant.worktree.as_deref().map(&mut real).transpose()?,
            store: grant.store.as_deref().map(&mut real).transpose()?,
            ..grant.clone()
        })
    }

    /// The writable directories between a grant and `path`. Mounted on themselves, they cannot be renamed, so the
    /// path keeps leading to what was mounted there.
    pub fn anchors(&self, path: &Path) -> Vec<Mount> {
        let is_movable = |directory: &&Path| {
            !self.nodes.contains_key(*directory)
                && self.backing(directory) == Some((directory.to_path_buf(), true))
        };
        let mut anchors: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(is_movable)
            .map(|directory| Mount::writable(directory, directory))
            .collect();
        anchors.reverse();
        anchors
    }

    pub fn mount(&mut self, mount: &Mount) -> Result<(), Error> {
        let resolved = resolve(&mount.source)
            .ok_or_else(|| Error::at(&mount.source)(std::io::ErrorKind::NotFound.into()))?;
        self.check(&resolved, false)?;
        let target = self.place(&mount.target)?;
        self.bind(target, resolved.real, mount.writable);
        Ok(())
    }

    /// The read-only mount that would show `source` at `target`, or at its own path, unless something shows there
    /// already or it would uncover a hidden path.
    pub fn missing(&mut self, source: &Path, target: Option<&Path>) -> Option<Mount> {
        let real = self.follow(source, false).ok()??;
        let target = target.unwrap_or(&real);
        let is_below = |path: &PathBuf| path.starts_with(target);
        let is_in_the_way =
            self.backing(target).is_some() || self.nodes.keys().chain(&self.hidden).any(is_below);
        (!is_in_the_way).then(|| Mount::read_only(&real, target))
    }

    pub fn finish(&mut self) {
        self.hide();
        // Directories made in the private /tmp to hold mounts would be writable, and writes there would vanish.
        let temporary = Path::new("/tmp");
        if self.nodes.get(temporary) == Some(&Node::Temporary) {
            let tops = self.nodes.keys().filter_map(|path| {
                Some(temporary.join(path.strip_prefix(temporary).ok()?.iter().next()?))
            });
            for top in tops.collect::<Vec<_>>() {
                if matches!(self.nodes.get(&top), None | Some(Node::Directory)) {
                    self.nodes.insert(top, Node::Empty);
                }
            }
        }
        // Every mount costs bubblewrap a reading of the whole mount table.
        let paths: Vec<_> = self.nodes.keys().cloned().collect();
        for path in paths {
            let Some(node) = self.nodes.remove(&path) else {
                continue;
            };
            let is_redundant = match (&node, self.backing(&path)) {
                (Node::Link(_) | Node::Directory, Some(_)) => true,
                (Node::Bind { source, writable }, Some((shown, false))) => {
                    !writable && *source == shown
                }
                _ => false,
            };
            if !is_redundant {
                self.nodes.insert(path, node);
            }
        }
    }

    fn bind(&mut self, target: PathBuf, source: PathBuf, writable: bool) {
        self.nodes.insert(target, Node::Bind { source, writable });
    }

    fn hide(&mut self) {
        self.hidden.sort();
        for path in self.hidden.clone() {
            if self.backing(&path).is_some_and(|(shown, _)| shown == path) {
                for anchor in self.anchors(&path) {
                    self.bind(anchor.target, anchor.source, true);
                }
                if path.is_dir() {
                    self.nodes.insert(path, Node::Empty);
                } else {
                    self.bind(path, "/dev/null".into(), false);
                }
            }
        }
    }

    /// The host path that shows at `path` inside, and whether it is writable.
    fn backing(&self, path: &Path) -> Option<(PathBuf, bool)> {
        let mounted = |ancestor| {
            self.nodes
                .get(ancestor)
                .filter(|node| !matches!(node, Node::Directory | Node::Link(_)))
                .map(|node| (ancestor, node))
        };
        match path.ancestors().find_map(mounted)? {
            (top, Node::Bind { source, writable }) => Some((
                source.iter().chain(path.strip_prefix(top).ok()?).collect(),
                *writable,
            )),
            _ => None,
        }
    }

    fn follow(&mut self, path: &Path, strictly: bool) -> Result<Option<PathBuf>, Error> {
        let Some(resolved) = resolve(path) else {
            return Ok(None);
        };
        self.check(&resolved, strictly)?;
        self.add_links(resolved.links);
        Ok(Some(resolved.real))
    }

    /// Hidden directories hold the user's own links, to bundles or a todo file, but also workspaces. A worktree is
    /// the one grant that lies in what another sandbox can write, so only it is checked `strictly`.
    fn check(&self, resolved: &Resolved, strictly: bool) -> Result<(), Error> {
        let hidden = self.hidden.iter().filter(|_| strictly);
        let untrusted = self.writable.iter().chain(hidden);
        let is_planted = |link: &Path| untrusted.clone().any(|root| link.starts_with(root));
        match resolved.links.iter().find(|(link, _)| is_planted(link)) {
            Some((link, _)) => Err(Error::PlantedLink(link.clone())),
            None => Ok(()),
        }
    }

    fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>) {
        for (link, contents) in links {
            self.nodes.entry(link).or_insert(Node::Link(contents));
        }
    }

    /// Where a target really is inside. bubblewrap would follow a planted link while it still sees the host.
    fn place(&self, target: &Path) -> Result<PathBuf, Error> {
        let mut planted = None;
        let resolved = walk(target, |path| {
            match (self.nodes.get(path), self.backing(path)) {
                (Some(Node::Link(contents)), _) => Some(contents.clone()),
                (_, Some((shown, writable))) => {
                    let contents = fs::read_link(&shown).ok()?;
                    planted = planted.take().or(writable.then_some(shown));
                    Some(contents)
                }
                _ => None,
            }
        });
        match (planted, resolved) {
            (None, Some(resolved)) => Ok(resolved.real),
            (planted, _) => Err(Error::PlantedLink(
                planted.unwrap_or_else(|| target.to_owned()),
            )),
        }
    }
}

/// The real paths to cover: the hidden ones, and each directory that keeps crew from finding a hidden or read-only
/// one. A confined process that can write there could make that directory searchable again.
fn covered(policy: &Policy) -> Result<Vec<PathBuf>, Error> {
    let mut covered = Vec::new();
    for path in &policy.hidden {
        let path = std::path::absolute(path).map_err(Error::at(path))?;
        match resolve(&path) {
            Some(resolved) => covered.push(resolved.real),
            None => covered.extend(obstacle(&path)?),
        }
    }
    for path in policy.readable.iter().filter(|path| path.is_absolute()) {
        covered.extend(obstacle(path)?);
    }
    Ok(covered)
}

/// The directory on the way to `path` that cannot be searched. `None` when the path leads somewhere, or certainly
/// leads nowhere.
fn obstacle(path: &Path) -> Result<Option<PathBuf>, Error> {
    let Err(error) = path.metadata() else {
        return Ok(None);
    };
    match error.raw_os_error() {
        // The system is never asked about a path that holds a NUL.
        None | Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => Ok(None),
        Some(libc::EACCES) => walk(path, |path| fs::read_link(path).ok())
            .and_then(|found| Some(found.real.ancestors().find(|it| is_real(it))?.to_owned()))
            .map(Some)
            .ok_or_else(|| Error::at(path)(error)),
        Some(_) => Err(Error::at(path)(error)),
    }
}

fn resolve(path: &Path) -> Option<Resolved> {
    if path.is_relative() || !path.exists() {
        return None;
    }
    walk(path, |path| fs::read_link(path).ok())
}

fn walk(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> Option<Resolved> {
    let mut resolved = Resolved {
        real: PathBuf::from("/"),
        links: Vec::new(),
    };
    let mut rest = path.to_owned();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            return Some(resolved);
        };
        let mut remaining = components.as_path().to_owned();
        match component {
            Component::RootDir => resolved.real = PathBuf::from("/"),
            Component::ParentDir => drop(resolved.real.pop()),
            Component::Normal(name) => {
                let next = resolved.real.join(name);
                match read_link(&next) {
                    Some(_) if resolved.links.len() == MAXIMUM_LINKS => return None,
                    Some(contents) => {
                        remaining = contents.join(remaining);
                        resolved.links.push((next, contents));
                    }
                    None => resolved.real = next,
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = remaining;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_directory_that_cannot_be_searched_is_covered_in_place_of_what_it_holds() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let closed = ["a", "b", "c"].map(|name| root.join(name));
        let set_mode = |path: &Path, mode| {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        };
        set_mode(&root, 0o755);
        symlink("b/inner", root.join("link")).unwrap();
        for directory in &closed {
            fs::create_dir_all(directory.join("inner")).unwrap();
            set_mode(directory, 0);
        }
        let policy = Policy {
            writable: vec![root.clone()],
            hidden: ["a/inner", "link", "missing/inner"]
                .map(|name| root.join(name))
                .into(),
            readable: vec![root.join("c/inner")],
            ..Policy::default()
        };

        // File modes do not stop root, so this thread alone acts as another user.
        let user = nix::unistd::setfsuid(65_534.into());
        let layout = Layout::new(&policy, &Environment::new());
        nix::unistd::setfsuid(user);

        let mut layout = layout.unwrap();
        layout.finish();
        closed.iter().for_each(|path| set_mode(path, 0o700));
        for directory in &closed {
            assert_eq!(layout.nodes.get(directory), Some(&Node::Empty));
        }
        assert_eq!(layout.backing(&root), Some((root.clone(), true)));
    }
}
