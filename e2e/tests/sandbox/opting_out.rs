//! Nothing runs unconfined by surprise.

use crew_e2e::*;

use super::sources::succeeding_attempts;

const FLAGGED: &str = "unsandboxed|unconfined|not sandboxed|sandbox[^\n]* off";

#[test]
fn sandbox_04_a_source_that_opts_out_is_unconfined_and_flagged() {
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"sources": [{"kind": "fixture", "sandbox": false}]}));

    assert_eq!(
        succeeding_attempts(&scenario, &[("write-home", "echo >~/new".into())]),
        "write-home"
    );

    for command in ["status", "doctor"] {
        scenario.crew([command]).success().matches(&format!(
            "fixture[^\n]*({FLAGGED})|({FLAGGED})[^\n]*fixture"
        ));
    }
}

#[test]
fn turning_the_sandbox_off_is_flagged() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);

    run.agent().step("echo >~/outside").success();

    for command in ["status", "doctor"] {
        scenario
            .crew([command])
            .success()
            .says("GROUNDCREW_SANDBOX");
    }
    // The agent is no more confined for being looked at from a shell without the variable.
    scenario.wait_for_no_host();
    scenario.unset("GROUNDCREW_SANDBOX");
    scenario.crew(["status"]).success().matches(FLAGGED);
}

#[test]
fn nothing_is_claimed_while_confinement_is_unavailable() {
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"sources": [{"kind": "fixture", "sandbox": false}]}));
    scenario.install(
        "bwrap",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n",
    );
    scenario.source().add(task("T-1", &[]));

    for command in ["start", "doctor"] {
        scenario
            .crew([command])
            .exits(1)
            .says("uid map")
            .says("GROUNDCREW_SANDBOX=off");
    }

    scenario.run("T-1").assert_absent();
    assert!(scenario.source().calls_of("update").is_empty());
}
