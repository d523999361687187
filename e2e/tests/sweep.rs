//! The crash sweep: kill crew at each durable step of a task's life, restart it, check the promise.
//!
//! The promise: no work lost, no task started twice, no writeback dropped, no working agent killed.
//! The steps are learnt from a traced life, so a new fault point is swept without being listed here.

use crate::git::with_and_without_sandbox;
use crew_e2e::*;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::RefUnwindSafe;
use std::path::PathBuf;

with_and_without_sandbox!(
    new: killed_while_claiming_provisioning_or_launching,
    killed_while_reporting,
    killed_while_pausing_or_resuming,
    killed_while_completing_or_writing_back,
    killed_while_cleaning_up,
    killed_while_restoring,
    killed_while_adding_a_repo,
    killed_while_rolling_back_onto_a_branch_that_was_there_before,
    killed_while_delivering_later_commits,
);

/// Makes a scenario, with the sandbox on or off.
pub(crate) type New = fn() -> Scenario;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Phase {
    Dispatch,
    Report,
    PauseAndResume,
    Done,
    Cleanup,
    Restore,
}

const PHASES: [Phase; 6] = [
    Phase::Dispatch,
    Phase::Report,
    Phase::PauseAndResume,
    Phase::Done,
    Phase::Cleanup,
    Phase::Restore,
];

struct Life<'a> {
    scenario: &'a Scenario,
    web: Repo<'a>,
    run: Run<'a>,
    commit: String,
    /// Gains a line at each start of an agent, confined or not, and outlives the workspace.
    starts: PathBuf,
}

impl<'a> Life<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        scenario.configure(json!({"workspace": {"prepareWorktree": "true"}}));
        scenario.source().offer([task("T-1", &["web"])]);
        let starts = scenario.root().join("notes/starts");
        write(&starts, "");
        scenario.configure(json!({"sandbox": {"writableDirectories": [starts.parent()]}}));
        let note = format!("[ $1 = resume ] || echo >>{}", quote(text(&starts)));
        scenario.script_agents(&note);
        Self {
            scenario,
            starts,
            web: scenario.repo("web"),
            run: scenario.run("T-1"),
            commit: String::new(),
        }
    }

    /// Gives a command that may be cut short. If it fails, restarts crew and, unless that has
    /// finished the job, gives the command again as a person or an agent would.
    #[track_caller]
    fn insist(&self, command: impl Fn() -> Output, has_happened: impl Fn() -> bool) {
        if command().code != 0 {
            self.restart();
            if !has_happened() {
                command().success();
            }
        }
        assert!(has_happened());
    }

    fn restart(&self) {
        self.scenario.wait_for_no_host();
        // The trap may still be armed, for a point that only a restart passes.
        if self.scenario.crew(["start"]).code != 0 {
            self.scenario.crew(["start"]).success();
        }
        self.scenario.wait_for_no_host();
    }

    fn live(&mut self, phase: Phase) {
        let (scenario, run, agent) = (self.scenario, &self.run, self.run.agent());
        let crew = |line: &str| scenario.crew(line.split(' '));
        match phase {
            Phase::Dispatch => {
                crew("start");
                // The first restart may only release the claim that the crash left.
                for _ in 0..2 {
                    if run.state() != "running" {
                        self.restart();
                    }
                }
                assert_eq!(run.state(), "running");
                self.commit = agent.commit("web", "work.txt", "The work");
                agent
                    .step("echo draft >web/draft.txt; echo notes >notes.md")
                    .success();
            }
            Phase::Report => {
                let add = || agent.crew(["artifact", "add", "notes.md"]);
                self.insist(add, || run.record()["artifacts"] != json!([]));
                let note = || agent.crew(["progress", "halfway"]);
                self.insist(note, || run.events().contains(&"progress".into()));
            }
            Phase::PauseAndResume => {
                self.insist(
                    || crew("pause T-1"),
                    || run.state() == "paused" && !run.has_session(),
                );
                self.insist(
                    || crew("resume T-1"),
                    || run.state() == "running" && run.has_session(),
                );
                agent.wait_for_launch(2);
            }
            Phase::Done => {
                let done = || agent.crew(["done", "--allow-dirty"]);
                self.insist(done, || run.state() == "complete");
            }
            Phase::Cleanup => {
                self.insist(|| crew("cleanup T-1 --force"), || run.state() == "absent");
                run.assert_absent();
                self.web.assert_nothing_left_of(run);
                assert_eq!(self.web.tip(&run.branch()), None);
            }
            Phase::Restore => {
                self.insist(|| crew("resume T-1 --restore"), || run.state() == "running");
                agent.wait_for_launch(3);
            }
        }
        scenario.wait_for_no_host();
    }

    /// Checks the promise after a restart, given that the life has got to the end of `phase`.
    fn check(&self, phase: Phase) {
        let (scenario, run) = (self.scenario, &self.run);
        self.restart();

        assert_eq!(read(&self.starts), "\n", "the task started once");
        self.web.wait_for_tip(&run.branch(), &self.commit);
        let work = "git -C web rev-parse HEAD; cat web/draft.txt notes.md";
        let found = run.agent().step(work).success().stdout;
        assert_eq!(found, format!("{}\ndraft\nnotes\n", self.commit));
        self.web.assert_worktrees_of([run]);
        assert_eq!(scenario.tmux().sessions(), [run.session_name()]);

        let source = scenario.source();
        let run_ids = |events: &[Value]| -> BTreeSet<String> {
            events
                .iter()
                .map(|event| event["runId"].to_string())
                .collect()
        };
        let mut completions = source.events("T-1", "completed");
        let open = &run_ids(&source.events("T-1", "claimed")) - &run_ids(&completions);
        let mut expected = BTreeSet::new();
        if run.state() == "running" {
            expected.insert(run.record()["runId"].to_string());
        }
        assert_eq!(open, expected, "only a live run holds a claim");
        if phase >= Phase::Report {
            assert!(!source.events("T-1", "progress").is_empty());
        }
        completions.retain(|event| event["reason"] != "interrupted");
        assert_eq!(
            run_ids(&completions).len(),
            usize::from(phase >= Phase::Done)
        );
        for completion in completions {
            assert_eq!(completion["outcome"], "delivered");
            assert_eq!(completion["artifacts"].as_array().unwrap().len(), 1);
        }
    }
}

