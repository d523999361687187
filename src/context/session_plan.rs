//! What a session will run: the agent's command, environment, directory and confinement.

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use crew_control::{Confinement, SESSION_SOCKET_VARIABLE, SessionPlan};
use crew_run::RunRecord;
use crew_sandbox::PortBlock;
use crew_session::{Conversation, EnvironmentRequest, LaunchRequest, PromptTask};
use crew_workspace::{Workspace, Worktree};

use crate::conversation::{describe_attachments, describe_comments, describe_messages, paragraphs};
use crate::{Context, confinement};

/// What the agent is to be told.
#[derive(Clone)]
pub enum Prompting {
    /// The task's prompt in a new conversation, with any message of a person's after it.
    Start(Option<String>),
    Resume(Option<String>),
}

impl Prompting {
    /// What waits in the run's inbox comes before a person's own message, which is newer.
    pub fn with_messages_of(self, record: &RunRecord) -> Self {
        let with = |own, is_new| {
            let text = paragraphs([describe_messages(record, is_new), own]);
            Some(text).filter(|text| !text.is_empty())
        };
        match self {
            Self::Start(own) => Self::Start(with(own, true)),
            Self::Resume(own) => Self::Resume(with(own, false)),
        }
    }
}

/// With the id of the conversation.
pub fn plan_session(
    context: &Context,
    record: &RunRecord,
    workspace: &Workspace,
    prompting: Prompting,
    ports: Option<PortBlock>,
) -> anyhow::Result<(SessionPlan, String)> {
    context.save_as_last_good();
    let profile = context.profile_of(record).map_err(anyhow::Error::msg)?;
    let credentials = context.credentials_in(&workspace.worktrees);
    let (conversation, session_id) = match prompting {
        Prompting::Start(message) => {
            let worktree = match workspace.worktrees.as_slice() {
                [only] => &only.path,
                _ => &workspace.directory,
            };
            let task = PromptTask {
                id: record.task_id.as_str(),
                title: record.title.as_deref().unwrap_or_default(),
                description: record.description.as_deref(),
                url: record.url.as_deref(),
                repos: &record.repos,
                worktree: worktree.display().to_string(),
                comments: describe_comments(record),
                attachments: describe_attachments(&record.brief, &workspace.directory),
            };
            let mut prompt = crew_session::prompt(&context.config, &task)?;
            prompt.extend(workspace.worktrees.iter().filter_map(describe_base));
            prompt.extend(credentials.pushed_repos.as_deref().map(describe_pushing));
            prompt.extend(message.map(|message| format!("\n\n{message}")));
            (Conversation::Start { prompt }, None)
        }
        Prompting::Resume(message) => (Conversation::Resume { message }, record.session_id.clone()),
    };
    let session_id = session_id.unwrap_or_else(crew_session::new_session_id);
    let mut environment = crew_session::session_environment(&EnvironmentRequest {
        config: &credentials.config,
        profile,
        environment: &context.environment,
        source_secrets: &context.source_secrets(),
        sandboxed: context.sandboxed,
        task_id: record.task_id.as_str(),
        workspace: &workspace.directory,
        crew_programs: &confinement::crew_programs(),
    });
    credentials.withhold_from(&mut environment);
    let socket = context.session_files(&record.slug).socket();
    environment.insert(SESSION_SOCKET_VARIABLE.into(), socket.into());
    environment.extend(ports.map(|it| ("GROUNDCREW_PORT".into(), it.first.to_string().into())));
    let mut launch = crew_session::prepare_launch(LaunchRequest {
        profile,
        conversation,
        session_id: &session_id,
        directory: &starting_directory(context, workspace)?,
        workspace: &workspace.directory,
        agent_home: &context.paths.agent_home(record.slug.as_str()),
        sandboxed: context.sandboxed,
        environment,
    })?;
    let confinement = match context.sandboxed {
        true => confinement::for_session(
            context,
            record,
            &workspace.worktrees,
            &credentials,
            &mut launch,
            ports,
        ),
        false => Confinement::Off,
    };
    let session_id = launch.session_id.clone().unwrap_or(session_id);
    let plan = SessionPlan {
        launch,
        confinement,
        dispatcher_environment: context.environment.clone().into_iter().collect(),
        config_file: context.config.file.clone(),
        crew_program: crew_process::own_program(),
    };
    // Found out now, the launch fails with its cause rather than with a host that never starts.
    crew_control::encode(&plan).map_err(|error| {
        anyhow!(
            "the session cannot be described to its host ({error}); check PATH and the config for a name that is not UTF-8"
        )
    })?;
    Ok((plan, session_id))
}

/// A paragraph for the prompt, unless the branch is new and begins on the default branch.
fn describe_base(worktree: &Worktree) -> Option<String> {
    let Worktree {
        repo,
        default_branch,
        ..
    } = worktree;
    if let Some(stack) = worktree.stack.as_ref().filter(|it| !it.blockers.is_empty()) {
        let blockers = Vec::from_iter(stack.blockers.keys().cloned()).join(", ");
        return Some(format!(
            "\n\nIn {repo}, your branch begins on the work of {blockers}, which is not on {default_branch} yet. Build on it, and leave its commits as they are. If it changes, you will be told how to rebase."
        ));
    }
    let branch = worktree
        .branch
        .as_ref()
        .filter(|_| worktree.continues_branch)?;
    Some(format!(
        "\n\nIn {repo}, you continue the existing branch {branch}. Read what it has so far, and add commits without rewriting those."
    ))
}

fn describe_pushing(repos: &[String]) -> String {
    let repos = match repos {
        [] => "each repo that is on a forge".into(),
        _ => repos.join(", "),
    };
    format!(
        "\n\nAfter `crew done`, crew pushes your commits in {repos} and opens a pull request, with your summary as its text. Do not push or open one yourself. Reviews and failed checks will come back to you as messages."
    )
}

fn starting_directory(context: &Context, workspace: &Workspace) -> anyhow::Result<PathBuf> {
    let [worktree] = workspace.worktrees.as_slice() else {
        return Ok(workspace.directory.clone());
    };
    let settings = context.repository(&worktree.repo);
    let Some(inside) = settings.and_then(|it| it.working_directory.as_ref()) else {
        return Ok(workspace.directory.clone());
    };
    let directory = worktree.path.join(inside);
    if directory.is_dir() {
        return Ok(directory);
    }
    bail!(
        "{} has no directory {}; correct its workingDirectory in workspace.repositories",
        worktree.repo,
        inside.display()
    )
}
