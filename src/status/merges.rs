//! Which deliveries are on their default branches, as the clones last fetched those.

use crew_context::delivered;
use crew_run::RunRecord;
use crew_workspace::{Error, Worktree};

use crate::Inspector;
use crate::answers::Cache;
use crate::inspector::Sighting;

impl Inspector {
    /// Fills in `merged_as`. `repos` holds each record's. Returns how many searches were left out.
    pub(crate) fn find_merges(
        &self,
        records: &[RunRecord],
        repos: &mut [Vec<Sighting>],
        are_all_runs: bool,
    ) -> usize {
        let mut cache = Cache::load(&self.context, "merges.json");
        for (record, sightings) in records
            .iter()
            .zip(repos)
            .filter(|(it, _)| it.is_delivered())
        {
            for Sighting { worktree, repo } in sightings {
                let committed_at = repo.commits.first().map(|commit| commit.ts);
                if let (Some(worktree), Some(head)) = (worktree, &repo.head)
                    && *head != worktree.base_commit
                    && !record.has_moved(&repo.repo, head, committed_at)
                {
                    let recorded = record.landing.commit_with(&repo.repo, head).cloned();
                    repo.merged_as =
                        recorded.or_else(|| self.merge_of(record, worktree, head, &mut cache));
                }
            }
        }
        cache.save(are_all_runs)
    }

    fn merge_of(
        &self,
        record: &RunRecord,
        worktree: &Worktree,
        head: &str,
        cache: &mut Cache,
    ) -> Option<String> {
        let tip = self.workspaces.default_tip(worktree).ok()?;
        let tip = tip.filter(|tip| *tip != worktree.base_commit)?;
        let find = || {
            let part = delivered::Part::of(&self.workspaces, record, worktree.clone(), head)?;
            Ok::<_, Error>(Vec::from_iter(part.merge_up_to(
                &self.workspaces,
                record,
                &tip,
            )?))
        };
        cache.answer(format!("{head} in {tip}"), find).pop()
    }
}
