use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct UpgradeArguments {}

pub(crate) fn run(_: UpgradeArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
