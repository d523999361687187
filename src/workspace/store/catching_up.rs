//! Before a later session: brings a store what the person has changed in the clone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use crew_types::GitStore;

use crate::archive::git_data;
use crate::error::cannot;
use crate::git::registration;
use crate::store::borrowing::{Listing, Scope};
use crate::store::configuration::{self, Configuration, Setting};
use crate::store::creation::annotated_tags;
use crate::store::draft::{settings_file, write_credentials};
use crate::store::lent::{self, Entry, LentReferences};
use crate::store::publication::Published;
use crate::store::reading;
use crate::{Error, Purpose, Workspaces, Worktree, git};

/// The arguments are pairs of a key and a value. An empty key means that the value is a key to unset.
const CHANGE_SETTINGS: &str = r#"
while [ $# -gt 0 ]; do
  if [ -n "$1" ]; then git config --add -- "$1" "$2"; else git config --unset-all -- "$2" || :; fi
  shift 2
done"#;

/// `$1` holds the ids of annotated tags, of which the store needs its own copies. A crew that
/// was killed here has left locks behind, and no git that is alive holds one for a minute.
const MOVE_REFERENCES: &str = r#"
find "$(git rev-parse --git-common-dir)/refs" -name '*.lock' -mmin +1 -delete || :
if [ -n "$1" ]; then
  pack=$(git rev-parse --git-path objects/pack/pack)
  : >"$pack-$(printf %s "$1" | git pack-objects --quiet --window=0 "$pack").keep"
fi
git update-ref --no-deref -m 'crew: changed in the clone' --stdin"#;

/// As a switch of branches does, this carries staged and unstaged changes along, or refuses.
const TAKE_BRANCH: &str = r#"
if [ "$(git symbolic-ref --quiet HEAD)" = "refs/heads/$1" ]; then
  git update-index -q --refresh || :
  git read-tree -m -u HEAD "$2"
  git update-ref -m 'crew: changed in the clone' HEAD "$2"
else
  git branch --quiet --force -- "$1" "$2"
fi"#;

impl Workspaces {
    /// Gives the worktree's store the clone's new branches and settings, and a person's commits on
    /// the task branch. Its run is paused or complete, so no agent is at work in it. Returns warnings for the user.
    pub fn catch_up(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let Some(store) = worktree
            .store()
            .filter(|_| registration::is_usable(worktree))
        else {
            return Ok(Vec::new());
        };
        let (published, configuration) = git::both(
            || self.publish_store(worktree, &store, Scope::All),
            || self.configuration(worktree),
        );
        let mut warnings = Vec::new();
        let mut results = vec![self.take_settings(worktree, &store, &configuration?)];
        match published {
            Ok((published, listing)) => {
                results.push(self.take_references(worktree, &store, &published, listing));
                results.push(self.take_branch(worktree, &published));
                warnings.extend(published.obstacle);
            }
            Err(error) => results.push(Err(error)),
        }
        // The agent is best placed to mend its own repository, so git's refusals do not hold it up.
        for result in results {
            warnings.extend(git::warning_if_refused(result)?);
        }
        Ok(warnings)
    }

    fn take_settings(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        now: &Configuration,
    ) -> Result<(), Error> {
        write_credentials(store, now).map_err(cannot("write", &store.credentials()))?;
        let file = settings_file(store);
        let before = fs::read(&file).map_err(cannot("read", &file))?;
        let before = Vec::from_iter(git::entries(&before).map(Setting::parse));
        let changed = configuration::changed_keys(&before, &now.public);
        // Unconfined, git reads the clone's settings themselves.
        if changed.is_empty() || !self.settings.confines {
            return Ok(());
        }
        let unset = changed.iter().map(|key| [OsString::new(), key.into()]);
        let set = now.public.iter().filter(|it| changed.contains(&it.key));
        let set = set.map(|it| [it.key.clone().into(), it.value.clone()]);
        let script = self.script_in(worktree, CHANGE_SETTINGS);
        let script = script.arguments(unset.chain(set).flatten());
        self.confined("update git's settings", Purpose::Checkout, worktree, script)?;
        Ok(crew_durable::write(
            &file,
            &configuration::listing(&now.public),
        )?)
    }

    fn take_references(
        &self,
        worktree: &Worktree,
        store: &GitStore,
        published: &Published,
        mut wanted: Listing,
    ) -> Result<(), Error> {
        let (own, known) = (reading::references(store)?, LentReferences::read(store)?);
        let head = published.tips.head_branch.as_ref();
        let in_use = [
            worktree.branch_reference(),
            head.map(|it| format!("refs/heads/{it}")),
        ];
        wanted.retain(|name, lent| {
            let is_free = match own.get(name) {
                // What the agent has moved or deleted stays so.
                Some(id) => *id != lent.id && known.knows(name, id),
                None => !known.was_given(name, &lent.id) && !is_in_the_way(name, &own),
            };
            is_free && lent.target.is_none() && !in_use.contains(&Some(name.clone()))
        });
        if wanted.is_empty() {
            return Ok(());
        }
        let commands = wanted
            .iter()
            .map(|(name, it)| format!("update {name} {}\n", it.id));
        let script = (self.script_in(worktree, MOVE_REFERENCES))
            .argument(annotated_tags(wanted.values()))
            .input(String::from_iter(commands));
        self.confined("update the branches", Purpose::Checkout, worktree, script)?;
        let given = wanted
            .iter()
            .map(|(name, it)| Entry::Given.line(name, &it.id));
        lent::append(store, given, None)
    }

    fn take_branch(&self, worktree: &Worktree, published: &Published) -> Result<(), Error> {
        let (Some(branch), Some(tip)) = (&worktree.branch, &published.persons_tip) else {
            return Ok(());
        };
        self.take_commit(
            worktree,
            tip,
            &format!("start from your commits on {branch}"),
        )
    }

    /// Moves the task branch, in the worktree and in the clone, to a commit that the clone has.
    pub(crate) fn take_commit(
        &self,
        worktree: &Worktree,
        tip: &str,
        action: &str,
    ) -> Result<(), Error> {
        let branch = worktree.branch.as_deref().unwrap_or_default();
        if let Some(operation) = git_data::unfinished_operation(worktree) {
            let cause = format!("the agent has left {operation} in {}", worktree.repo);
            let action = action.to_owned();
            return Err(Error::Git { action, cause });
        }
        let script = self
            .script_in(worktree, TAKE_BRANCH)
            .arguments([branch, tip]);
        self.confined(action, Purpose::Checkout, worktree, script)?;
        self.publish(worktree).map(drop)
    }
}

/// Git cannot have both `a` and `a/b`.
fn is_in_the_way(name: &str, references: &BTreeMap<String, String>) -> bool {
    let below = format!("{name}/");
    let next = references.range(below.clone()..).next();
    next.is_some_and(|(other, _)| other.starts_with(&below))
        || (name.match_indices('/')).any(|(end, _)| references.contains_key(&name[..end]))
}
