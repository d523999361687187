use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crew_protocol::{Outcome, Reason, Task};
use crew_run::{Change, Completion, Limits, Phase, RunId, RunRecord, SessionEnd, TaskId};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Default)]
struct World {
    runs: Runs,
    memory: Memory,
    usage: [Option<f64>; 2],
    slots: usize,
    undelivered: bool,
    minute: i64,
}

impl Surroundings for World {
    fn repo(&self, name: &str) -> Result<String, RepoProblem> {
        (name == "web")
            .then(|| name.to_owned())
            .ok_or(RepoProblem::Missing)
    }

    fn can_resume(&self, _: &TaskId) -> bool {
        true
    }

    fn blockers_problem(&self, _: &Runs, _: &crew_run::Blockers, _: &[String]) -> Option<String> {
        None
    }

    fn branch_problem(&self, _: &str, _: &str) -> Option<String> {
        None
    }

    fn is_merged(&self, _: &RunRecord) -> bool {
        false
    }

    fn obstacle(&self, _: &TaskId) -> Option<String> {
        None
    }
}

fn task(id: impl ToString) -> Task {
    Task {
        id: id.to_string(),
        ..Task::default()
    }
}

impl World {
    fn new() -> Self {
        Self {
            slots: 4,
            ..Self::default()
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(self.minute)
    }

    fn list(&mut self, tasks: Vec<Task>) -> Listing {
        let listing = Listing {
            source: "s".into(),
            agent: None,
            tasks,
            settled: self.memory.settled("s", |_| self.undelivered),
            is_timed: true,
            fleet: FleetView::Alone,
        };
        self.memory.listed(&listing, &self.runs);
        listing
    }

    fn decide<'a>(&self, listing: &'a Listing) -> Vec<Decision<'a>> {
        self.decide_all(listing).queue
    }

    fn decide_all<'a>(&self, listing: &'a Listing) -> Decisions<'a> {
        let profile = |(name, usage_percentage): (&str, _)| ProfileFacts {
            name: name.into(),
            usage_percentage,
            ..ProfileFacts::default()
        };
        let routing = Routing {
            profiles: ["a", "b"]
                .into_iter()
                .zip(self.usage)
                .map(profile)
                .collect(),
            default: Some("a".into()),
            session_limit_percentage: 85.0,
        };
        let situation = Situation {
            runs: &self.runs,
            starting: &HashSet::new(),
            standing: &HashMap::new(),
            awaited_sources: &["slow".into()],
            memory: &self.memory,
            routing: &routing,
            surroundings: self,
            impediment: None,
            maximum_in_progress: self.slots,
            maximum_awaiting_review: None,
            stack_dependents: true,
            starting_branches: &HashMap::new(),
            spent_budget: None,
            limits: Limits {
                nudge_after: std::time::Duration::from_secs(120),
                maximum_nudges: 2,
                ..Limits::default()
            },
            now: self.now(),
        };
        decide([listing], &situation)
    }

    /// The profile that the task starts with, or its verdict.
    fn poll(&mut self, task: Task) -> String {
        let listing = self.list(vec![task]);
        match self.decide(&listing).remove(0).plan {
            Ok(plan) => plan.profile,
            Err(skip) => skip.to_string(),
        }
    }

    fn finish(&mut self, outcome: Outcome, read_only_source: bool) {
        self.finish_for(outcome, None, read_only_source);
    }

    fn finish_for(&mut self, outcome: Outcome, reason: Option<Reason>, read_only_source: bool) {
        let record = RunRecord {
            task_id: TaskId::new("s", "1"),
            run_id: RunId::generate(),
            phase: Phase::complete(outcome, reason),
            completion: Some(Completion {
                outcome,
                at: self.now(),
                message: None,
                reason: None,
                commits: Default::default(),
            }),
            read_only_source,
            ..RunRecord::default()
        };
        assert!(self.memory.observe(&record));
        assert!(!self.memory.observe(&record));
    }

    fn minutes_until_it_starts(&mut self) -> i64 {
        let began = self.minute;
        while self.poll(task(1)) != "a" && self.minute < began + 1000 {
            self.minute += 1;
        }
        self.minute - began
    }
}

#[test]
fn repeats_back_off_from_the_second_and_double_to_an_hour() {
    let mut world = World::new();
    let waits = [(); 9].map(|()| {
        world.finish(Outcome::Delivered, false);
        world.minutes_until_it_starts()
    });
    assert_eq!(waits, [0, 1, 2, 4, 8, 16, 32, 60, 60]);
}

#[test]
fn three_failures_hold_a_task_until_it_leaves_the_list() {
    let mut world = World::new();
    let waits = [(); 3].map(|()| {
        world.finish(Outcome::Failed, false);
        world.minutes_until_it_starts()
    });
    assert_eq!(waits, [1, 2, 1000]);
    world.list(Vec::new());
    assert_eq!(world.poll(task(1)), "a");
}

