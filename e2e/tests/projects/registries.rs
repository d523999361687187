//! Where the allowed package hosts come from, and where they never do.

use crew_e2e::*;

use super::publish_project;
use crate::sandbox::refused;
use crate::sandbox::servers::{CURL, Server};

fn serving_hello(scenario: &Scenario, host: &str) -> (FileServer, String) {
    let directory = scenario.root().join(host);
    write(directory.join("package"), "hello");
    let server = FileServer::start(host, &directory, None);
    let fetch = format!("{CURL} {}/package", server.url());
    (server, fetch)
}

#[test]
fn a_tool_that_names_no_registry_is_watched_and_the_registry_names_its_download_host() {
    let scenario = Scenario::sandboxed();
    let (downloads, download) = serving_hello(&scenario, "127.0.0.3");
    let (_stranger, stray) = serving_hello(&scenario, "127.0.0.4");
    let (index, _) = serving_hello(&scenario, "127.0.0.2");
    let settings = json!({"dl": format!("{}/{{crate}}", downloads.url())});
    write(index.directory.join("config.json"), settings.to_string());
    let ask_index = format!("{CURL} {}/config.json", index.url());
    scenario.install("cargo", &format!("#!/bin/sh\n{ask_index}\n"));

    let agent = scenario.start_task("T-1", &[]).agent();

    agent.step(&ask_index).success();
    agent.step(&download).success().says("hello");
    refused(&agent, [stray]);
}

#[test]
fn lockfiles_of_the_default_branch_allow_their_download_hosts_and_an_agents_do_not() {
    let scenario = Scenario::sandboxed();
    let (locked, download) = serving_hello(&scenario, "127.0.0.2");
    let (sponsor, donate) = serving_hello(&scenario, "127.0.0.3");
    let (planted, leak) = serving_hello(&scenario, "127.0.0.4");
    let lockfile = |server: &FileServer| {
        let package = json!({"resolved": server.url(), "funding": {"url": sponsor.url()}});
        format!("{:#}", json!({"packages": {"node_modules/a": package}}))
    };
    let files = [("client/package-lock.json", &*lockfile(&locked))];
    let verify = format!("{download} && ! {leak}");
    // The file that it leaves has the verification repeated in a checkout of the agent's commit.
    let verify = [&*verify, "touch left-over"];
    publish_project(&scenario.repo("web"), &download, &verify, &files);

    let run = scenario.start_task("T-1", &["web"]);
    let agent = run.agent();
    agent.commit("web", "package-lock.json", &lockfile(&planted));
    scenario.crew(["pause", "T-1"]).success();
    scenario.crew(["resume", "T-1"]).success();
    agent.wait_for_launch(2);

    agent.step(&download).success();
    refused(&agent, [&donate, &leak]);
    agent.crew(["done", "--allow-dirty"]).success();
    refused(&scenario.start_task("T-2", &["web"]).agent(), [&leak]);
    assert_eq!(planted.sent(), [""; 0]);
}

#[test]
fn java_goes_through_the_proxy() {
    let scenario = Scenario::sandboxed();
    let upstream = Server::start();
    scenario.set("http_proxy", format!("http://{}", upstream.address));
    scenario.configure(json!({"sandbox": {"additionalNetwork": ["packages.invalid"]}}));
    let run = scenario.start_task("T-1", &[]);
    let program = r#"class Fetch { public static void main(String[] none) throws Exception {
        new java.net.URI("http://packages.invalid/").toURL().openStream().transferTo(System.out);
    } }"#;
    write(run.workspace().join("Fetch.java"), program);

    run.agent().step("java Fetch.java").success().says("hello");
}

#[test]
fn no_registry_is_asked_when_the_network_is_given_in_full() {
    let scenario = Scenario::sandboxed();
    let registry = scenario.registry();
    registry.add_node_package("greeting", 0);
    scenario.set("npm_config_registry", registry.index.url());
    scenario.configure(json!({"sandbox": {"network": []}}));
    let manifest = json!({"dependencies": {"greeting": "1"}}).to_string();
    publish_project(
        &scenario.repo("web"),
        "",
        &[],
        &[("package.json", &manifest)],
    );

    let agent = scenario.start_task("T-1", &["web"]).agent();

    refused(
        &agent,
        [format!("{CURL} {}/greeting", registry.index.url())],
    );
    assert_eq!(registry.index.sent(), [""; 0]);
}

#[test]
fn a_tool_that_was_broken_is_asked_again_by_a_rehearsal() {
    let scenario = Scenario::sandboxed();
    let (index, download) = serving_hello(&scenario, "127.0.0.2");
    scenario.install("go", "#!/bin/sh\n[ $2 = GOPROXY ] && cat ~/answer\n");
    publish_project(&scenario.repo("web"), &download, &[], &[]);
    scenario.crew(["doctor", "--repo", "web"]).exits(1);

    write(scenario.home().join("answer"), index.url());

    scenario.crew(["doctor", "--repo", "web"]).success();
}
