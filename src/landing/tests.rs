//! The queue against a model of git, in which a commit is the list of the tasks that it has.

use std::collections::{BTreeMap, BTreeSet};

use crew_run::{Commits, TaskId};
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const REPOS: [&str; 2] = ["api", "web"];

/// What happens at one push.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    ColleaguePushes,
    Protected,
    /// The push arrives, but crew hears that it has failed.
    ReplyLost,
}

#[derive(Clone, Debug, Default)]
struct World {
    /// A letter for each piece of work on the branch, oldest first.
    branches: BTreeMap<String, String>,
    fetched: BTreeMap<String, String>,
    /// A commit fails if it has both.
    clashes: Vec<(char, char)>,
    conflicts: Vec<(char, char)>,
    cancelled: Vec<char>,
    mishaps: Vec<Option<Mishap>>,
    passed: BTreeSet<(String, String)>,
    begun: BTreeSet<(TaskId, String, String)>,
    verifications: usize,
}

fn letter(task: &TaskId) -> char {
    task.as_str().chars().next().unwrap()
}

fn has_both(commit: &str, pairs: &[(char, char)]) -> bool {
    (pairs.iter()).any(|(one, other)| commit.contains(*one) && commit.contains(*other))
}

impl Repositories for World {
    async fn fetch(&mut self, repo: &str) -> Result<String, String> {
        let tip = self.branches.entry(repo.into()).or_default().clone();
        self.fetched.insert(repo.into(), tip.clone());
        Ok(tip)
    }

    async fn find_merge(
        &mut self,
        task: &TaskId,
        _: &str,
        tip: &str,
    ) -> Result<Option<String>, String> {
        Ok(tip.find(letter(task)).map(|end| tip[..=end].to_owned()))
    }

    async fn combine(&mut self, task: &TaskId, _: &str, onto: &str) -> Result<Combined, String> {
        let commit = format!("{onto}{}", letter(task));
        Ok(match has_both(&commit, &self.conflicts) {
            true => Combined::Conflict(Vec::new()),
            false => Combined::Commit(commit),
        })
    }

    async fn verify(&mut self, repo: &str, commit: &str) -> Result<Verdict, String> {
        self.verifications += 1;
        if has_both(commit, &self.clashes) {
            return Ok(Verdict::Failed(String::new()));
        }
        self.passed.insert((repo.into(), commit.into()));
        Ok(Verdict::Passed)
    }

    async fn begin(&mut self, task: &TaskId, commits: &Commits) -> Result<(), Obstacle> {
        if self.cancelled.contains(&letter(task)) {
            return Err(Obstacle::Withdrawn(Withdrawal::Closed));
        }
        for (repo, commit) in commits.clone() {
            assert!(
                self.passed
                    .iter()
                    .any(|it| it.0 == repo && it.1.starts_with(&commit))
            );
            self.begun.insert((task.clone(), repo, commit));
        }
        Ok(())
    }

    async fn push(&mut self, repo: &str, commit: &str) -> Result<Pushed, Obstacle> {
        let branch = self.branches.get_mut(repo).unwrap();
        let mishap = self.mishaps.pop().flatten();
        match mishap {
            Some(Mishap::ColleaguePushes) => branch.push('+'),
            Some(Mishap::Protected) => {
                let (repo, words) = (repo.into(), String::new());
                return Err(Obstacle::Protected { repo, words });
            }
            Some(Mishap::ReplyLost) | None => {}
        }
        if *branch != self.fetched[repo] {
            return Ok(Pushed::BranchMoved);
        }
        assert!(commit.starts_with(&**branch), "{commit} would need force");
        assert!(
            self.passed.contains(&(repo.into(), commit.into())),
            "{commit} was not verified"
        );
        for end in branch.len()..commit.len() {
            let task = TaskId(commit[end..=end].into());
            assert!(
                self.begun
                    .contains(&(task, repo.into(), commit[..=end].into()))
            );
        }
        *branch = commit.into();
        match mishap {
            Some(_) => Err(Obstacle::Trouble(String::new())),
            None => Ok(Pushed::Yes),
        }
    }

    async fn finish(&mut self, task: &TaskId, repo: &str, commit: &str) {
        assert!(self.branches[repo].starts_with(commit) && commit.ends_with(letter(task)));
    }
}

impl World {
    fn land(&mut self, deliveries: &[Delivery]) -> Vec<Report> {
        land(deliveries.to_vec(), self).now_or_never().unwrap()
    }
}

fn delivery(task: char, blockers: &str, repos: &[&str]) -> Delivery {
    Delivery {
        task: TaskId(task.into()),
        blockers: blockers.chars().map(|it| TaskId(it.into())).collect(),
        repos: repos.iter().map(|it| it.to_string()).collect(),
    }
}

fn independent(tasks: impl IntoIterator<Item = char>) -> Vec<Delivery> {
    Vec::from_iter(tasks.into_iter().map(|it| delivery(it, "", &["web"])))
}