#[test]
fn absence_while_a_later_run_holds_the_claim_does_not_reset_the_failures() {
    let mut world = World::new();
    for _ in 0..3 {
        world.runs.insert(TaskId::new("s", "1"), Arc::default());
        world.list(Vec::new());
        world.runs.clear();
        world.finish(Outcome::Failed, false);
    }
    assert!(world.poll(task(1)).contains("held after 3 failures"));
}

#[test]
fn absence_while_the_writeback_is_pending_does_not_reset_the_backoff() {
    let mut world = World::new();
    world.finish(Outcome::Failed, false);
    world.undelivered = true;
    world.list(Vec::new());
    world.undelivered = false;
    assert_eq!(world.minutes_until_it_starts(), 1);
}

#[test]
fn a_listing_that_began_before_the_completion_cannot_restart_it() {
    let mut world = World::new();
    let stale = world.list(vec![task(1)]);
    world.finish(Outcome::Delivered, false);
    assert!(world.decide(&stale)[0].plan.is_err());
    assert_eq!(world.poll(task(1)), "a");
}

#[test]
fn a_source_that_has_not_heard_must_drop_the_task_first() {
    for read_only in [true, false] {
        let mut world = World::new();
        world.undelivered = !read_only;
        world.finish(Outcome::Delivered, read_only);
        assert!(world.poll(task(1)).contains("already completed"));
        world.list(Vec::new());
        assert_eq!(world.poll(task(1)), "a");
    }
}

#[test]
fn a_clock_that_jumps_eight_hours_either_way_stalls_nothing() {
    for jump in [480, -480] {
        let mut world = World::new();
        world.finish(Outcome::Failed, false);
        world.minute += jump;
        assert_eq!(world.poll(task(1)), "a");
    }
}

#[test]
fn any_picks_the_most_headroom_and_a_full_profile_takes_nothing() {
    let mut world = World::new();
    let any = Task {
        agent: Some("any".into()),
        ..task(1)
    };
    assert_eq!(world.poll(any.clone()), "a");
    world.usage = [Some(90.0), Some(40.0)];
    assert_eq!(world.poll(any), "b");
    assert!(world.poll(task(1)).contains("usage is 90%"));
}

impl World {
    fn fail(&mut self, subject: &Subject, id: u32, occasion: &str) {
        let setback = Setback {
            task: TaskId::new("s", &id.to_string()),
            occasion: occasion.into(),
            cause: None,
        };
        self.memory.holds.failed(subject, "", setback, self.now());
    }

    /// The numbers of the tasks, from 1 to 5 and all in `web`, that start.
    fn starts(&mut self) -> Vec<u32> {
        let in_web = |id| Task {
            repos: vec!["web".into()],
            ..task(id)
        };
        let listing = self.list((1..=5).map(in_web).collect());
        let decisions = self.decide(&listing).into_iter();
        let started = decisions.filter(|it| it.plan.is_ok());
        started.map(|it| it.task.id.parse().unwrap()).collect()
    }
}

#[test]
fn three_early_deaths_hold_a_profile_until_its_definition_changes() {
    let (mut world, profile) = (World::new(), Subject::Profile("a".into()));
    for (id, session) in [(1, "x"), (1, "x"), (2, "y")] {
        world.fail(&profile, id, session);
    }
    assert_eq!(world.poll(task(1)), "a");
    world.fail(&profile, 3, "z");
    assert!(world.poll(task(1)).contains("profile a is held"));
    world.memory.holds.review(|_| "edited".into(), world.now());
    assert_eq!(world.poll(task(1)), "a");
}

#[test]
fn a_hold_probes_with_one_fresh_task_after_a_backoff_that_doubles() {
    let (mut world, web) = (World::new(), Subject::Repo("web".into()));
    for id in 1..=3 {
        world.fail(&web, id, &id.to_string());
    }
    let mut probes = Vec::new();
    for minute in 0..15 {
        world.minute = minute;
        for id in world.starts() {
            let (task, now) = (TaskId::new("s", &id.to_string()), world.now());
            world.memory.holds.begin_probe(&web, &task, now);
            world.fail(&web, id, "again");
            probes.push((minute, id));
        }
    }
    assert_eq!(probes, [(2, 4), (6, 5), (14, 1)]);
    assert_eq!(world.decide_all(&Listing::default()).next_change, None);
    let listing = world.list(vec![task(1)]);
    let next = world.decide_all(&listing).next_change;
    assert_eq!(next, Some(world.now() + SignedDuration::from_mins(16)));

    assert!(world.memory.holds.lift(&web));
    assert_eq!(world.starts(), [1, 2, 3, 4]);
}

#[test]
fn one_task_that_keeps_failing_holds_up_no_other() {
    let (mut world, web) = (World::new(), Subject::Repo("web".into()));
    for occasion in ["x", "y", "z"] {
        world.fail(&web, 1, occasion);
    }
    assert_eq!(world.starts(), [2]);
}

