//! A confined agent has a real terminal, and cannot type into it.

use crew_e2e::*;

#[test]
fn resize_control_c_and_colours_work() {
    let scenario = Scenario::sandboxed();
    scenario.script_agents(r#"trap 'echo "resized to $(stty size)"' WINCH; trap 'echo interrupted' INT; printf '\033[31mlistening\033[0m\n'"#);
    let run = scenario.start_task("T-1", &[]);
    let (tmux, session) = (scenario.tmux(), run.session_name());
    tmux.wait_for_screen(&session, "listening");
    let target = format!("={session}:");

    tmux.run(["resize-window", "-t", &target, "-x", "101", "-y", "33"])
        .success();
    tmux.wait_for_screen(&session, "resized to 33 101");
    tmux.send_keys(&session, ["C-c"]);
    tmux.wait_for_screen(&session, "interrupted");

    tmux.run(["capture-pane", "-p", "-e", "-t", &target])
        .says("\u{1b}[31mlistening");
    run.agent().crew(["done"]).success();
}

#[test]
fn keystrokes_cannot_be_pushed_into_the_terminal() {
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);

    let push = format!(
        r#"perl -e 'open(T, "+</dev/tty") or die; $key = "x"; ioctl(T, {}, $key) or print $! + 0'"#,
        nix::libc::TIOCSTI
    );

    assert_eq!(
        run.agent().step(&push).success().stdout,
        nix::libc::EPERM.to_string()
    );
}

#[test]
fn the_exit_status_is_reported_and_leftover_processes_end() {
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);
    run.agent().step("setsid sleep 7654 &").success();
    let is_left = || {
        scenario
            .processes()
            .iter()
            .any(|process| process.command.starts_with("sleep 7654"))
    };
    wait_until("the background process", is_left);

    run.agent().exit(42);

    run.wait_for_state("paused");
    scenario
        .crew(["status", "T-1"])
        .success()
        .matches(r"(status|exit\w*|code) 42");
    wait_until("the background process to end", || !is_left());
}

#[test]
fn an_agent_that_signals_its_process_group_misses_the_session_host() {
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);

    run.agent().begin("echo last words >/dev/tty; kill -KILL 0");

    run.wait_for_state("paused");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("last words");
}

#[test]
fn an_agent_that_is_out_of_reach_fails_the_launch() {
    let scenario = Scenario::sandboxed();
    let agent = scenario.home().join("private/agent");
    write_executable(&agent, "#!/bin/sh\n");
    scenario.install(
        "wrapper",
        &format!("#!/bin/sh\nexec {}\n", super::word(agent)),
    );
    scenario.configure(json!({"agents": {"profiles": {"scripted": {"command": "wrapper"}}}}));
    scenario.source().add(task("T-1", &[]));

    scenario.crew(["start"]);

    assert_eq!(
        scenario.source().wait_for_event("T-1", "completed")["reason"],
        "launch"
    );
}

#[test]
fn a_pause_gives_a_presets_agent_time_to_tidy_up() {
    let scenario = Scenario::sandboxed();
    super::pose_as_claude(&scenario);
    assert_tidies_up_on_a_pause(&scenario);
}

#[test]
fn a_pause_gives_a_commands_agent_time_to_tidy_up() {
    assert_tidies_up_on_a_pause(&Scenario::sandboxed());
}

fn assert_tidies_up_on_a_pause(scenario: &Scenario) {
    scenario.script_agents(
        "trap 'trap \"\" TERM HUP; sleep 0.2; echo >tidied; exit' TERM HUP; echo listening",
    );
    let run = scenario.start_task("T-1", &[]);
    scenario
        .tmux()
        .wait_for_screen(&run.session_name(), "listening");

    scenario.crew(["pause", "T-1"]).success();

    wait_until("the agent to tidy up", || {
        run.workspace().join("tidied").exists()
    });
}

#[test]
fn an_agent_never_runs_in_a_sandbox_that_could_not_be_completed() {
    let scenario = Scenario::sandboxed();
    let caches = scenario
        .state_directory()
        .join("sandboxes/fixture-t-1/cache");
    let bubblewrap = which::which("bwrap").unwrap();
    scenario.install(
        "bwrap",
        &format!(
            "#!/bin/sh\ncase $* in *__sandbox-enter*) rm -r {} ;; esac\nexec {} \"$@\"\n",
            super::word(&caches),
            super::word(bubblewrap)
        ),
    );
    scenario.script_agents("crew progress ran");
    scenario.source().add(task("T-1", &[]));

    scenario.crew(["start"]);

    let completed = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(completed["reason"], "launch");
    let message = completed["message"].as_str().unwrap();
    assert!(message.contains(&text(caches)), "{message}");
    assert!(scenario.source().events("T-1", "progress").is_empty());
}
