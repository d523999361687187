use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct CompletionsArguments {}

pub(crate) fn run(_: CompletionsArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
