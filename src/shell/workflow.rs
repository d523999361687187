use crate::shell::Shell;

#[derive(clap::Args)]
pub(crate) struct WorkflowArguments {}

pub(crate) fn run(_: WorkflowArguments, _: &Shell) -> anyhow::Result<crew_control::Exit> {
    anyhow::bail!("this command is not built yet")
}
