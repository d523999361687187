//! From a checkout to a worktree that an agent can work in: included files, submodules and git's hook.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crew_process::Overflow;
use serde::Deserialize;

use crate::error::cannot;
use crate::git::{self, warning_if_refused};
use crate::inspect::presence;
use crate::provision::hook;
use crate::{Error, Purpose, RepositorySettings, Workspaces, Worktree, files};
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

/// `.groundcrew/config.json`. Keys that other tools or later versions add are ignored.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RepositoryConfig {
    hooks: Hooks,
    verify_commands: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hooks {
    prepare_worktree: Option<String>,
}

impl Workspaces {
    /// The settings in force for a worktree: its repo's `.groundcrew/config.json` as of the base
    /// commit, so that an agent's edits do not count, then the per-repo settings, then the
    /// workspace-wide ones.
    pub fn repository_settings(&self, worktree: &Worktree) -> Result<RepositorySettings, Error> {
        let configured = self.settings.for_repository(&worktree.repo);
        let file = self.read_file(worktree, &worktree.base_commit, ".groundcrew/config.json")?;
        let Some(file) = file else {
            return Ok(configured);
        };
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
        let own: RepositoryConfig =
            serde_json::from_slice(file).map_err(|cause| Error::RepositoryConfig {
                repo: worktree.repo.clone(),
                cause: cause.to_string(),
            })?;
        Ok(RepositorySettings {
            prepare_worktree: own.hooks.prepare_worktree.or(configured.prepare_worktree),
            verify_commands: own.verify_commands.or(configured.verify_commands),
            ..configured
        })
    }

    /// Fills an empty worktree from commits that an agent may have written.
    pub(crate) fn check_out(&self, worktree: &Worktree, branch: Option<&str>) -> Result<(), Error> {
        let checkout = (self.git_in(worktree).tethered())
            .arguments(["checkout", "--quiet", "--force"])
            .arguments(branch)
            .argument("--");
        (self.confined("check out the files", Purpose::Checkout, worktree, checkout)).map(drop)
    }

    /// Copies the clone's ignored files that its `.worktreeinclude` matches.
    pub(crate) fn copy_included(&self, worktree: &Worktree) -> Result<(), Error> {
        let Some(patterns) = self.include_patterns(worktree)? else {
            return Ok(());
        };
        let action = format!("match {INCLUDE_FILE} in {}", worktree.repo);
        let git = || self.git(&worktree.clone);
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
            let source = worktree.clone.join(&relative);
            match copy_into(&root, &relative, &source) {
                // The branch has something else at that path, perhaps a link that leads outside.
                Err(cause) if Directory::is_taken(&cause) => {}
                copied => copied.map_err(cannot("copy", &source))?,
            }
        }
        Ok(())
    }

    /// The user's own copy comes first: it need not be committed.
    fn include_patterns(&self, worktree: &Worktree) -> Result<Option<String>, Error> {
        let contents = match fs::read(worktree.clone.join(INCLUDE_FILE)) {
            Ok(contents) => Some(contents),
            Err(cause) if !files::means_absent(&cause) => {
                return Err(cannot("read", &worktree.clone.join(INCLUDE_FILE))(cause));
            }
            Err(_) if !files::may_exist(&worktree.path.join(INCLUDE_FILE)) => None,
            Err(_) => self.read_file(worktree, &worktree.base_commit, INCLUDE_FILE)?,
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
