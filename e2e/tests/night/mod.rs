//! A night with nobody there: nudges, parking, resumes, holds, and what it all cost.

mod background;
mod holds;
mod nudges;
mod parking;
#[cfg(target_os = "linux")]
mod real;
mod resumes;
mod transcripts;
mod usage;

use crew_e2e::*;

const NEVER: u64 = 3_600_000;

/// Sandboxed acting agents, which are nudged soon and never count as stalled.
fn night() -> Scenario {
    let scenario = Scenario::sandboxed();
    scenario.use_acting_agents();
    scenario.timers(1_000, NEVER);
    scenario
}

fn offer<'a>(scenario: &'a Scenario, id: &str, turns: &[&str]) -> Run<'a> {
    scenario.source().add(acted_task(id, &[], turns));
    scenario.run(id)
}

#[track_caller]
fn assert_delivered_once(scenario: &Scenario, run: &Run) {
    assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
    let id = run.task_id.trim_start_matches("fixture:");
    assert_eq!(scenario.source().events(id, "completed").len(), 1);
}

/// Lets the watcher nudge another task twice and park it, which takes three of its timers. It shows
/// that there has been time for whatever a test expects not to happen.
#[track_caller]
fn let_time_pass(scenario: &Scenario, id: &str) {
    let clock = offer(scenario, id, &["stop"]);
    scenario.crew(["start", id, "--force"]);
    clock.wait_until_parked();
}

fn count(run: &Run, event: &str) -> usize {
    run.events().iter().filter(|it| *it == event).count()
}

fn need_kinds(run: &Run) -> Vec<String> {
    let status = run.status();
    let needs = status["needs"].as_array().unwrap().iter();
    Vec::from_iter(needs.map(|need| need["kind"].as_str().unwrap().to_owned()))
}

/// Returns a function that lists the kinds of notification about a task.
fn notifications(scenario: &Scenario) -> impl Fn(&Run) -> Vec<Value> + use<> {
    let file = scenario.root().join("heard");
    let command = format!("cat >>{}", quote(text(&file)));
    scenario.configure(json!({"notifications": {"enabled": true, "command": command}}));
    move |run| {
        let heard = read_json_lines(&file).into_iter();
        let own = heard.filter(|it| it["taskId"] == *run.task_id);
        own.map(|it| it["kind"].clone()).collect()
    }
}

/// Attaches a person's terminal, which is another session of the same tmux server.
fn attach(scenario: &Scenario, run: &Run) {
    let (tmux, name) = (scenario.tmux(), run.session_name());
    tmux.open(
        "person",
        &format!("TMUX= tmux -L scenario attach -t ={name}"),
    );
    wait_until("the person to attach", || {
        tmux.run(["list-clients"]).mentions(&name)
    });
}
