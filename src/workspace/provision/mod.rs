//! Creating a workspace, or completing one that exists.

mod existing_branch;
pub(crate) mod hook;
pub(crate) mod layouts;
pub(crate) mod origin;
mod preparation;
pub(crate) mod repositories;
mod repository_config;
pub(crate) mod rollback;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_durable::fault_point;
use crew_process::Environment;

use crate::error::cannot;
use crate::git;
use crate::git::registration::{self, Start};
use crate::inspect::presence;
use crate::provision::origin::{Freshness, Origin};
use crate::provision::rollback::{Attempt, Creation};
use crate::store::reading;
use crate::{
    Error, FetchCache, Foundation, Marker, Repository, Trust, Workspace, Workspaces, Worktree,
    files,
};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub task_id: String,
    /// `<worktreeDirectory>/<slug>`, or the recorded path of a workspace that exists.
    pub directory: PathBuf,
    pub branch: String,
    /// The branch is the user's own, and must exist in at least one of the repos.
    pub continues_branch: bool,
    /// By repo, for those whose new worktrees begin on the work of blockers.
    pub foundations: BTreeMap<String, Foundation>,
    /// As the task names them.
    pub repos: Vec<String>,
    /// What the record says the workspace has so far. These stay part of it.
    pub worktrees: Vec<Worktree>,
    /// Where to note what is about to be created; one file for each attempt in progress. It stays
    /// until [`crate::keep`] or [`Workspaces::roll_back`].
    pub journal: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct Provisioned {
    /// With every worktree, old and new.
    pub workspace: Workspace,
    /// Sentences for the user, such as a fetch that failed. The caller logs them.
    pub warnings: Vec<String>,
    /// The repos whose worktrees an earlier run had made.
    pub reused: Vec<String>,
}

/// Who may have written a commit, which decides where its files are checked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Person,
    Agent,
}

struct Plan {
    origin: Arc<Origin>,
    worktree: Worktree,
    step: Step,
    /// As far as this worktree goes.
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Reuse,
    /// An earlier attempt ended before the hook had succeeded.
    Finish,
    /// Git knows the worktree, but its directory was deleted.
    Reattach,
    AddOnBranch,
    AddWithBranch,
    AddDetached(Author),
}

impl Step {
    fn registers(self) -> bool {
        !matches!(self, Self::Reuse | Self::Finish | Self::Reattach)
    }
}

impl Workspaces {
    /// Makes the workspace, its marker and a prepared worktree for each repo.
    ///
    /// It is idempotent: a worktree that exists is reused without its hook, and one that was deleted
    /// by hand comes back on its branch. Nothing is created unless every repo is found. Afterwards
    /// call [`crate::keep`] once the agent has started, or [`Self::roll_back`] after any failure,
    /// this call's included.
    pub fn provision(&self, request: &Request, fetches: &FetchCache) -> Result<Provisioned, Error> {
        self.provision_within(Trust::DefaultBranch, request, fetches)
    }

    fn provision_within(
        &self,
        most_trust: Trust,
        request: &Request,
        fetches: &FetchCache,
    ) -> Result<Provisioned, Error> {
        let repositories = self.repositories();
        let mut wanted = Vec::new();
        for name in &request.repos {
            let repository = repositories.find(name)?;
            if !wanted.contains(&repository) {
                wanted.push(repository);
            }
        }
        let mut warnings = Vec::new();
        if request.continues_branch {
            self.take_up_branches(request, &wanted, fetches, &mut warnings)?;
        }
        let plans = (wanted.iter()).map(|each| self.plan(request, each, fetches, &mut warnings));
        let mut plans = plans.collect::<Result<Vec<_>, _>>()?;

        let is_new = begin(&request.journal, &request.directory, &plans)?;
        files::create_directory(&request.directory)?;
        fault_point("workspace_created");
        if is_new {
            // Hooks may look for it. In an older workspace it waits until nothing can fail.
            Marker::write(request, &assemble(request, &plans))?;
        }
        // One worktree's hook can change the caches that the next one's runs from.
        let has_agent_been = !is_new || plans.iter().any(|plan| plan.trust == Trust::None);
        let most_trust = if has_agent_been {
            Trust::None
        } else {
            most_trust
        };
        if most_trust != Trust::None {
            let begun = self.runner.begin_workspace(&request.directory);
            begun.map_err(cannot("empty the caches of", &request.directory))?;
        }
        let variables = hook_variables(&request.task_id, &request.directory);
        for plan in &mut plans {
            plan.trust = plan.trust.min(most_trust);
            warnings.extend(self.carry_out(plan, &variables)?);
        }
        let workspace = assemble(request, &plans);
        if !is_new {
            Marker::write(request, &workspace)?;
        }
        fault_point("workspace_provisioned");
        plans.retain(|plan| !plan.step.registers());
        Ok(Provisioned {
            workspace,
            warnings,
            reused: plans.into_iter().map(|plan| plan.worktree.repo).collect(),
        })
    }

