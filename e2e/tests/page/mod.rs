//! `crew status --web`, in real Chromium. The sandbox is on.

/// Runs each scenario on a phone, without a watcher, and on a desktop, with one.
macro_rules! at_both_widths {
    ($($scenario:ident),* $(,)?) => {
        mod phone {
            $(#[test]
            fn $scenario() {
                super::$scenario(super::Setting { size: crew_e2e::PHONE, is_watched: false });
            })*
        }
        mod desktop {
            $(#[test]
            fn $scenario() {
                super::$scenario(super::Setting { size: crew_e2e::DESKTOP, is_watched: true });
            })*
        }
    };
}

mod acting;
mod guards;
mod hostile;
mod looks;
mod moving;
mod reviewing;

use crew_e2e::*;

use crate::conversation::{LISTENING, heard, wait_until_heard};

#[derive(Clone, Copy)]
struct Setting {
    size: (u32, u32),
    is_watched: bool,
}

impl Setting {
    /// The browser, and the processes that must live as long as it.
    fn open(self, scenario: &Scenario) -> (Browser, (ReviewPage, Option<Background>)) {
        let watcher = self.is_watched.then(|| scenario.watch());
        let page = scenario.serve_page(&[]);
        (scenario.browse(&page, self.size), (page, watcher))
    }
}

fn scenario() -> Scenario {
    let scenario = Scenario::sandboxed();
    scenario.script_agents(LISTENING);
    scenario.repo("web");
    scenario
}

/// The agent runs `script` in the repo `web`, commits all, and delivers. Gives the commit.
#[track_caller]
fn deliver(run: &Run, script: &str) -> String {
    let script = format!("cd web; {script}; git add -A; git commit -qm Change; git rev-parse HEAD");
    let commit = run.agent().step(&script).success().stdout;
    run.agent()
        .crew(["done", "--message", "It is done"])
        .success();
    commit.trim().to_owned()
}

/// Presses a button, writes `text` in its dialog, and confirms.
#[track_caller]
fn confirm(browser: &Browser, verb: &str, text: &str) {
    browser.click(&format!("[data-verb={verb}]"));
    browser.press(text);
    browser.click("#confirm-yes");
}

/// Nothing is wider than the screen, nothing came from elsewhere, and the browser has no complaint.
#[track_caller]
pub fn assert_sound(browser: &Browser, view: &str) {
    let excess = browser.evaluate("document.documentElement.scrollWidth - innerWidth");
    assert!(
        excess.as_i64().unwrap() <= 0,
        "{view} is {excess} px too wide"
    );
    let foreign =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin))";
    assert_eq!(browser.evaluate(foreign), json!([]), "{view}");
    assert_eq!(json!(browser.complaints()), json!([]), "{view}");
}
