//! Each shell is the real one, in a real terminal, with Tab pressed.

use crew_e2e::*;

fn completes_commands_and_task_ids(shell: &str, load: &str) {
    let scenario = Scenario::new();
    scenario.add_to_path(crew_binary().parent().unwrap());
    scenario
        .source()
        .offer([task("QUEUED-$(touch${IFS}ran)", &["not-cloned"])]);
    scenario.start_task("RUNNING-1", &[]);
    scenario.wait_for_no_host();
    let calls = scenario.source().calls().len();
    // Without it, fish starts by reading every manual page.
    std::fs::create_dir_all(
        scenario
            .home()
            .join(".local/share/fish/generated_completions"),
    )
    .unwrap();
    let tmux = scenario.tmux();
    tmux.open("shell", &format!("cd; exec {shell}"));
    tmux.send_keys(
        "shell",
        [&format!("{load}; echo loaded | tr a-z A-Z"), "Enter"],
    );
    tmux.wait_for_screen("shell", "LOADED");

    for (typed, completed) in [
        ("crew clean", "crew cleanup"),
        ("crew init --dry", "crew init --dry-run"),
        ("crew pause fixture:R", "crew pause fixture:RUNNING-1"),
        (
            "crew workflow approve fixture:R",
            "crew workflow approve fixture:RUNNING-1",
        ),
        (
            "crew workflow reject fixture:R",
            "crew workflow reject fixture:RUNNING-1",
        ),
        (
            "crew done --task fixture:R",
            "crew done --task fixture:RUNNING-1",
        ),
        (
            "crew start --force fixture:Q",
            r"crew start --force fixture:QUEUED-\$\(touch",
        ),
    ] {
        tmux.send_keys("shell", ["C-u", typed, "Tab"]);
        tmux.wait_for_screen("shell", completed);
    }
    assert!(!scenario.home().join("ran").exists());
    assert_eq!(scenario.source().calls().len(), calls);
}

#[test]
fn bash() {
    completes_commands_and_task_ids("bash --norc", "source <(crew completions bash)");
}

#[test]
fn zsh() {
    completes_commands_and_task_ids(
        "zsh -f",
        "autoload compinit; compinit -u; source <(crew completions zsh)",
    );
}

#[test]
fn fish() {
    completes_commands_and_task_ids("fish", "crew completions fish | source");
}

#[test]
fn hidden_commands_are_not_offered() {
    let scenario = Scenario::unconfigured();
    for shell in ["bash", "zsh", "fish"] {
        scenario
            .crew(["completions", shell])
            .success()
            .never_says("command reference");
    }
}
