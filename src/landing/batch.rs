//! Deliveries combined one on another, and the search for those that fail.

use std::collections::HashMap;

use crew_run::Commits;

use crate::{Combined, Delivery, Obstacle, Repositories, Verdict};

pub(crate) struct Batch {
    /// Where each repo's default branch is.
    tips: Commits,
    /// Blockers first.
    pub entries: Vec<Entry>,
    /// By repo and commit.
    verdicts: HashMap<(String, String), Result<Verdict, String>>,
}

pub(crate) struct Entry {
    pub delivery: Delivery,
    /// For each of its repos, the commit that has its work and that of the entries before it.
    pub combined: Result<Commits, Obstacle>,
}

impl Batch {
    /// `tips` has every repo of the deliveries.
    pub async fn combine(
        tips: Commits,
        deliveries: Vec<Delivery>,
        repositories: &mut impl Repositories,
    ) -> Self {
        let mut batch = Self {
            tips,
            entries: Vec::new(),
            verdicts: HashMap::new(),
        };
        batch.add(deliveries, repositories).await;
        batch
    }

    /// The repos whose branches would move, in the order of their first tasks, each with its commit.
    pub fn results(&self) -> Vec<(String, String)> {
        let mut results: Vec<(String, String)> = Vec::new();
        for (repo, _) in self
            .entries
            .iter()
            .flat_map(|it| it.combined.iter().flatten())
        {
            let commit = self.head(repo);
            if *commit != self.tips[repo] && results.iter().all(|(known, _)| known != repo) {
                results.push((repo.clone(), commit.clone()));
            }
        }
        results
    }

    /// Keeps tasks out until every one of the [`Self::results`] has passed.
    pub async fn verify(&mut self, repositories: &mut impl Repositories) {
        'again: loop {
            for (repo, commit) in self.results() {
                if self.verdict(&repo, &commit, repositories).await == Ok(Verdict::Passed) {
                    continue;
                }
                let (index, obstacle) = self.bisect(&repo, repositories).await;
                self.keep_out(index, obstacle.clone(), repositories).await;
                // On a branch that fails, bisecting cannot tell one task from another.
                while let Obstacle::DefaultBranchFails { .. } = obstacle
                    && let Some(index) = self.first_step(&repo)
                {
                    self.keep_out(index, obstacle.clone(), repositories).await;
                }
                continue 'again;
            }
            return;
        }
    }

    async fn add(&mut self, deliveries: Vec<Delivery>, repositories: &mut impl Repositories) {
        for delivery in deliveries {
            let combined = self.combine_one(&delivery, repositories).await;
            self.entries.push(Entry { delivery, combined });
        }
    }

    async fn combine_one(
        &self,
        delivery: &Delivery,
        repositories: &mut impl Repositories,
    ) -> Result<Commits, Obstacle> {
        let mut missing = delivery.blockers.clone();
        let combined = self.entries.iter().filter(|it| it.combined.is_ok());
        missing.retain(|blocker| !combined.clone().any(|it| it.delivery.task == *blocker));
        if !missing.is_empty() {
            return Err(Obstacle::WaitsFor(missing));
        }
        let mut commits = Commits::new();
        for repo in delivery.repos.iter().cloned() {
            let combined = repositories.combine(&delivery.task, &repo, self.head(&repo));
            match combined.await.map_err(Obstacle::Trouble)? {
                Combined::Commit(commit) => commits.insert(repo, commit),
                Combined::Conflict(files) => return Err(Obstacle::Conflict { repo, files }),
            };
        }
        Ok(commits)
    }

    /// The entries that change the repo, by their index, each with its commit.
    fn steps<'a>(&'a self, repo: &'a str) -> impl Iterator<Item = (usize, &'a String)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(move |(index, it)| Some((index, it.combined.as_ref().ok()?.get(repo)?)))
    }

    fn first_step(&self, repo: &str) -> Option<usize> {
        self.steps(repo).next().map(|(index, _)| index)
    }

    fn head<'a>(&'a self, repo: &'a str) -> &'a String {
        (self.steps(repo).last()).map_or(&self.tips[repo], |(_, commit)| commit)
    }

    async fn verdict(
        &mut self,
        repo: &str,
        commit: &str,
        repositories: &mut impl Repositories,
    ) -> Result<Verdict, String> {
        let key = (repo.to_owned(), commit.to_owned());
        if !self.verdicts.contains_key(&key) {
            let verdict = repositories.verify(repo, commit).await;
            self.verdicts.insert(key.clone(), verdict);
        }
        self.verdicts[&key].clone()
    }

    /// The repo's last step has not passed. Finds an entry that fails on top of a commit that passes.
    async fn bisect(
        &mut self,
        repo: &str,
        repositories: &mut impl Repositories,
    ) -> (usize, Obstacle) {
        let steps = Vec::from_iter(self.steps(repo).map(|(index, it)| (index, it.clone())));
        let has_passed = |(_, commit): &(usize, String)| {
            self.verdicts.get(&(repo.to_owned(), commit.clone())) == Some(&Ok(Verdict::Passed))
        };
        let mut first = steps.iter().rposition(has_passed).map_or(0, |it| it + 1);
        let mut last = steps.len() - 1;
        let (tip, repo) = (self.tips[repo].clone(), repo.to_owned());
        loop {
            let (index, commit) = &steps[last];
            let output = match self.verdict(&repo, commit, repositories).await {
                Ok(Verdict::Failed(output)) => output,
                other => return (*index, Obstacle::Trouble(other.err().unwrap_or_default())),
            };
            if first < last {
                let middle = (first + last) / 2;
                match self.verdict(&repo, &steps[middle].1, repositories).await {
                    Ok(Verdict::Passed) => first = middle + 1,
                    _ => last = middle,
                }
            } else if last > 0 {
                return (*index, Obstacle::Failed { repo, output });
            } else {
                // Only now does it matter whether the branch passes by itself.
                let obstacle = match self.verdict(&repo, &tip, repositories).await {
                    Ok(Verdict::Passed) => Obstacle::Failed { repo, output },
                    Ok(Verdict::Failed(output)) => Obstacle::DefaultBranchFails { repo, output },
                    Err(why) => Obstacle::Trouble(why),
                };
                return (*index, obstacle);
            }
        }
    }

    /// The entries after it are combined anew, since they may have built on it or conflicted with it.
    async fn keep_out(
        &mut self,
        index: usize,
        obstacle: Obstacle,
        repositories: &mut impl Repositories,
    ) {
        let later = self.entries.split_off(index + 1);
        self.entries[index].combined = Err(obstacle);
        let later = later.into_iter().map(|it| it.delivery).collect();
        self.add(later, repositories).await;
    }
}
