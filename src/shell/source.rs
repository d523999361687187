use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct SourceArguments {}

pub(crate) fn run(_: SourceArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
