//! Other versions are stand-ins that only print their number; the `crew upgrade` is the real one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_e2e::*;
use tiny_http::Response;

use super::{install_from, installed, package, run};

const CURRENT: &str = env!("CARGO_PKG_VERSION");

/// A newer version of this major version, and one of the next.
fn later_versions() -> (String, String) {
    let major: u32 = env!("CARGO_PKG_VERSION_MAJOR").parse().unwrap();
    (format!("{major}.100.0"), format!("{}.0.0", major + 1))
}

pub(super) fn stand_in(scenario: &Scenario, version: &str) -> PathBuf {
    let file = scenario.root().join(format!("crew-{version}"));
    write_executable(
        &file,
        format!("#!/bin/sh\n[ \"$1\" != --version ] || echo crew {version}\n"),
    );
    file
}

/// Puts the crew under test in place of the installed one, keeping the note of its origin.
fn put_back_real_crew(scenario: &Scenario) {
    // By another process: a file that this one has open for writing may not be executable yet.
    let copy = format!(
        "mkdir -p .local/bin; rm -f {1}; cp {} {1}",
        quote(text(crew_binary())),
        ".local/bin/crew"
    );
    scenario.shell(scenario.home(), &copy).success();
}

fn installed_version(scenario: &Scenario) -> String {
    run(scenario, installed(scenario), &["--version"])
        .success()
        .stdout
        .replace("crew ", "")
        .trim()
        .into()
}

fn upgrade(scenario: &Scenario, version: Option<&str>) -> Output {
    run(
        scenario,
        installed(scenario),
        &[&["upgrade"], version.as_slice()].concat(),
    )
}

#[test]
fn from_archives_it_takes_the_newest_of_this_major_version_unless_another_is_named() {
    let scenario = Scenario::unconfigured();
    let (newer, next_major) = later_versions();
    install_from(
        &scenario,
        &text(package(&scenario, &stand_in(&scenario, CURRENT))),
    )
    .success();
    put_back_real_crew(&scenario);
    package(&scenario, &stand_in(&scenario, &next_major));

    upgrade(&scenario, None)
        .success()
        .says("newest")
        .says(format!("crew upgrade {next_major}"));
    upgrade(&scenario, Some("99")).exits(1).says(&next_major);
    upgrade(&scenario, Some("soon"))
        .exits(1)
        .says("not a version");
    assert_eq!(installed_version(&scenario), CURRENT);

    package(&scenario, &stand_in(&scenario, &newer));
    upgrade(&scenario, None).success();
    assert_eq!(installed_version(&scenario), newer);

    put_back_real_crew(&scenario);
    upgrade(&scenario, Some(&next_major)).success();
    assert_eq!(installed_version(&scenario), next_major);
}

#[test]
fn from_an_archives_url_a_named_version_takes_the_place_of_this_one() {
    let scenario = Scenario::unconfigured();
    let (newer, _) = later_versions();
    let archive = package(&scenario, &stand_in(&scenario, CURRENT));
    package(&scenario, &stand_in(&scenario, &newer));
    let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
    let (serving, releases) = (server.clone(), archive.parent().unwrap().to_owned());
    std::thread::spawn(move || {
        for request in serving.incoming_requests() {
            let response = match fs::read(releases.join(&request.url()[1..])) {
                Ok(file) => Response::from_data(file),
                Err(_) => Response::from_data([]).with_status_code(404),
            };
            request.respond(response).unwrap();
        }
    });
    let name = archive.file_name().unwrap().display();
    install_from(
        &scenario,
        &format!("http://{}/{name}", server.server_addr()),
    )
    .success();
    put_back_real_crew(&scenario);

    upgrade(&scenario, Some("99.0.0"))
        .exits(1)
        .says("cannot get the archive");
    upgrade(&scenario, Some(&newer)).success();
    assert_eq!(installed_version(&scenario), newer);
    server.unblock();
}

/// Commits a tiny cargo package that is named like crew and prints its version.
fn commit_version(scenario: &Scenario, source: &Path, version: &str) {
    let package = format!("name = \"groundcrew\"\nversion = \"{version}\"\n");
    let binary = "[[bin]]\nname = \"crew\"\npath = \"main.rs\"\n";
    write(
        source.join("Cargo.toml"),
        format!("[package]\n{package}edition = \"2021\"\n{binary}[workspace]\n"),
    );
    write(
        source.join("Cargo.lock"),
        format!("version = 4\n\n[[package]]\n{package}"),
    );
    write(
        source.join("main.rs"),
        format!("fn main() {{ println!(\"crew {version}\"); }}"),
    );
    scenario
        .shell(source, "git init -q; git add -A; git commit -qm Release")
        .success();
}

#[test]
fn after_cargo_install_from_git_it_follows_tags_and_never_crosses_a_major_version_unasked() {
    let scenario = Scenario::unconfigured();
    scenario.add_to_path(Path::new(env!("CARGO")).parent().unwrap());
    let (newer, next_major) = later_versions();
    let source = scenario.root().join("source");
    commit_version(&scenario, &source, CURRENT);
    let (url, prefix) = (
        format!("file://{}", text(&source)),
        text(scenario.home().join(".local")),
    );
    run(
        &scenario,
        "cargo",
        &["install", "--git", &url, "--root", &prefix, "groundcrew"],
    )
    .success();
    put_back_real_crew(&scenario);

    commit_version(&scenario, &source, &newer);
    commit_version(&scenario, &source, &next_major);
    upgrade(&scenario, None)
        .exits(1)
        .says(format!("crew upgrade {next_major}"));
    assert_eq!(installed_version(&scenario), CURRENT);

    scenario.git(&source, ["tag", &format!("v{newer}"), "HEAD~"]);
    upgrade(&scenario, None).success();
    assert_eq!(installed_version(&scenario), newer);
}

#[test]
fn without_its_origin_it_says_how_to_reinstall() {
    let scenario = Scenario::unconfigured();
    scenario.crew(["upgrade"]).exits(1).says("install.sh");

    let archive = package(&scenario, &stand_in(&scenario, CURRENT));
    install_from(&scenario, &text(&archive)).success();
    put_back_real_crew(&scenario);
    fs::remove_dir_all(archive.parent().unwrap()).unwrap();
    upgrade(&scenario, None).exits(1).says("--from");
}

#[test]
fn a_live_session_and_the_watcher_outlast_the_binary_that_started_them() {
    let scenario = Scenario::sandboxed();
    let release = scenario.root().join("release");
    fs::create_dir_all(release.join("bin")).unwrap();
    std::os::unix::fs::symlink(crew_binary(), release.join("bin/crew")).unwrap();
    install_from(&scenario, &text(&release)).success();
    scenario.slots(1);
    scenario.repo("web");
    scenario
        .source()
        .offer([task("T-1", &["web"]), task("T-2", &["web"])]);
    let mut command = scenario.command(installed(&scenario));
    command.args(["start", "--watch"]);
    let watcher = scenario.spawn(command);
    let (first, second) = (scenario.run("T-1"), scenario.run("T-2"));
    first.agent().wait_for_launch(1);

    upgrade(&scenario, None)
        .success()
        .says(format!("pid {}", watcher.pid()));

    first.agent().commit("web", "fix.txt", "Fix it");
    first.agent().crew(["done"]).success();
    second.agent().wait_for_launch(1);

    // With no watcher, the session's own host has to start the replaced program.
    watcher.stop().success();
    // With its space, since a random directory name can hold the letters.
    upgrade(&scenario, None).success().never_says("pid ");
    second.agent().crew(["done"]).success();
    assert_eq!(scenario.source().events("T-2", "completed").len(), 1);
}
