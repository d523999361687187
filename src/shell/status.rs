use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct StatusArguments {}

pub(crate) fn run(_: StatusArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