/// Wraps the part of a story that is swept.
pub(crate) type Window<'a> = &'a dyn Fn(&mut dyn FnMut());

/// A session's host publishes commits in its own time, so a window may or may not see these points.
fn is_publication(point: &str) -> bool {
    point.starts_with("publication_")
}

pub(crate) fn sweep(new: New, story: impl Fn(&Scenario, Window) + RefUnwindSafe) {
    // Those in actors' handlers are for panics, and mark no durable step.
    let is_swept = |point: &str| !point.starts_with("actor.") && !is_publication(point);
    sweep_points(new, is_swept, story);
}

/// Tells a story once to learn the points in its window, then once more for a kill at each.
pub(crate) fn sweep_points(
    new: New,
    is_swept: fn(&str) -> bool,
    story: impl Fn(&Scenario, Window) + RefUnwindSafe,
) {
    let points = RefCell::new(BTreeSet::new());
    let traced = new();
    traced.trace_fault_points();
    story(&traced, &|work| {
        let earlier = traced.fault_points().len();
        work();
        let passed = traced.fault_points().into_iter().skip(earlier);
        points.replace(passed.filter(|point| is_swept(point)).collect());
    });
    drop(traced);
    let mut points = points.take();
    assert!(
        !points.is_empty(),
        "no fault points in the window: the sweep needs a debug build"
    );

    let kill_at = |point: &String| {
        println!("killing crew at {point}");
        let scenario = new();
        let trap = scenario.trap(&format!("kill:{point}"));
        story(&scenario, &|work| {
            trap.arm();
            work();
            assert!(trap.has_fired(), "{point} was not passed");
        });
    };
    points.retain(|point| std::panic::catch_unwind(|| kill_at(point)).is_err());
    assert!(points.is_empty(), "a kill at {points:?} broke the promise");
}

fn sweep_phase(new: New, swept: Phase) {
    sweep(new, |scenario, window| {
        let mut life = Life::new(scenario);
        for phase in PHASES.into_iter().filter(|phase| *phase < swept) {
            life.live(phase);
        }
        window(&mut || life.live(swept));
        if swept == Phase::Cleanup {
            // What a cleanup kept shows only when it is brought back.
            life.live(Phase::Restore);
        }
        life.check(swept);
    });
}

fn killed_while_claiming_provisioning_or_launching(new: New) {
    sweep_phase(new, Phase::Dispatch);
}

fn killed_while_reporting(new: New) {
    sweep_phase(new, Phase::Report);
}

fn killed_while_pausing_or_resuming(new: New) {
    sweep_phase(new, Phase::PauseAndResume);
}

fn killed_while_completing_or_writing_back(new: New) {
    sweep_phase(new, Phase::Done);
}

fn killed_while_cleaning_up(new: New) {
    sweep_phase(new, Phase::Cleanup);
}

fn killed_while_restoring(new: New) {
    sweep_phase(new, Phase::Restore);
}

