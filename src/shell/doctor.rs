use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct DoctorArguments {}

pub(crate) fn run(_: DoctorArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
