//! The real CLIs get through an early stop, a server error and a usage limit with nobody there.

use std::sync::atomic::{AtomicUsize, Ordering};

use crew_e2e::model_server::{ModelServer, Reply, agent_directories, with_only_loopback};

use super::*;

/// Each trouble lasts until crew has typed, however often the CLI itself tries again.
fn troubled_model() -> ModelServer {
    let limit_resets = AtomicUsize::new(0);
    ModelServer::start(move |request| {
        let now = jiff::Timestamp::now().as_second() as usize;
        if request.holds("limit has reset") {
            assert!(now >= limit_resets.load(Ordering::Relaxed), "too early");
            return match request.tool_result {
                None => Reply::Shell("crew done --message finished".into()),
                Some(_) => Reply::Text("The last words.".into()),
            };
        }
        if request.holds("provider's error") {
            limit_resets.store(now + 3, Ordering::Relaxed);
            Reply::Limit(now as i64 + 3)
        } else if request.holds("Your turn ended") {
            Reply::ServerError
        } else if request.tool_result.is_none() {
            Reply::Shell("echo the-first-output".into())
        } else {
            Reply::Text("Shall I go on?".into())
        }
    })
}

fn recovers_three_times(preset: &str) {
    let (scenario, model) = (Scenario::sandboxed(), troubled_model());
    for directory in agent_directories() {
        scenario.add_to_path(directory);
    }
    for (name, value) in model.point_agents_here(scenario.home()) {
        scenario.set(name, value);
    }
    // As a user runs them, they make requests of their own, which must raise no alarm.
    for name in [
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "PI_OFFLINE",
        "PI_TELEMETRY",
    ] {
        scenario.unset(name);
    }
    scenario.configure(json!({"agents": {"default": preset, "profiles": {preset: {}}}}));
    scenario.timers(2_000, NEVER);
    let told = notifications(&scenario);
    scenario.source().offer([task("T-1", &[])]);
    let (run, _watcher) = (scenario.run("T-1"), scenario.watch());

    assert_delivered_once(&scenario, &run);
    assert_eq!((count(&run, "nudged"), count(&run, "parked")), (3, 0));
    wait_until("its last words", || {
        run.status()["reported"]["lastWords"] == "The last words."
    });
    wait_until("the totals that the server sent", || {
        let (counted, sent) = (run.status()["usage"].take(), model.usage_sent());
        let mut fields = sent.as_object().unwrap().iter();
        fields.all(|(name, tokens)| counted[name] == *tokens)
    });
    let has_dollars = || run.status()["usage"]["dollars"].as_f64() > Some(0.0);
    wait_until("its dollars", || has_dollars() == (preset != "codex"));
    assert_eq!(
        told(&run),
        ["completed"],
        "{}",
        run.record()["refusedHosts"]
    );

    scenario.crew(["cleanup", "T-1"]).success();
    let transcript = scenario.crew(["status", "T-1", "--transcript"]).success();
    transcript.matches(
        "(?s)fixture:T-1.*echo the-first-output.*the-first-output.*Shall I go on.*Your turn ended.*Error.*The last words",
    );
}

#[test]
fn claude_recovers_three_times() {
    with_only_loopback(|| recovers_three_times("claude"));
}

#[test]
fn codex_recovers_three_times() {
    with_only_loopback(|| recovers_three_times("codex"));
}

#[test]
fn pi_recovers_three_times() {
    with_only_loopback(|| recovers_three_times("pi"));
}
