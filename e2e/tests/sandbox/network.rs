//! The allowlist, refusals and ports.

use std::io::Read;
use std::net::TcpStream;

use crew_e2e::*;

use super::refused;
use super::servers::{CURL, Server, THROUGH_PROXY};

/// Directly, as plain HTTP through the proxy, and through a tunnel.
fn fetches(server: &Server) -> [String; 3] {
    ["", THROUGH_PROXY, &format!("{THROUGH_PROXY} --proxytunnel")]
        .map(|route| format!("{CURL} {route} {}", server.address))
}

#[test]
fn sandbox_02_only_the_allowed_host_answers() {
    let scenario = Scenario::sandboxed();
    let (allowed, other) = (Server::start(), Server::start());
    scenario.configure(json!({"sandbox": {"additionalNetwork": [allowed.address]}}));
    let agent = scenario.start_task("T-1", &[]).agent();

    for fetch in fetches(&allowed) {
        agent.step(&fetch).success().says("hello");
    }
    refused(&agent, fetches(&other));

    assert!(other.heard().is_empty());
}

#[test]
fn the_network_outlives_the_watcher() {
    let scenario = Scenario::sandboxed();
    let server = Server::start();
    scenario.configure(json!({"sandbox": {"network": [server.address]}}));
    let watcher = scenario.watch();
    let agent = scenario.start_task("T-1", &[]).agent();

    watcher.kill();

    for fetch in fetches(&server) {
        agent.step(&fetch).success().says("hello");
    }
}

fn a_refusal_is_explained_and_its_fix_applies_live(with_watcher: bool) {
    let scenario = Scenario::sandboxed();
    let server = Server::start();
    let _watcher = with_watcher.then(|| scenario.watch());
    let agent = scenario.start_task("T-1", &[]).agent();
    let [direct, proxied, _] = fetches(&server);

    refused(&agent, [&proxied]);

    let line = format!(r#""additionalNetwork": ["{}"]"#, server.address);
    wait_until("status to give the config line", || {
        scenario.crew(["status", "T-1"]).success().mentions(&line)
    });
    wait_until("the refusal in the log", || {
        scenario.log().iter().any(|line| {
            line["module"] == "sandbox"
                && line["taskId"] == "fixture:T-1"
                && line.to_string().contains(&server.address)
        })
    });

    scenario.configure(json!({"sandbox": {"additionalNetwork": [server.address]}}));
    wait_until("the host to be allowed", || agent.step(&proxied).code == 0);
    agent.step(&direct).success().says("hello");

    scenario.configure(json!({"sandbox": null}));
    wait_until("the host to be refused again", || {
        agent.step(&proxied).code != 0
    });
    refused(&agent, [direct]);
    assert_eq!(agent.launches().len(), 1);
}

#[test]
fn a_refusal_is_explained_and_its_fix_applies_live_with_a_watcher() {
    a_refusal_is_explained_and_its_fix_applies_live(true);
}

#[test]
fn a_refusal_is_explained_and_its_fix_applies_live_without_a_watcher() {
    a_refusal_is_explained_and_its_fix_applies_live(false);
}

#[test]
fn package_registries_are_in_the_baseline_and_network_replaces_it() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let registry = Server::start();
    scenario.install(
        "npm",
        &format!("#!/bin/sh\necho http://{}/\n", registry.address),
    );
    let [_, fetch, _] = fetches(&registry);
    scenario
        .configure(json!({"workspace": {"prepareWorktree": format!("{fetch} >installed || :")}}));

    let run = scenario.start_task("T-1", &["web"]);
    assert_eq!(read(run.worktree("web").join("installed")), "hello");
    run.agent().step(&fetch).success();

    scenario.wait_for_no_host();
    scenario.configure(json!({"sandbox": {"network": []}}));
    let run = scenario.start_task("T-2", &["web"]);
    assert_eq!(read(run.worktree("web").join("installed")), "");
    refused(&run.agent(), fetches(&registry));
}

#[test]
fn git_over_ssh_goes_through_the_proxy_with_the_ssh_agent() {
    let scenario = Scenario::sandboxed();
    let (forge, other) = (Server::start(), Server::start());
    let socket = scenario.root().join("run/ssh-agent");
    let mut ssh_agent = scenario.command("ssh-agent");
    ssh_agent.arg("-D").arg("-a").arg(&socket);
    let _ssh_agent = scenario.spawn(ssh_agent);
    wait_until("the SSH agent", || socket.exists());
    scenario.set("SSH_AUTH_SOCK", text(&socket));
    // Only pushes use SSH, so that crew's own fetch leaves the server alone.
    scenario.repo("web").git([
        "remote",
        "set-url",
        "--push",
        "origin",
        &format!("ssh://git@{}/web", forge.address),
    ]);
    let agent = scenario.start_task("T-1", &["web"]).agent();

    agent.step("ssh-add -l").says("no identities");
    agent.step("git -C web push origin HEAD");
    agent
        .step(&format!("git ls-remote ssh://git@{}/web", other.address))
        .says("403");

    assert!(
        forge
            .heard()
            .iter()
            .any(|greeting| greeting.starts_with("SSH-2.0")),
        "{:?}",
        forge.heard()
    );
    assert!(other.heard().is_empty());
}

#[test]
fn each_run_has_its_own_ports_reachable_from_the_host() {
    let scenario = Scenario::sandboxed();
    let runs = ["T-1", "T-2"].map(|id| scenario.start_task(id, &[]));
    let serve = r#"perl -MIO::Socket::INET -e '
        $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => $ENV{GROUNDCREW_PORT} + 1, Listen => 5) or die $!;
        while ($client = $server->accept) { print $client $ENV{GROUNDCREW_TASK_ID}; close $client }' &"#;

    let ports = runs.each_ref().map(|run| {
        run.agent().step(serve).success();
        let port: u16 = run.agent().wait_for_launch(1).environment["GROUNDCREW_PORT"]
            .parse()
            .unwrap();
        wait_until("the dev server to answer", || {
            let mut answer = String::new();
            let _ = TcpStream::connect(("127.0.0.1", port + 1))
                .and_then(|mut stream| stream.read_to_string(&mut answer));
            answer == run.task_id
        });
        port
    });

    assert!(ports[0].abs_diff(ports[1]) >= 10, "{ports:?}");
    runs[0]
        .agent()
        .step(&format!("{CURL} 127.0.0.1:{}", ports[1] + 1))
        .exits(7);
}