    /// Adds `repo` to a live workspace, ignoring `request.repos`. Returns its worktree, which is the
    /// old one if the workspace had it already, and the workspace as it now is. The journal works as
    /// for [`Self::provision`].
    pub fn add_repo(
        &self,
        request: &Request,
        repo: &str,
    ) -> Result<(Worktree, Provisioned), Error> {
        let name = self.repositories().find(repo)?.name;
        let request = Request {
            repos: vec![name.clone()],
            ..request.clone()
        };
        let provisioned = self.provision_within(Trust::None, &request, &FetchCache::new())?;
        let mut worktrees = provisioned.workspace.worktrees.iter();
        let added = worktrees.find(|each| each.repo == name).cloned();
        let path = request.directory.join(name);
        Ok((added.ok_or(Error::Gone { path })?, provisioned))
    }

    /// Makes a prepared worktree at `path`, detached at `revision` (such as `HEAD`) of any clone.
    /// Nothing is fetched. It is idempotent, and the journal works as for [`Self::provision`]; to
    /// remove the result, pass its `workspace` to [`Self::archive_and_remove`].
    pub fn provision_detached(
        &self,
        clone: &Path,
        revision: &str,
        author: Author,
        path: &Path,
        journal: &Path,
    ) -> Result<Provisioned, Error> {
        self.provision_at(clone, revision, author, None, path, journal)
    }

    /// Like [`Self::provision_detached`], for an agent's `commit` that is to be verified. The hook is
    /// that of `repo`'s trusted commit, or the agent could use it to change what is verified.
    pub fn provision_for_verification(
        &self,
        repo: &Worktree,
        commit: &str,
        path: &Path,
        journal: &Path,
    ) -> Result<Provisioned, Error> {
        let settings_commit = Some(repo.trusted_commit().to_owned());
        self.provision_at(
            &repo.clone,
            commit,
            Author::Agent,
            settings_commit,
            path,
            journal,
        )
    }

    fn provision_at(
        &self,
        clone: &Path,
        revision: &str,
        author: Author,
        settings_commit: Option<String>,
        path: &Path,
        journal: &Path,
    ) -> Result<Provisioned, Error> {
        let repository = self.repositories().of_clone(clone);
        let mut origin = self.survey(&repository)?;
        let base_commit = self.parse_revision(&origin.template, revision)?;
        let mut worktree = Worktree {
            workspace_directory: path.into(),
            path: path.into(),
            base_commit: base_commit.ok_or_else(|| Error::Git {
                action: format!("add a worktree of {}", repository.name),
                cause: format!("{revision} is not a commit. Commit something first"),
            })?,
            settings_commit,
            ..origin.template.clone()
        };
        let step = existing_step(&mut worktree)?.unwrap_or(Step::AddDetached(author));
        origin.seed = self.seed(&worktree)?;
        let mut trust = Trust::None;
        if step == Step::AddDetached(Author::Person)
            && let Ok(Origin { template: tip, .. }) = self.origin(&repository, Freshness::Local)
        {
            // The person may be on an agent's branch.
            if self.contains(&tip, &tip.base_commit, &worktree.base_commit)? {
                trust = Trust::Person;
            }
            origin.template = tip;
        }
        let mut plans = [Plan {
            origin: Arc::new(origin),
            worktree,
            step,
            trust,
        }];
        begin(journal, path, &plans)?;
        let [plan] = &mut plans;
        let warnings = self.carry_out(plan, &Environment::new())?;
        Ok(Provisioned {
            workspace: plan.worktree.clone().into(),
            warnings,
            reused: Vec::new(),
        })
    }

