//! One landing: fetch, combine, verify, confirm and push, and start over when something has changed.

use std::collections::BTreeSet;

use crew_run::{Commits, TaskId};

use crate::batch::{Batch, Entry};
use crate::{Delivery, Obstacle, Pushed, Report, Repositories, blockers_first};

/// How often a branch may move under a landing before the landing gives up on it.
const MOVES: usize = 5;

/// Returns a report for each delivery, blockers first.
pub async fn land(deliveries: Vec<Delivery>, repositories: &mut impl Repositories) -> Vec<Report> {
    let mut queue = Queue::new(deliveries, repositories);
    loop {
        let mut batch = queue.combine().await;
        batch.verify(queue.repositories).await;
        if queue.confirm(&batch).await && queue.push(&batch).await {
            return queue.conclude(batch);
        }
    }
}

/// What [`land`] would do if every verification passed. Nothing is verified or pushed.
pub async fn plan(deliveries: Vec<Delivery>, repositories: &mut impl Repositories) -> Vec<Report> {
    let mut queue = Queue::new(deliveries, repositories);
    let batch = queue.combine().await;
    queue.conclude(batch)
}

struct Queue<'a, R> {
    repositories: &'a mut R,
    /// An obstacle here is final. One in a batch holds only for that batch.
    tasks: Vec<(Delivery, Report)>,
    moves: usize,
}

impl<'a, R: Repositories> Queue<'a, R> {
    fn new(deliveries: Vec<Delivery>, repositories: &'a mut R) -> Self {
        let with_report = |delivery: Delivery| {
            let report = Report {
                task: delivery.task.clone(),
                ..Report::default()
            };
            (delivery, report)
        };
        let ordered = blockers_first(deliveries, |it| (&it.task, &it.blockers));
        Self {
            repositories,
            tasks: ordered.into_iter().map(with_report).collect(),
            moves: 0,
        }
    }

    fn report(&mut self, task: &TaskId) -> impl Iterator<Item = &mut Report> {
        let reports = self.tasks.iter_mut().map(|(_, report)| report);
        reports.filter(move |report| report.task == *task)
    }

    /// The tasks that are still in the queue, without what has landed of them and their blockers.
    fn remaining(&self) -> Vec<Delivery> {
        let is_in = |task: &TaskId| {
            let mut tasks = self.tasks.iter();
            tasks.any(|(it, report)| it.task == *task && it.repos.len() == report.landed.len())
        };
        let open = self
            .tasks
            .iter()
            .filter(|(it, report)| report.obstacle.is_none() && !is_in(&it.task));
        let without_landed = |(delivery, report): &(Delivery, Report)| {
            let mut delivery = delivery.clone();
            delivery.repos.retain(|it| !report.landed.contains_key(it));
            delivery.blockers.retain(|it| !is_in(it));
            delivery
        };
        open.map(without_landed).collect()
    }

    fn keep_out(&mut self, task: &TaskId, obstacle: &Obstacle) {
        for report in self.report(task) {
            report.obstacle = Some(obstacle.clone());
        }
    }

    fn keep_out_all_of(&mut self, repo: &String, obstacle: &Obstacle) {
        for delivery in self.remaining().iter().filter(|it| it.repos.contains(repo)) {
            self.keep_out(&delivery.task, obstacle);
        }
    }

    async fn note_landed(&mut self, task: &TaskId, repo: &str, commit: &str, is_new: bool) {
        self.repositories.finish(task, repo, commit).await;
        for report in self.report(task) {
            report.landed.insert(repo.to_owned(), commit.to_owned());
            report.is_new |= is_new;
        }
    }

    async fn combine(&mut self) -> Batch {
        let repos = BTreeSet::from_iter(self.remaining().into_iter().flat_map(|it| it.repos));
        let mut tips = Commits::new();
        for repo in repos {
            match self.repositories.fetch(&repo).await {
                Ok(tip) => drop(tips.insert(repo, tip)),
                Err(why) => self.keep_out_all_of(&repo, &Obstacle::Trouble(why)),
            }
        }
        for Delivery { task, repos, .. } in self.remaining() {
            for repo in repos {
                let found = self.repositories.find_merge(&task, &repo, &tips[&repo]);
                match found.await {
                    Ok(Some(commit)) => self.note_landed(&task, &repo, &commit, false).await,
                    Ok(None) => {}
                    Err(why) => self.keep_out(&task, &Obstacle::Trouble(why)),
                }
            }
        }
        Batch::combine(tips, self.remaining(), self.repositories).await
    }

    /// Whether every task of the batch is still to land.
    async fn confirm(&mut self, batch: &Batch) -> bool {
        let mut is_confirmed = true;
        for Entry { delivery, combined } in &batch.entries {
            if let Ok(commits) = combined
                && let Err(obstacle) = self.repositories.begin(&delivery.task, commits).await
            {
                self.keep_out(&delivery.task, &obstacle);
                is_confirmed = false;
            }
        }
        is_confirmed
    }

    /// Whether all of the batch went in. It stops at the first repo that does not take its part.
    async fn push(&mut self, batch: &Batch) -> bool {
        for (repo, commit) in batch.results() {
            let is_in_push = |it: &&Entry| it.combined.iter().any(|it| it.contains_key(&repo));
            let obstacle = match self.repositories.push(&repo, &commit).await {
                Ok(Pushed::Yes) => {
                    self.note_pushed(batch, |it| *it == repo).await;
                    continue;
                }
                Ok(Pushed::As(merge)) => {
                    for entry in batch.entries.iter().filter(is_in_push) {
                        self.note_landed(&entry.delivery.task, &repo, &merge, true)
                            .await;
                    }
                    continue;
                }
                Ok(Pushed::BranchMoved) if self.moves < MOVES => {
                    self.moves += 1;
                    return false;
                }
                Ok(Pushed::BranchMoved) => Obstacle::KeepsMoving { repo: repo.clone() },
                Err(obstacle) => obstacle,
            };
            for entry in batch.entries.iter().filter(is_in_push) {
                self.keep_out(&entry.delivery.task, &obstacle);
            }
            return false;
        }
        // Work that adds nothing to its branch needed no push.
        let pushed = batch.results();
        (self.note_pushed(batch, |repo| pushed.iter().all(|it| it.0 != *repo))).await;
        true
    }

    async fn note_pushed(&mut self, batch: &Batch, is_pushed: impl Fn(&String) -> bool) {
        for Entry { delivery, combined } in &batch.entries {
            for (repo, commit) in combined.iter().flatten() {
                if is_pushed(repo) {
                    self.note_landed(&delivery.task, repo, commit, true).await;
                }
            }
        }
    }

    fn conclude(mut self, batch: Batch) -> Vec<Report> {
        for Entry { delivery, combined } in batch.entries {
            for report in self.report(&delivery.task) {
                match combined.clone() {
                    Ok(mut commits) => {
                        // What has been noted is truer, since a forge makes its own commits.
                        commits.append(&mut report.landed);
                        report.landed = commits;
                        report.is_new = true;
                    }
                    Err(obstacle) => report.obstacle = Some(obstacle),
                }
            }
        }
        self.tasks.into_iter().map(|(_, report)| report).collect()
    }
}
