//! A person's terminal: a tmux server apart from the one that holds the agents.

use crew_e2e::*;

pub struct Viewer<'a>(&'a Scenario);

impl<'a> Viewer<'a> {
    /// Runs `crew` at 80×24, and afterwards prints how it ended and left the terminal.
    pub fn open(scenario: &'a Scenario, arguments: &str) -> Self {
        let script = format!(
            r#"before=$(stty -g); {} {arguments}; status=$?
            [ "$(stty -g)" = "$before" ] && echo "exit $status, restored" || echo "exit $status, raw"
            exec cat"#,
            quote(text(crew_binary()))
        );
        let viewer = Self(scenario);
        viewer.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &script]);
        viewer
    }

    pub fn dashboard(scenario: &'a Scenario) -> Self {
        let viewer = Self::open(scenario, "status --watch");
        viewer.wait_for(&["in use", "polled"]);
        viewer
    }

    #[track_caller]
    pub fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        command
            .args(["-u", "-L", "viewer", "-f", "/dev/null"])
            .args(arguments);
        Output::of(command).success().stdout
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits for a screen that holds all of these.
    #[track_caller]
    pub fn wait_for(&self, phrases: &[&str]) -> String {
        self.wait_until(&format!("{phrases:?}"), |screen| {
            phrases.iter().all(|phrase| screen.contains(phrase))
        })
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        wait_for(&format!("{what} on the viewer's screen"), || {
            Some(self.screen()).filter(|screen| condition(screen))
        })
    }

    /// Selects the only task whose id holds `id`.
    #[track_caller]
    pub fn select(&self, id: &str) {
        self.press(&["/", id, "Enter"]);
        self.wait_for(&[&format!("/{id} ·"), &format!("▸ fixture:{id} ")]);
    }
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut command = self.0.command("tmux");
            command.args(["-u", "-L", "viewer", "capture-pane", "-p"]);
            eprintln!("The viewer's screen:\n{}", Output::of(command).text());
        }
    }
}

/// The screen without what differs from one run to the next.
pub fn steady(screen: &str) -> String {
    let changing = [
        (r"\d+ (second|minute)s?", "[age]"),
        (r"pid \d+", "pid [pid]"),
        (r"r_[0-9a-f]{8}", "[run]"),
        (r"\b[0-9a-f]{7,8}\b", "[commit]"),
        (r"[A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d", "[time]"),
        (
            r"(?s)  workspace .*?\n(  session|─)",
            "  workspace  [path]\n$1",
        ),
        (r"\d+-\d+ of \d+", "[lines]"),
        (r" ?─*\n", "\n"),
        (r"─{2,}", "──"),
    ];
    changing
        .iter()
        .fold(screen.to_owned(), |screen, (pattern, mask)| {
            let pattern = regex_lite::Regex::new(pattern).unwrap();
            pattern.replace_all(&screen, *mask).into_owned()
        })
}
