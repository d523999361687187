//! From a checkout to a worktree that an agent can work in: included files, submodules and git's hook.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crew_process::Overflow;

use crate::error::cannot;
use crate::git::{self, warning_if_refused};
use crate::inspect::presence;
use crate::provision::hook;
use crate::{Error, Purpose, Workspaces, Worktree, files};
use crew_durable::Directory;

const INCLUDE_FILE: &str = ".worktreeinclude";

/// Each submodule that the user's clone has is cloned from there, which needs no network and no
/// credentials; git still records its real URL. The last command fetches whatever that left out.
const UPDATE_SUBMODULES: &str = r#"
git config --file .gitmodules --get-regexp '^submodule\..*\.path$' | while read -r key path; do
  name=${key#submodule.} name=${name%.path}
  case /$name/ in */../*) continue ;; esac
  [ -d "$1/$name" ] && git submodule --quiet init -- "$path" || continue
  url=$(git config "submodule.$name.url") || continue
  git -c protocol.file.allow=always -c "url.$1/$name.insteadOf=$url" \
    submodule --quiet update --checkout -- "$path" </dev/null 2>/dev/null || :
done
git submodule --quiet update --init --checkout --recursive"#;

impl Workspaces {
    /// Fills an empty worktree from commits that an agent may have written.
    pub(crate) fn check_out(&self, worktree: &Worktree, branch: Option<&str>) -> Result<(), Error> {
        let checkout = (self.git_in(worktree).tethered())
            .arguments(["checkout", "--quiet", "--force"])
            .arguments(branch)
            .argument("--");
        (self.confined("check out the files", Purpose::Checkout, worktree, checkout)).map(drop)
    }

    /// Copies the clone's ignored files that its `.worktreeinclude` matches. Returns a warning.
    pub(crate) fn copy_included(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        if let Some(checkout) = self.checkout_of_clone(worktree)? {
            return self.copy_included_from(&checkout, worktree).map(|()| None);
        }
        let (repo, branch) = (&worktree.repo, &worktree.default_branch);
        let beside = (worktree.clone.ancestors()).find(|it| !it.ends_with(".bare"));
        let mut places = beside.into_iter().chain([&*worktree.path]);
        Ok(places.any(|it| files::may_exist(&it.join(INCLUDE_FILE))).then(|| {
            format!("{repo} is a bare clone, so its {INCLUDE_FILE} has nothing to copy; put it in a checkout of {branch}, with the files")
        }))
    }

    /// The user's own files: the clone, or a bare clone's checkout of the default branch.
    pub(crate) fn checkout_of_clone(&self, repo: &Worktree) -> Result<Option<PathBuf>, Error> {
        if files::is_directory(&repo.clone.join(".git")) {
            return Ok(Some(repo.clone.clone()));
        }
        let list = (self.git(&repo.clone)).arguments(["worktree", "list", "--porcelain"]);
        let listed = git::text(&self.host(&format!("list the worktrees of {}", repo.repo), list)?);
        let mut entries = listed.split("\n\n");
        if !entries.next().is_some_and(|main| main.ends_with("\nbare")) {
            return Ok(Some(repo.clone.clone()));
        }
        let on_default = format!("branch refs/heads/{}", repo.default_branch);
        let entry = entries.find(|entry| entry.lines().any(|line| line == on_default));
        let path = entry.and_then(|it| it.lines().next()?.strip_prefix("worktree "));
        // An unconfined agent may have switched to the default branch.
        let is_users = |path: &PathBuf| !path.starts_with(files::parent(&repo.workspace_directory));
        Ok(path
            .map(PathBuf::from)
            .filter(|it| it.is_dir() && is_users(it)))
    }

    fn copy_included_from(&self, checkout: &Path, worktree: &Worktree) -> Result<(), Error> {
        let Some(patterns) = self.include_patterns(checkout, worktree)? else {
            return Ok(());
        };
        let action = format!("match {INCLUDE_FILE} in {}", worktree.repo);
        let git = || self.git(checkout);
        let patterns = (patterns.lines())
            .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
            .map(|line| format!("--exclude={}", line.trim_end()));
        let patterns = Vec::from_iter(patterns);
        if patterns.is_empty() {
            return Ok(());
        }
        let list = git().arguments(["ls-files", "-z", "--others", "--ignored"]);
        let matched = self.host(&action, list.arguments(patterns))?;
        let filter = (git().arguments(["check-ignore", "-z", "--stdin"])).input(matched);
        let ignored = self.attempt(&action, filter)?;
        if ignored.status.code() == Some(1) {
            return Ok(());
        }
        let root = presence::open(worktree)?;
        for relative in git::entries(&git::succeeded(&action, ignored)?).map(git::path) {
            let source = checkout.join(&relative);
            match copy_into(&root, &relative, &source) {
                // The branch has something else at that path, perhaps a link that leads outside.
                Err(cause) if Directory::is_taken(&cause) => {}
                copied => copied.map_err(cannot("copy", &source))?,
            }
        }
        Ok(())
    }

    /// The user's own copy comes first: it need not be committed.
    fn include_patterns(
        &self,
        checkout: &Path,
        worktree: &Worktree,
    ) -> Result<Option<String>, Error> {
        let contents = match fs::read(checkout.join(INCLUDE_FILE)) {
            Ok(contents) => Some(contents),
            Err(cause) if !files::means_absent(&cause) => {
                return Err(cannot("read", &checkout.join(INCLUDE_FILE))(cause));
            }
            Err(_) if !files::may_exist(&worktree.path.join(INCLUDE_FILE)) => None,
            Err(_) => self.read_file(worktree, worktree.trusted_commit(), INCLUDE_FILE)?,
        };
        Ok(contents.map(|contents| git::text(&contents).replace('\u{feff}', "")))
    }

    /// A submodule that cannot be fetched is a warning: most tasks never touch it.
    pub(crate) fn update_submodules(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        if !files::may_exist(&worktree.path.join(".gitmodules")) {
            return Ok(None);
        }
        let run = |invocation| {
            let action = "initialise the submodules";
            self.confined(action, Purpose::Submodules, worktree, invocation)
        };
        let locks = git::locks(&worktree.common_directory);
        // Unconfined, this writes the clone's config.
        let registry = locks.registry.lock();
        let initialised = run(self
            .git_in(worktree)
            .arguments(["submodule", "--quiet", "init"]));
        drop(registry);
        let update = (self.script_in(worktree, UPDATE_SUBMODULES).tethered())
            .argument(worktree.common_directory.join("modules"));
        warning_if_refused(initialised.and_then(|_| run(update)))
    }

    /// Runs the hook that `git worktree add` would have run, but confined.
    pub(crate) fn run_post_checkout(
        &self,
        worktree: &Worktree,
        hook: &Path,
    ) -> Result<Option<String>, Error> {
        const RUN: &str = r#"head=$(git rev-parse HEAD) && unset GIT_DIR GIT_WORK_TREE &&
            hook=$(command git rev-parse --git-path hooks/post-checkout) &&
            { [ ! -x "$hook" ] || exec "$(dirname "$hook")/post-checkout" "$1" "$head" 1; }"#;
        if !files::may_exist(&worktree.path.join(hook)) {
            return Ok(None);
        }
        let no_commit = "0".repeat(worktree.base_commit.len());
        let script = (self.script_in(worktree, RUN).tethered())
            .timeout(self.settings.hook_timeout)
            .output_limit(hook::OUTPUT_BYTES, Overflow::KeepEnd)
            .argument(no_commit);
        let action = "run git's post-checkout hook";
        warning_if_refused(self.confined(action, Purpose::Hook, worktree, script))
    }
}

/// A warning if the clone has hooks in a directory that git ignores, as husky's is, and the worktree
/// lacks it. Git would skip them in silence.
pub(super) fn missing_hooks(worktree: &Worktree, any_hook: &Path) -> Option<String> {
    let hooks = any_hook.parent().filter(|it| it.is_relative())?;
    let is_missing =
        worktree.clone.join(hooks).is_dir() && !files::may_exist(&worktree.path.join(hooks));
    is_missing.then(|| {
        let (repo, hooks) = (&worktree.repo, hooks.display());
        format!("The worktree of {repo} has no {hooks}, so its commits run no hooks. Have prepareWorktree install them")
    })
}

fn copy_into(root: &Directory, relative: &Path, source: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    let (directory, name) = root.make_parents(relative)?;
    if metadata.is_symlink() {
        directory.create_link(name, &fs::read_link(source)?)?;
    } else if metadata.is_file() {
        let mut copy = directory.create_file(name, metadata.permissions().mode())?;
        io::copy(&mut File::open(source)?, &mut copy)?;
    }
    Ok(())
}
