use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct ManualArguments {}

pub(crate) fn run(_: ManualArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