#[test]
fn sixteen_deliveries_take_one_verification_and_at_most_seven_with_one_bad() {
    let deliveries = independent('a'..='p');
    let mut world = World::default();
    world.land(&deliveries);
    assert_eq!((world.verifications, world.branches["web"].len()), (1, 16));
    for bad in 'a'..='p' {
        let mut world = World {
            clashes: vec![(bad, bad)],
            ..World::default()
        };
        world.land(&deliveries);
        assert!(world.verifications <= 7, "{bad}: {}", world.verifications);
        assert_eq!(
            world.branches["web"],
            String::from_iter(('a'..='p').filter(|it| *it != bad))
        );
    }
}

#[test]
fn blockers_land_first_and_one_that_fails_keeps_its_dependents_out() {
    let chain = [("d", "bc"), ("c", "a"), ("b", "a"), ("a", ""), ("e", "z")];
    let chain = chain.map(|(task, blockers)| delivery(task.parse().unwrap(), blockers, &["web"]));
    let mut world = World {
        clashes: vec![('b', 'b')],
        ..World::default()
    };
    let reports = world.land(&chain);
    assert_eq!(world.branches["web"], "ac");
    let waits_for = |task: &str| Some(Obstacle::WaitsFor(vec![TaskId(task.into())]));
    assert_eq!(
        [&reports[3].obstacle, &reports[4].obstacle],
        [&waits_for("b"), &waits_for("z")]
    );
}

#[test]
fn a_task_that_conflicted_only_with_one_that_fails_lands() {
    let mut world = World {
        clashes: vec![('a', 'a')],
        conflicts: vec![('a', 'b')],
        ..World::default()
    };
    world.land(&independent("ab".chars()));
    assert_eq!(world.branches["web"], "b");
}

#[test]
fn a_branch_that_fails_by_itself_costs_one_search() {
    let mut world = World {
        branches: [("web".into(), "+".into())].into(),
        clashes: vec![('+', '+')],
        ..World::default()
    };
    for report in world.land(&independent('a'..='p')) {
        assert!(matches!(
            report.obstacle,
            Some(Obstacle::DefaultBranchFails { .. })
        ));
    }
    assert_eq!(world.verifications, 6);
}

#[test]
fn a_branch_that_never_rests_is_given_up() {
    let mut world = World {
        mishaps: vec![Some(Mishap::ColleaguePushes); 100],
        ..World::default()
    };
    let reports = world.land(&independent(['a']));
    assert!(matches!(
        reports[0].obstacle,
        Some(Obstacle::KeepsMoving { .. })
    ));
}

fn any_world() -> impl Strategy<Value = World> {
    let task = || prop::char::range('a', 'h');
    let work = prop_oneof![9 => task(), 1 => Just('+')];
    let mishaps = vec![
        Mishap::ColleaguePushes,
        Mishap::Protected,
        Mishap::ReplyLost,
    ];
    let parts = (
        prop::collection::vec((work, task()), 0..4),
        prop::collection::vec((task(), task()), 0..3),
        prop::collection::vec(task(), 0..2),
        prop::collection::vec(prop::option::of(prop::sample::select(mishaps)), 0..5),
    );
    parts.prop_map(|(clashes, conflicts, cancelled, mishaps)| World {
        clashes,
        conflicts,
        cancelled,
        mishaps,
        ..World::default()
    })
}

/// A task is blocked only by earlier letters.
fn any_deliveries() -> impl Strategy<Value = Vec<Delivery>> {
    let one = (prop::sample::subsequence(&REPOS[..], 1..=2), "[a-h]{0,2}");
    let all = prop::collection::vec(one, 1..=8).prop_map(|all| {
        let build = |((repos, mut blockers), task): ((Vec<&str>, String), char)| {
            blockers.retain(|blocker| blocker < task);
            delivery(task, &blockers, &repos)
        };
        Vec::from_iter(all.into_iter().zip('a'..).map(build))
    });
    all.prop_shuffle()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The model's `push` asserts that each commit was verified, was saved first, and needs no force.
    #[test]
    fn a_default_branch_only_advances_to_verified_commits_and_nothing_lands_twice(
        mut world in any_world(),
        deliveries in any_deliveries(),
    ) {
        for _ in 0..2 {
            for report in world.land(&deliveries) {
                let delivery = deliveries.iter().find(|it| it.task == report.task).unwrap();
                let task = letter(&report.task);
                prop_assert_eq!(report.obstacle.is_none(), report.landed.len() == delivery.repos.len());
                for repo in &delivery.repos {
                    let branch = &world.branches[repo];
                    let times = branch.matches(task).count();
                    prop_assert!(times <= usize::from(!world.cancelled.contains(&task)));
                    prop_assert!(times == 1 || !report.landed.contains_key(repo));
                    let before = &branch[..branch.find(task).unwrap_or(0)];
                    let blockers = deliveries.iter().filter(|it| delivery.blockers.contains(&it.task));
                    for blocker in blockers.filter(|it| times == 1 && it.repos.contains(repo)) {
                        prop_assert!(before.contains(letter(&blocker.task)));
                    }
                }
            }
        }
    }
}
