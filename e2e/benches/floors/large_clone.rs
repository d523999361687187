//! A store must cost little however long the clone's history is, and however many refs it has.

use crate::Size;
use crate::rig::Rig;
use crew_e2e::measure::{medians, megabytes, row, timed_row};
use crew_e2e::*;
use std::fmt::Write;

const STORE_BYTES: u64 = 5_000_000;

pub fn dispatch(size: Size) {
    let (commits, refs) = (size.of(100_000), size.of(20_000));
    let rig = Rig::new(200, true);
    grow(&rig, commits, refs);

    // The history takes too long to build for each round, so each dispatch adds one more task.
    let times = medians(size.of(5), |round| {
        rig.scenario.wait_for_no_host();
        let floor = rig.dispatch_by_hand(&format!("floor-{round}"), 1);
        (rig.dispatch(round + 1), floor)
    });

    let clone = format!("{commits} commits and {refs} refs");
    let work = format!("Dispatch one task, sandbox on, {clone}");
    timed_row(&work, times, Some(1.5));
    let work = format!("A store on disk, {clone}");
    let target = format!("under {}", megabytes(STORE_BYTES));
    let store = rig.run(1).store("web");
    if !store.is_dir() {
        return row(&work, "no store", "", "", &target, Some(false));
    }
    let usage = rig.scenario.shell(store, "du -sk .");
    let usage = usage.success().stdout;
    let kibibytes = usage.split_whitespace().next().map(str::parse::<u64>);
    let bytes = kibibytes.and_then(Result::ok).expect("a size") * 1024;
    row(
        &work,
        &megabytes(bytes),
        "",
        "",
        &target,
        Some(bytes < STORE_BYTES),
    );
}

/// Gives the remote a history in which half of the refs are branches and half are tags, a tenth of
/// those annotated, and then makes the clone anew, so that its refs are packed.
fn grow(rig: &Rig, commits: usize, refs: usize) {
    const PERSON: &str = "Scenario <scenario@example.invalid>";
    let scenario = &rig.scenario;
    let remote = scenario.git(&rig.clone, ["remote", "get-url", "origin"]);
    let mut stream = String::new();
    for mark in 1..=commits {
        let time = 1_500_000_000 + mark * 60;
        let parent = if mark == 1 {
            "from refs/heads/main^0\n"
        } else {
            ""
        };
        let _ = write!(
            stream,
            "commit refs/heads/main\nmark :{mark}\ncommitter {PERSON} {time} +0000\ndata 5\nCount\n\
             {parent}M 644 inline count.txt\ndata <<END\n{mark}\nEND\n\n"
        );
    }
    for number in 0..refs {
        let from = format!("from :{}", 1 + number * commits / refs);
        let _ = match number % 20 {
            0 => writeln!(
                stream,
                "tag v{number}\n{from}\ntagger {PERSON} 1600000000 +0000\ndata 7\nRelease"
            ),
            1..10 => writeln!(stream, "reset refs/tags/v{number}\n{from}\n"),
            _ => writeln!(stream, "reset refs/heads/topic/{number}\n{from}\n"),
        };
    }
    let mut import = scenario.command("git");
    import.args(["-C", &remote, "fast-import", "--quiet"]);
    Output::with_input(import, &stream).success();
    scenario.git(&remote, ["pack-refs", "--all"]);
    std::fs::remove_dir_all(&rig.clone).expect("the small clone goes");
    scenario.git(scenario.home(), ["clone", &remote, &text(&rig.clone)]);
    scenario.git(&rig.clone, ["pack-refs", "--all"]);
}