fn killed_while_adding_a_repo(new: New) {
    sweep(new, |scenario, window| {
        let mut life = Life::new(scenario);
        let api = scenario.repo("api");
        life.live(Phase::Dispatch);
        let (run, agent) = (&life.run, life.run.agent());

        let is_added = || run.record()["repos"] == json!(["web", "api"]);
        window(&mut || life.insist(|| agent.crew(["repo", "add", "api"]), is_added));

        let commit = agent.commit("api", "more.txt", "More work");
        life.check(Phase::Dispatch);
        api.wait_for_tip(&run.branch(), &commit);
        api.assert_worktrees_of([run]);
    });
}

fn killed_while_rolling_back_onto_a_branch_that_was_there_before(new: New) {
    sweep(new, |scenario, window| {
        let life = Life::new(scenario);
        let (web, run) = (&life.web, &life.run);
        web.git(["switch", "-c", &run.branch()]);
        let earlier = web.commit("earlier.txt", "earlier", "Earlier work");
        web.git(["switch", "main"]);
        scenario.configure(json!({"workspace": {"prepareWorktree": "false"}}));

        window(&mut || {
            scenario.crew(["start"]).exits(1);
            scenario.wait_for_no_host();
        });

        scenario.source().change("T-1", json!({"blocked": true}));
        life.restart();
        assert!(!run.workspace().exists());
        web.assert_nothing_left_of(run);
        assert_eq!(web.tip(&run.branch()), Some(earlier));
        let last_heard = scenario.source().history("T-1").pop().unwrap();
        assert_eq!(last_heard["type"], "completed", "the claim is released");
        assert_eq!(read(&life.starts), "");
    });
}

fn killed_while_delivering_later_commits(new: New) {
    sweep(new, |scenario, window| {
        let mut life = Life::new(scenario);
        life.live(Phase::Dispatch);
        life.live(Phase::Done);
        let (run, agent) = (&life.run, life.run.agent());
        let commit = agent.commit("web", "more.txt", "More work");

        let done = || agent.crew(["done", "--allow-dirty", "--message", "more"]);
        let is_delivered = || run.record()["completion"]["commits"]["web"] == commit;
        window(&mut || life.insist(done, is_delivered));

        life.restart();
        let mut heard = scenario.source().events("T-1", "completed");
        assert_eq!(heard.last().unwrap()["message"], "more");
        heard.retain(|event| event["message"] == "more");
        assert!(heard.iter().all(|it| it["runId"] == run.record()["runId"]));
        assert_eq!(run.state(), "complete");
        agent.step("true").success();
        assert_eq!(agent.launches().len(), 1);
    });
}

#[test]
fn killed_while_moving_a_worktree_into_a_store() {
    sweep(Scenario::new, |scenario, window| {
        let mut life = Life::new(scenario);
        life.live(Phase::Dispatch);
        let (run, agent) = (&life.run, life.run.agent());
        let stage = "cd web; echo staged >README.md; git add README.md; echo edited >README.md";
        agent.step(stage).success();
        let describe = "cd web; git status -sb; git diff; git diff --cached";
        let before = agent.step(describe).success().stdout;
        scenario.crew(["pause", "T-1"]).success();
        scenario.confine(true);

        window(&mut || {
            let is_resumed = || run.state() == "running" && run.has_session();
            life.insist(|| scenario.crew(["resume", "T-1"]), is_resumed);
            agent.wait_for_launch(2);
            scenario.wait_for_no_host();
        });

        life.check(Phase::Dispatch);
        assert_eq!(agent.step(describe).success().stdout, before);
    });
}

#[test]
fn killed_while_publishing_a_commit() {
    sweep_points(Scenario::sandboxed, is_publication, |scenario, window| {
        let mut life = Life::new(scenario);
        life.live(Phase::Dispatch);
        let (branch, agent) = (life.run.branch(), life.run.agent());
        // The first commit's publication must be over, or its points would fall in the window.
        life.web.wait_for_tip(&branch, &life.commit);
        wait_for_no_publisher(scenario);

        window(&mut || {
            life.commit = agent.commit("web", "more.txt", "More work");
            life.web.wait_for_tip(&branch, &life.commit);
            wait_for_no_publisher(scenario);
        });

        life.check(Phase::Dispatch);
        life.web.git(["fsck"]);
        // A publication that was cut short is not taken for the person's own move of the branch.
        let next = agent.commit("web", "last.txt", "The last work");
        life.web.wait_for_tip(&branch, &next);
    });
}

/// Waits until the session's host has no `crew` child, which passes points after the branch moves.
#[track_caller]
fn wait_for_no_publisher(scenario: &Scenario) {
    let is_publisher = |process: &Process| {
        let others = ["__session", "__tree", "__source", "__sandbox"];
        let command = process.command.split(' ').nth(1).unwrap_or_default();
        command.starts_with("__") && !others.iter().any(|name| command.starts_with(name))
    };
    wait_until("the publication to end", || {
        !scenario.processes().iter().any(is_publisher)
    });
}
