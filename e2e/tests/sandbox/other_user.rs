//! bubblewrap sets up namespaces differently for root, so every scenario here runs as both kinds of user.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crew_e2e::*;

use super::word;

const NOBODY: u32 = 65_534;

#[test]
fn the_same_holds_for_the_other_kind_of_user() {
    // The build directory may be under a HOME that the other user cannot enter.
    let scenario = Scenario::unconfigured();
    let tests = std::env::current_exe().unwrap();
    let source = tests.ancestors().nth(2).unwrap().join("fixture-source");
    let copy = format!(
        "cp {} tests; cp {} crew; cp {} .",
        word(&tests),
        word(crew_binary()),
        word(source)
    );
    scenario
        .shell(
            scenario.root(),
            &format!("{copy}; chmod a+rx . tests crew fixture-source"),
        )
        .success();

    let tests = scenario.root().join("tests");
    let mut command;
    if nix::unistd::geteuid().is_root() {
        command = Command::new(tests);
        command.uid(NOBODY).gid(NOBODY);
    } else {
        command = Command::new("bwrap");
        command
            .args([
                "--unshare-user",
                "--uid",
                "0",
                "--gid",
                "0",
                "--cap-add",
                "ALL",
                "--dev-bind",
                "/",
                "/",
            ])
            .arg(tests);
    }
    command
        .args(["sandbox::", "--skip", "other_user"])
        .current_dir("/")
        .env("CREW_E2E_BINARY", scenario.root().join("crew"));
    let output = command.output().unwrap();

    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && report.contains("sandbox_01"),
        "{report}"
    );
}
