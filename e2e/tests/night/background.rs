//! The watcher without a terminal, and a machine that stays awake for it.

use super::*;

#[cfg(target_os = "linux")]
fn is_kept_awake(scenario: &Scenario) -> bool {
    let processes = scenario.processes();
    (processes.iter()).any(|it| it.command.contains("systemd-inhibit"))
}

#[test]
fn a_detached_watcher_works_on_and_a_second_is_refused() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["stop", "finish"]);
    let detach = || scenario.crew(["start", "--watch", "--detach"]);

    let started = detach().success();
    let pid = scenario.crew(["status", "--json"]).json()["watcher"]["pid"].clone();
    started.says(format!("kill {pid}"));
    assert_delivered_once(&scenario, &run);
    detach().exits(1).says(format!("pid {pid}"));

    scenario.shell("/", &format!("kill {pid}")).success();
    scenario.wait_for_no_host();
    scenario
        .crew(["start", "--detach"])
        .exits(1)
        .says("--watch");
    write(scenario.config_file(), "{");
    detach().exits(1).says("crew.config.jsonc");
}

#[cfg(target_os = "linux")]
#[test]
fn the_service_has_the_path_and_no_secret_and_leaves_agents_alone() {
    let scenario = Scenario::with_home("a 100% $odd home");
    let calls = scenario.root().join("systemctl-calls");
    let script = format!("#!/bin/sh\necho \"$*\" >>{}\n", quote(text(&calls)));
    scenario.install("systemctl", &script);
    scenario.use_acting_agents();
    scenario.set("ANTHROPIC_API_KEY", "made-up-secret");
    scenario.set("HTTPS_PROXY", "http://me:made-up-secret@127.0.0.1:1");

    let installed = scenario.crew(["service", "install"]).success();
    installed
        .says("ANTHROPIC_API_KEY")
        .says("HTTPS_PROXY")
        .says("sandbox");
    let file = scenario
        .home()
        .join(".config/systemd/user/groundcrew.service");
    let unit = read(&file);
    let path = format!(
        "Environment=\"PATH={}\"",
        scenario.variable("PATH").unwrap()
    );
    for line in [
        &path,
        "KillMode=process",
        "start --watch",
        "a 100%% $odd home",
    ] {
        assert!(unit.contains(line), "{line} is not in {unit}");
    }
    assert!(!unit.contains("made-up-secret") && !unit.contains("GROUNDCREW_SANDBOX"));
    assert!(read(&calls).contains("--user enable groundcrew.service"));

    scenario.crew(["service", "remove"]).success();
    assert!(!file.exists());
    assert!(read(&calls).contains("--user disable --now groundcrew.service"));
    let again = scenario.crew(["service", "remove"]).success();
    again.says("not installed");

    scenario.install("systemctl", "#!/bin/sh\necho no bus >&2; exit 1\n");
    let unstarted = scenario.crew(["service", "install"]).success();
    unstarted.says("no bus").says("--detach");
    assert!(file.exists());
}

#[cfg(target_os = "linux")]
#[test]
fn the_machine_is_kept_awake_only_while_an_agent_works() {
    let scenario = night();
    let is_awake = || is_kept_awake(&scenario);
    let first = offer(&scenario, "T-1", &["hang"]);
    let watcher = scenario.watch();
    wait_until("the machine to be kept awake", is_awake);
    first.wait_for_state("running");
    scenario.crew(["pause", &first.task_id]).success();
    wait_until("the machine to be let sleep", || !is_awake());

    scenario.crew(["resume", &first.task_id]).success();
    wait_until("the machine to be kept awake", is_awake);
    watcher.kill();
    wait_until("the machine to be let sleep", || !is_awake());
}

#[cfg(target_os = "linux")]
#[test]
fn the_machine_is_kept_awake_through_a_backoff() {
    let scenario = night();
    scenario.timers(NEVER, NEVER);
    let run = offer(&scenario, "T-1", &["exit 1"]);
    scenario.crew(["start"]).success();
    run.wait_for_state("paused");
    let _watcher = scenario.watch();
    wait_until("the machine to be kept awake", || is_kept_awake(&scenario));
}
