//! What confinement costs: at a launch, and for each byte through the egress proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crew_e2e::measure::{median, medians, row, time, timed_row};
use crew_e2e::*;

use crate::Size;

const MEBIBYTE: usize = 1 << 20;

/// From `crew resume` to the agent's first command, with the sandbox on less with it off.
pub fn launch(size: Size) {
    const AGENT: &str = r#"sh -c 'date +%s%N >"$GROUNDCREW_WORKSPACE/began"; exec sleep 600'"#;
    let scenarios = [Scenario::sandboxed(), Scenario::new()];
    let _watchers = scenarios.each_ref().map(|scenario| {
        scenario.repo("web");
        scenario.configure(
            json!({"agents": {"profiles": {"scripted": {"command": AGENT, "resume": AGENT}}}}),
        );
        // Each pause frees a slot and so starts a poll, whose own sandbox is no part of the launch.
        scenario.configure(json!({"sources": [{"kind": "fixture", "sandbox": false}]}));
        // Without it the tmux server would stop and start with each round.
        scenario.tmux().open("other", "sleep 600");
        scenario.source().add(task("T-1", &["web"]));
        let watcher = scenario.watch();
        scenario.run("T-1").wait_for_state("running");
        watcher
    });
    let resume = |scenario: &Scenario| {
        let began = scenario.run("T-1").workspace().join("began");
        scenario.crew(["pause", "T-1"]).success();
        write(&began, "");
        let asked = SystemTime::now();
        scenario.crew(["resume", "T-1"]).success();
        let nanoseconds = wait_for("the agent", || {
            read(&began).strip_suffix('\n')?.parse().ok()
        });
        (UNIX_EPOCH + Duration::from_nanos(nanoseconds))
            .duration_since(asked)
            .unwrap_or_default()
    };
    let mut bare = Command::new("bwrap");
    bare.args([
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "true",
    ]);
    let mut floors = Vec::new();

    let (confined, unconfined) = medians(size.of(60), |_| {
        floors.push(time(|| {
            assert!(bare.status().is_ok_and(|status| status.success()))
        }));
        (resume(&scenarios[0]), resume(&scenarios[1]))
    });

    timed_row(
        "What the sandbox adds to a launch",
        (confined.saturating_sub(unconfined), median(floors)),
        Some(3.0),
    );
}

/// curl in a session's sandbox, through a tunnel, beside curl on the host.
pub fn download(size: Size) {
    let mebibytes = size.of(1024);
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address").to_string();
    std::thread::spawn(move || {
        let block = vec![0; MEBIBYTE];
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let head = write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                mebibytes * MEBIBYTE
            );
            let _ = head.and_then(|()| (0..mebibytes).try_for_each(|_| stream.write_all(&block)));
        }
    });
    let scenario = Scenario::sandboxed();
    scenario.configure(json!({"sandbox": {"network": [address]}}));
    let agent = scenario.start_task("T-1", &[]).agent();
    let curl =
        format!("curl --silent --fail --output /dev/null --write-out '%{{time_total}}' {address}");
    let taken = |output: Output| {
        Duration::from_secs_f64(output.success().stdout.parse().expect("curl's time"))
    };

    let (proxied, direct) = medians(7, |_| {
        (
            taken(agent.step(&format!("{curl} --noproxy '' --proxytunnel"))),
            taken(scenario.shell(scenario.home(), &curl)),
        )
    });

    let rate = |taken: Duration| format!("{:.0} MiB/s", mebibytes as f64 / taken.as_secs_f64());
    let ratio = direct.as_secs_f64() / proxied.as_secs_f64();
    row(
        "Download through the egress proxy",
        &rate(proxied),
        &rate(direct),
        &format!("{ratio:.2}×"),
        "at least 0.5×",
        Some(ratio >= 0.5),
    );
}
