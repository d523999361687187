//! A repo's packages are downloaded once, and a warm task is ready about as soon as an install on the host.

use crate::Size;
use crate::rig::{Rig, timed};
use crew_e2e::measure::{medians, row, timed_row};
use crew_e2e::model_server::test_tool;
use crew_e2e::*;

const TOGETHER: usize = 8;
const FILES_IN_A_PACKAGE: usize = 25;

pub fn install(size: Size) {
    let packages = size.of(300);
    let rig = Rig::new(200, true);
    let scenario = &rig.scenario;
    scenario.add_to_path(test_tool("node"));
    let registry = scenario.registry();
    let settings = format!(
        "registry={}/\naudit=false\nupdate-notifier=false\n",
        registry.index.url()
    );
    write(scenario.home().join(".npmrc"), settings);
    let mut manifest = json!({"name": "web"});
    for name in (0..packages).map(|number| format!("package{number}")) {
        registry.add_node_package(&name, FILES_IN_A_PACKAGE);
        manifest["dependencies"][name] = json!("1.0.0");
    }
    write(rig.clone.join("package.json"), manifest.to_string());
    // This warms the host's own cache too.
    let publish = "npm install; git add package*.json; git commit -m Depend; git push origin HEAD";
    scenario.shell(&rig.clone, publish).success();
    scenario.configure(json!({"workspace": {"prepareWorktree": "npm ci"}}));

    let before = registry.downloads.sent().len();
    rig.dispatch(TOGETHER);
    let downloads = registry.downloads.sent().len() - before;
    let work = format!("Downloads, when {TOGETHER} tasks with {packages} packages start together");
    let target = "each once";
    row(
        &work,
        &downloads.to_string(),
        "",
        "",
        target,
        Some(downloads == packages),
    );

    let times = medians(size.of(7), |round| {
        scenario.wait_for_no_host();
        let checkout = scenario.root().join(format!("by-hand-{round}"));
        scenario.git(
            &rig.clone,
            ["worktree", "add", "--detach", &text(&checkout)],
        );
        let mut floor = scenario.command(test_tool("node").join("npm"));
        floor.arg("ci").current_dir(checkout);
        let floor = timed(floor);
        (rig.dispatch(TOGETHER + round + 1), floor)
    });
    timed_row(
        "A warm task, from `crew start` to its agent",
        times,
        Some(1.2),
    );
}
