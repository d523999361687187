//! Shell completions: clap's scripts, taught to ask crew for task ids.

use std::collections::BTreeSet;

use clap::{Arg, Command, ValueEnum, ValueHint};
use crew_config::Paths;
use crew_control::Exit;
use crew_run::Store;

use crate::output;
use crate::shell::Shell;

/// Print a shell's completion script
#[derive(clap::Args)]
pub(crate) struct CompletionsArguments {
    /// The shell to complete in
    #[arg(required = true)]
    shell: Option<Dialect>,
    /// Print the known task ids instead, one a line, as the scripts do on Tab
    #[arg(long, exclusive = true)]
    task_ids: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Dialect {
    Bash,
    Zsh,
    Fish,
}

pub(crate) fn run(arguments: CompletionsArguments, shell: &Shell) -> anyhow::Result<Exit> {
    match arguments.shell {
        Some(dialect) => output::print(script(dialect).trim_end()),
        None => task_ids(&shell.paths).iter().for_each(output::print),
    }
    Ok(Exit::Success)
}

/// Only from disk: Tab must answer at once, and must not spend a tracker's quota.
pub(crate) fn task_ids(paths: &Paths) -> BTreeSet<String> {
    let runs = Store::new(&paths.state_directory)
        .load_all()
        .unwrap_or_default()
        .runs;
    let saved = std::fs::read(paths.verdicts_file()).unwrap_or_default();
    let saved: serde_json::Value = serde_json::from_slice(&saved).unwrap_or_default();
    let queued = saved["verdicts"]
        .as_object()
        .into_iter()
        .flat_map(|verdicts| verdicts.keys().cloned());
    (runs.iter().map(|run| run.task_id.to_string()))
        .chain(queued)
        .filter(|id| !id.contains(char::is_control))
        .collect()
}

pub(crate) fn script(dialect: Dialect) -> String {
    let mut command = without_hidden(&crate::command());
    let commands = taking_a_task(&command);
    let steps = command
        .find_subcommand("workflow")
        .map(taking_a_task)
        .unwrap_or_default();
    let mut generate = |shell| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "crew", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    };
    match dialect {
        Dialect::Bash => {
            let pattern = format!(r"{}|workflow\ +({})", commands.join("|"), steps.join("|"));
            generate(clap_complete::Shell::Bash) + &BASH.replace("COMMANDS", &pattern)
        }
        Dialect::Zsh => generate(clap_complete::Shell::Zsh)
            .replace(":_users", ":_crew_task_ids")
            .replacen("\n_crew() {", ZSH, 1),
        Dialect::Fish => {
            let ids = "(crew completions --task-ids 2>/dev/null)";
            let options =
                generate(clap_complete::Shell::Fish).replace("(__fish_complete_users)", ids);
            let offer = |after: String| {
                format!(
                    "complete -c crew -n '__fish_crew_using_subcommand {after}' -f -a '{ids}'\n"
                )
            };
            let step = format!(
                "workflow; and __fish_seen_subcommand_from {}",
                steps.join(" ")
            );
            options + &offer(commands.join(" ")) + &offer(step)
        }
    }
}

fn taking_a_task(parent: &Command) -> Vec<String> {
    parent
        .get_subcommands()
        .filter(|command| command.get_positionals().any(is_task))
        .map(|command| command.get_name().to_owned())
        .collect()
}

fn is_task(argument: &Arg) -> bool {
    argument.get_id() == "task"
}

/// clap would offer hidden commands too. Task arguments get a hint that nothing else
/// uses, which marks their place in the generated script.
fn without_hidden(command: &Command) -> Command {
    let mark = |argument: &Arg| match is_task(argument) {
        true => argument.clone().value_hint(ValueHint::Username),
        false => argument.clone(),
    };
    // Without clap's `string` feature a name must be static, and this process is about to end.
    let name: &'static str = command.get_name().to_owned().leak();
    Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .allow_missing_positional(command.is_allow_missing_positional_set())
        .args(command.get_arguments().map(mark))
        .groups(command.get_groups().cloned())
        .subcommands(
            command
                .get_subcommands()
                .filter(|command| !command.is_hide_set())
                .map(without_hidden),
        )
}

/// Ids come from trackers, so they never pass through `compgen -W`, which would expand them.
const BASH: &str = r#"
_crew_with_task_ids() {
    local line=${COMP_LINE:0:COMP_POINT} word id
    word=${line##* }
    if [[ $word != -* && ( $line =~ \ --task\ +[^\ ]*$ || $line =~ ^[^\ ]+\ +(-[^\ ]+\ +)*(COMMANDS)\ +(-[^\ ]+\ +)*[^\ ]*$ ) ]]; then
        COMPREPLY=()
        while IFS= read -r id; do
            printf -v id %q "$id"
            # Bash replaces only what follows the last colon.
            [[ $id == "$word"* ]] && COMPREPLY+=("${id:${#word}-${#2}}")
        done < <(crew completions --task-ids 2>/dev/null)
        compopt +o default +o bashdefault 2>/dev/null
        return 0
    fi
    _crew "$@"
}
complete -F _crew_with_task_ids -o bashdefault -o default crew
"#;

const ZSH: &str = r#"
_crew_task_ids() {
    local -a ids=(${(f)"$(crew completions --task-ids 2>/dev/null)"})
    compadd "$@" -a ids
}

_crew() {"#;