    fn plan(
        &self,
        request: &Request,
        repo: &Repository,
        fetches: &FetchCache,
        warnings: &mut Vec<String>,
    ) -> Result<Plan, Error> {
        let origin = fetches.origin(self, repo)?;
        let recorded = request.worktrees.iter().find(|each| each.repo == repo.name);
        if let Some(recorded) = recorded
            && registration::is_usable(recorded)
            && !registration::is_unprepared(recorded)
        {
            return Ok(Plan {
                origin,
                worktree: recorded.clone(),
                step: Step::Reuse,
                trust: Trust::None,
            });
        }
        let mut worktree = origin.worktree(&request.directory, &request.branch);
        worktree.continues_branch = request.continues_branch;
        let has_branch = self.settle_base(&mut worktree)?;
        match (recorded, request.foundations.get(&repo.name)) {
            (Some(recorded), _) if recorded.stack.is_some() => {
                worktree.base_commit.clone_from(&recorded.base_commit);
                worktree
                    .settings_commit
                    .clone_from(&recorded.settings_commit);
                worktree.stack.clone_from(&recorded.stack);
            }
            (_, Some(foundation)) if !has_branch => {
                warnings.extend(self.stack_on(&mut worktree, foundation)?)
            }
            _ => {}
        }
        // For a new task there is nothing to find, and looking costs a read for every worktree of
        // the clone.
        let has_trace =
            [&worktree.path, &worktree.place_for_store().directory].map(|it| files::may_exist(it));
        let existing = match has_branch || recorded.is_some() || has_trace.contains(&true) {
            true => existing_step(&mut worktree)?,
            false => None,
        };
        let step = existing.unwrap_or(match has_branch {
            true => Step::AddOnBranch,
            false => Step::AddWithBranch,
        });
        let trust = match step {
            _ if worktree.stack.is_some() => Trust::None,
            Step::AddWithBranch => Trust::DefaultBranch,
            Step::AddOnBranch => match self.branch_tip(&worktree)? {
                Some(tip) if tip == origin.template.base_commit => Trust::DefaultBranch,
                Some(tip) if tip == worktree.base_commit => Trust::Person,
                _ => Trust::None,
            },
            _ => Trust::None,
        };
        Ok(Plan {
            origin,
            worktree,
            step,
            trust,
        })
    }

    /// If the task branch exists, moves the base back to where it leaves the default branch.
    pub(crate) fn settle_base(&self, worktree: &mut Worktree) -> Result<bool, Error> {
        let Some(tip) = self.branch_tip(worktree)? else {
            return Ok(false);
        };
        if let Some(base) = self.merge_base(worktree, &tip, &[&worktree.base_commit])? {
            worktree.base_commit = base;
        }
        Ok(true)
    }