#[test]
fn a_profile_held_by_the_released_format_is_probed_one_backoff_after_it_is_first_seen() {
    let saved = r#"{"profiles": {"a": {"fingerprint": "", "sessions": ["x", "y", "z"]}}}"#;
    let mut world = World::new();
    (world.memory, world.minute) = (serde_json::from_str(saved).unwrap(), 10);
    world.memory.holds.review(|_| String::new(), world.now());
    assert_eq!(world.starts(), [0; 0]);
    world.minute += 2;
    assert_eq!(world.starts(), [1]);
}

#[test]
fn a_task_that_can_never_be_set_up_is_given_up_in_the_end() {
    let (mut world, mut attempts) = (World::new(), 0);
    let in_web = Task {
        repos: vec!["web".into()],
        ..task(1)
    };
    while world.minute < 10_000 {
        if world.poll(in_web.clone()) == "a" {
            attempts += 1;
            world.fail(&Subject::Repo("web".into()), 1, &attempts.to_string());
            world.finish_for(Outcome::Failed, Some(Reason::Provision), false);
            world.memory.excuse_held_tasks();
        }
        world.minute += 10;
    }
    assert_eq!(attempts, 2 + 10 + 3);
    assert!(world.poll(in_web).contains("held after 3 failures"));
}

#[test]
fn lost_runs_take_the_slots_before_new_tasks_unless_their_profile_is_at_its_limit() {
    let mut world = World::new();
    for id in 6..=8 {
        let mut run = RunRecord {
            task_id: TaskId::new("s", &id.to_string()),
            source: "s".into(),
            agent_profile: "b".into(),
            phase: Phase::Running,
            ..RunRecord::default()
        };
        let end = SessionEnd {
            is_accidental: true,
            ..SessionEnd::default()
        };
        run.apply(Change::SessionEnded { token: None, end }, world.now())
            .unwrap();
        world.runs.insert(run.task_id.clone(), Arc::new(run));
    }
    assert_eq!(world.starts(), [1]);
    world.slots = 2;
    let answered = world.list(Vec::new());
    assert_eq!(world.decide_all(&answered).resumes.len(), 2);
    assert_eq!(world.decide_all(&Listing::default()).resumes, []);
    for run in world.runs.values_mut() {
        Arc::make_mut(run).source = "slow".into();
    }
    assert_eq!(world.decide_all(&answered).resumes, []);
    assert_eq!(
        world.starts(),
        [0; 0],
        "their slots are kept for a slow source"
    );
    world.usage = [None, Some(100.0)];
    assert_eq!(world.starts(), [1, 2]);
}

fn any_task() -> impl Strategy<Value = Task> {
    let repos = prop::sample::subsequence(vec!["web".to_owned(), "gone".to_owned()], 0..=2);
    let rarely = || prop::bool::weighted(0.2);
    (
        0..12_u8,
        prop::option::of(-2..3_i8),
        rarely(),
        rarely(),
        repos,
    )
        .prop_map(
            |(id, priority, blocked, terminal, repos): (u8, Option<i8>, _, _, _)| Task {
                priority: priority.map(f64::from),
                blocked,
                terminal,
                repos,
                ..task(id)
            },
        )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn slots_go_to_the_best_eligible_tasks_and_to_each_once(
        tasks in prop::collection::vec(any_task(), 0..20),
        runs in prop::collection::btree_map(0..12_u8, prop::sample::select(
            vec![Phase::default(), Phase::Running, Phase::Paused { reason: None, session_end: None },
                Phase::complete(Outcome::Delivered, None)]), 0..6),
        slots in 0..6_usize,
    ) {
        let mut world = World { slots, ..World::default() };
        for (id, phase) in runs {
            let run = RunRecord { phase, ..RunRecord::default() };
            world.runs.insert(TaskId::new("s", &id.to_string()), Arc::new(run));
        }
        let listing = world.list(tasks);
        let decisions = world.decide(&listing);
        let held = world.runs.values().filter(|run| run.holds_slot()).count();
        let free = slots.saturating_sub(held);
        let started: Vec<_> = decisions.iter().filter(|it| it.plan.is_ok()).collect();
        prop_assert!(started.len() <= free);
        let distinct: HashSet<_> = decisions.iter().map(|it| &it.task_id).collect();
        prop_assert_eq!(distinct.len(), decisions.len());
        for decision in &decisions {
            let task = decision.task;
            prop_assert!(!task.terminal);
            prop_assert!(world.runs.get(&decision.task_id).is_none_or(|run| run.is_complete()));
            let eligible = !task.blocked && task.repos.iter().all(|repo| repo == "web");
            match &decision.plan {
                Ok(_) => prop_assert!(eligible),
                Err(skip) if skip.skip_reason == SkipReason::SlotsFull => {
                    prop_assert!(eligible && started.len() == free);
                    let priority = |task: &Task| task.priority.unwrap_or(0.0);
                    prop_assert!(started.iter().all(|it| priority(it.task) >= priority(task)));
                }
                Err(skip) => { prop_assert!(!eligible); prop_assert_eq!(skip.yields_to_force, task.blocked); }
            }
        }
    }
}
