use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct InitArguments {}

pub(crate) fn run(_: InitArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
