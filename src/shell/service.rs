//! `crew service`

use crew_control::{Answer, Exit, Tone};
use crew_process::installed_program;
use crew_setup::service::{NETWORK_VARIABLES, Service, variables_left_out};

use crate::shell::Shell;
use crate::{doctor, output};

#[derive(clap::Subcommand)]
pub(crate) enum ServiceCommand {
    /// Write a systemd user unit or a launchd agent for `crew start --watch`, and start it
    ///
    /// It gets this shell's PATH and this config, and no secrets. Install it again after changing PATH.
    Install,
    /// Stop the service and remove it. Agents keep running
    Remove,
}

pub(crate) fn run(command: ServiceCommand, shell: &Shell) -> anyhow::Result<Exit> {
    let service = Service::new(&shell.paths, &shell.environment);
    let answer = match command {
        ServiceCommand::Install => install(&service, shell)?,
        ServiceCommand::Remove => remove(&service)?,
    };
    Ok(output::show(&answer))
}

fn install(service: &Service, shell: &Shell) -> anyhow::Result<Answer> {
    let context = shell.context()?;
    let watcher = || Some(doctor::watcher(shell).ok()??.pid);
    let earlier = watcher();
    service.write(&installed_program(), &context.config)?;
    let mut answer = Answer::said(format!("Wrote {}", service.file.display()));
    answer.merge(
        match (
            service.start(),
            earlier.filter(|pid| watcher() == Some(*pid)),
        ) {
            (Ok(()), None) => {
                Answer::said("The watcher is starting, and starts again at each login")
            }
            (Ok(()), Some(pid)) => Answer::warning(format!(
                "the service takes over once the running watcher has ended; `kill {pid}` ends it"
            )),
            (Err(cause), _) => {
                Answer::warning(format!("the service is not running, because {cause}"))
                    .hint("where no service manager runs, use `crew start --watch --detach`")
            }
        },
    );

    let mut wanted = [
        context.source_secrets(),
        context.config.sandbox.passed_variables(),
    ]
    .concat();
    wanted.extend(context.config.sandbox.hook_environment.clone());
    wanted.extend(
        context
            .profiles
            .iter()
            .flat_map(|it| it.provider_variables.clone()),
    );
    let left_out = variables_left_out(&shell.environment, &wanted);
    if !left_out.is_empty() {
        answer.merge(
            Answer::warning(format!("the service does not get {}", left_out.join(", "))).hint(format!(
                "put the secrets of sources and hooks in {}; sign each agent's CLI in, or set its variables in its profile's `environment`",
                shell.paths.secrets_file().display()
            )),
        );
    }
    let network = variables_left_out(&shell.environment, &NETWORK_VARIABLES.map(String::from));
    if !network.is_empty() {
        let (names, file) = (network.join(", "), service.file.display());
        answer.merge(Answer::warning(format!(
            "the service does not get {names}; if the network needs that, add it to {file}"
        )));
    }
    let confined =
        "the service runs with the sandbox on, although GROUNDCREW_SANDBOX=off is set here";
    Ok(answer
        .with_each(
            Tone::Warning,
            (!context.sandboxed).then(|| confined.to_owned()),
        )
        .with_each(Tone::Hint, service.advice().map(str::to_owned)))
}

fn remove(service: &Service) -> anyhow::Result<Answer> {
    if !service.file.exists() {
        return Ok(Answer::said("The service is not installed"));
    }
    let failure = service.stop().err();
    service.remove()?;
    let answer = Answer::said(format!(
        "Removed {}; the agents keep running",
        service.file.display()
    ));
    let warning = failure.map(|cause| format!("its watcher may still run, because {cause}"));
    Ok(answer.with_each(Tone::Warning, warning))
}