    fn carry_out(&self, plan: &mut Plan, variables: &Environment) -> Result<Vec<String>, Error> {
        let (origin, worktree) = (&plan.origin, &mut plan.worktree);
        let (branch, commit) = (worktree.branch.clone(), &worktree.base_commit.clone());
        let name = branch.as_deref().unwrap_or_default();
        let seed = origin.seed.as_ref();
        match plan.step {
            Step::Reuse => return Ok(Vec::new()),
            Step::Finish => {}
            Step::Reattach => registration::reattach(worktree)?,
            Step::AddOnBranch => self.register(worktree, Start::Branch(name), seed, false)?,
            Step::AddWithBranch => {
                let is_trusted = worktree.stack.is_none();
                self.register(
                    worktree,
                    Start::NewBranch { name, commit },
                    seed,
                    is_trusted,
                )?;
            }
            Step::AddDetached(author) => {
                self.register(
                    worktree,
                    Start::Detached(commit),
                    seed,
                    author == Author::Person,
                )?;
            }
        }
        *worktree = self.ready_to_confine(worktree)?;
        if !registration::is_checked_out(worktree) {
            // If the agent renamed the task branch, HEAD is the best guide to where the work went.
            let has_branch = match worktree.store() {
                Some(store) => {
                    reading::tips(worktree, &store, &worktree.administrative_directory)?.branch
                }
                None => self.branch_tip(worktree)?,
            };
            self.check_out(worktree, has_branch.and(Some(name)))?;
        }
        let mut warnings = Vec::from_iter(origin.warning.clone());
        // Without a default branch, there is no commit that is known to be the user's own.
        if !origin.template.base_commit.is_empty() {
            warnings.extend(self.runner.study(self, worktree, &origin.template));
        }
        warnings.extend(self.run_post_checkout(worktree, &origin.post_checkout_hook)?);
        warnings.extend(self.copy_included(worktree)?);
        warnings.extend(self.update_submodules(worktree)?);
        if self.run_hook(worktree, variables, plan.trust)? {
            // The hook may have committed.
            warnings.extend(git::warning_if_refused(self.head(worktree))?);
        }
        warnings.extend(preparation::missing_hooks(
            worktree,
            &origin.post_checkout_hook,
        ));
        registration::set_prepared(worktree)?;
        Ok(warnings)
    }
}

pub(crate) fn hook_variables(task_id: &str, workspace: &Path) -> Environment {
    Environment::from([
        ("GROUNDCREW_TASK_ID".into(), task_id.into()),
        ("GROUNDCREW_WORKSPACE".into(), workspace.into()),
    ])
}

/// What to do with a worktree that git knows already, if it does.
fn existing_step(worktree: &mut Worktree) -> Result<Option<Step>, Error> {
    let is_vacant = !files::may_exist(&worktree.path)
        || (presence::is_present(worktree) && files::list(&worktree.path)?.is_empty());
    let found = registration::find(worktree, &worktree.path);
    let is_known = found.is_some();
    worktree.administrative_directory = found.unwrap_or_default();
    let store = worktree.place_for_store().directory;
    if !is_known && files::may_exist(&store) {
        // It may hold stashes, and a rollback must not take it for this attempt's own.
        Err(Error::Occupied { path: store })
    } else if is_vacant {
        Ok(is_known.then_some(Step::Reattach))
    } else if !presence::is_in_place(worktree)? || !is_known {
        let path = worktree.path.clone();
        Err(Error::Occupied { path })
    } else if registration::is_unprepared(worktree) {
        Ok(Some(Step::Finish))
    } else {
        Ok(Some(Step::Reuse))
    }
}

/// Writes the journal, and says whether the workspace is new.
fn begin(journal: &Path, directory: &Path, plans: &[Plan]) -> Result<bool, Error> {
    let is_new = !files::may_exist(directory);
    if !is_new && !files::is_directory(directory) {
        let path = directory.into();
        return Err(Error::Occupied { path });
    }
    let creations = (plans.iter())
        .filter(|plan| !matches!(plan.step, Step::Reuse | Step::Finish))
        .map(|plan| Creation {
            worktree: plan.worktree.clone(),
            registers: plan.step.registers(),
            creates_branch: plan.step == Step::AddWithBranch,
        });
    let attempt = Attempt {
        new_directory: is_new.then(|| directory.into()),
        creations: creations.collect(),
    };
    crew_durable::write_json(journal, &attempt)?;
    fault_point("workspace_journaled");
    Ok(is_new)
}

fn assemble(request: &Request, plans: &[Plan]) -> Workspace {
    let mut worktrees = request.worktrees.clone();
    for Plan { worktree, .. } in plans {
        match worktrees.iter_mut().find(|old| old.repo == worktree.repo) {
            Some(old) => old.clone_from(worktree),
            None => worktrees.push(worktree.clone()),
        }
    }
    Workspace {
        directory: request.directory.clone(),
        worktrees,
    }
}
