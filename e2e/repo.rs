//! Real clones with local bare remotes.

use crate::{Output, Run, Scenario, text, wait_until, write};
use std::path::{Path, PathBuf};

/// A clone under the base directory.
pub struct Repo<'a> {
    scenario: &'a Scenario,
    name: String,
    pub path: PathBuf,
    /// Its bare `origin`, which does not exist for [`Scenario::local_repo`].
    pub remote: PathBuf,
}

impl Scenario {
    /// A clone whose `main` has one commit, with `README.md`. The name may be `owner/name`.
    pub fn repo(&self, name: &str) -> Repo<'_> {
        self.repo_on(name, "main")
    }

    /// Like [`Scenario::repo`], with another default branch.
    pub fn repo_on(&self, name: &str, branch: &str) -> Repo<'_> {
        let repo = self.local_repo(name, branch);
        let remote = text(&repo.remote);
        repo.git(["clone", "--bare", "--template=", ".", &remote]);
        repo.git(["remote", "add", "origin", &remote]);
        repo.git(["fetch", "origin"]);
        repo.git(["remote", "set-head", "origin", branch]);
        repo
    }

    /// A repo with no remote.
    pub fn local_repo(&self, name: &str, branch: &str) -> Repo<'_> {
        let repo = Repo {
            scenario: self,
            name: name.into(),
            path: self.base_directory().join(name),
            remote: self.root().join(format!("remotes/{name}.git")),
        };
        self.git(self.home(), ["init", "-b", branch, &text(&repo.path)]);
        repo.commit("README.md", &format!("# {name}\n"), "Begin");
        repo
    }

    /// Every store of a task or a workflow, whole or not. Each lies beside its workspace.
    pub fn stores(&self) -> Vec<PathBuf> {
        let mut find = self.command("find");
        let roots = [
            self.worktree_directory(),
            self.base_directory(),
            self.state_directory(),
        ];
        let test = "-name .groundcrew -prune -o -name .*.store-* -prune -print";
        find.arg("-H").args(roots).args(test.split(' '));
        // Its status is ignored, since directories come and go while crew works.
        Output::of(find).stdout.lines().map(PathBuf::from).collect()
    }

    /// Runs git, which must succeed, and gives its trimmed output.
    #[track_caller]
    pub fn git<'a>(
        &self,
        directory: impl AsRef<Path>,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> String {
        let output = self.try_git(directory, arguments).success();
        output.stdout.trim_end().to_owned()
    }

    pub fn try_git<'a>(
        &self,
        directory: impl AsRef<Path>,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Output {
        let mut command = self.command(which::which("git").expect("git is installed"));
        command.args(arguments).current_dir(directory);
        Output::of(command)
    }

    /// Commits one file in a clone or worktree, and gives the commit's id.
    #[track_caller]
    pub fn commit(
        &self,
        directory: impl AsRef<Path>,
        file: &str,
        content: &str,
        subject: &str,
    ) -> String {
        let directory = directory.as_ref();
        write(directory.join(file), content);
        self.git(directory, ["add", "--", file]);
        self.git(directory, ["commit", "-m", subject]);
        self.git(directory, ["rev-parse", "HEAD"])
    }
}

impl Repo<'_> {
    /// Runs git in the clone, which must succeed, and gives its trimmed output.
    #[track_caller]
    pub fn git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        self.scenario.git(&self.path, arguments)
    }

    /// Commits one file in the clone without pushing, and gives the commit's id.
    #[track_caller]
    pub fn commit(&self, file: &str, content: &str, subject: &str) -> String {
        self.scenario.commit(&self.path, file, content, subject)
    }

    /// Commits one file and pushes it, so that new task branches have it.
    #[track_caller]
    pub fn publish(&self, file: &str, content: &str) -> String {
        let commit = self.commit(file, content, &format!("Add {file}"));
        self.git(["push", "origin", "HEAD"]);
        commit
    }

    /// A colleague pushes a commit that this clone has not fetched. Gives its id.
    #[track_caller]
    pub fn advance_remote(&self, file: &str, content: &str) -> String {
        let other = tempfile::tempdir_in(self.scenario.root()).expect("a directory");
        self.git(["clone", &text(&self.remote), &text(&other)]);
        let commit = self.scenario.commit(&other, file, content, "Move on");
        self.scenario.git(&other, ["push", "origin", "HEAD"]);
        commit
    }

    /// The commit that a branch or other revision names, if it exists.
    pub fn tip(&self, revision: &str) -> Option<String> {
        let arguments = ["rev-parse", "--verify", "--quiet", revision];
        let output = self.scenario.try_git(&self.path, arguments);
        (output.code == 0).then(|| output.stdout.trim().to_owned())
    }

    /// Waits until a branch is at a commit. A confined agent's commit takes a moment to arrive.
    #[track_caller]
    pub fn wait_for_tip(&self, branch: &str, commit: &str) {
        wait_until(&format!("{branch} to be at {commit}"), || {
            self.tip(branch).as_deref() == Some(commit)
        });
    }

    /// Drops every object that no ref holds, as a thorough user or enough time would.
    #[track_caller]
    pub fn prune(&self) {
        self.git(["reflog", "expire", "--expire=now", "--all"]);
        self.git(["gc", "--quiet", "--prune=now"]);
    }

    /// The refs from which a commit can be reached.
    #[track_caller]
    pub fn refs_holding(&self, commit: &str) -> Vec<String> {
        let refs = self.git(["for-each-ref", "--format=%(refname)", "--contains", commit]);
        refs.lines().map(String::from).collect()
    }

    /// The linked worktrees that git knows of.
    #[track_caller]
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let listing = self.git(["worktree", "list", "--porcelain"]);
        let paths = listing
            .lines()
            .filter_map(|line| line.strip_prefix("worktree "));
        paths.skip(1).map(PathBuf::from).collect()
    }

    /// The stores that borrow from this clone.
    pub fn stores(&self) -> Vec<PathBuf> {
        let ending = format!(".store-{}", self.name.replace('/', "+"));
        let mut stores = self.scenario.stores();
        stores.retain(|store| text(store).ends_with(&ending));
        stores
    }

    /// Asserts that these tasks, and no others, have a worktree of this clone: each in a store if
    /// the sandbox is on, and registered in the clone if it is off.
    #[track_caller]
    pub fn assert_worktrees_of<'r>(&self, runs: impl IntoIterator<Item = &'r Run<'r>>) {
        let (mut registered, mut stores) = (Vec::new(), Vec::new());
        for run in runs {
            match self.scenario.is_sandboxed() {
                true => stores.push(run.store(&self.name)),
                false => registered.push(run.worktree(&self.name)),
            }
        }
        let sorted = |mut paths: Vec<PathBuf>| {
            paths.sort();
            paths
        };
        assert_eq!(sorted(self.worktrees()), sorted(registered), "registered");
        assert_eq!(sorted(self.stores()), sorted(stores), "stores");
    }

    /// Asserts that a task has left no registration, no store, and no ref that served a store.
    #[track_caller]
    pub fn assert_nothing_left_of(&self, run: &Run) {
        let mut left = self.worktrees();
        left.retain(|worktree| worktree.iter().any(|part| *part == *run.slug));
        let beginning = format!("/.{}.store-", run.slug);
        let stores = self.scenario.stores().into_iter();
        left.extend(stores.filter(|store| text(store).contains(&beginning)));
        assert!(left.is_empty(), "{} has left {left:?}", run.task_id);
        let refs = format!("refs/crew/stores/{}/", run.slug);
        assert_eq!(self.git(["for-each-ref", &refs]), "");
    }
}
