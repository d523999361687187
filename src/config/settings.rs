//! The keys of `crew.config.jsonc`. The doc comments become the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The agent CLIs that crew knows how to start, in the order in which it prefers them.
pub const PRESETS: [&str; 4] = ["claude", "codex", "cursor", "pi"];

/// The settings of crew. Only workspace.baseDirectory is required.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "crew.config.jsonc")]
pub struct Config {
    /// The absolute path that this was read from.
    #[serde(skip)]
    pub file: PathBuf,
    /// Where editors find the JSON Schema of this file.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    pub workspace: Workspace,
    /// Where tasks come from. Default: one todo-txt source.
    #[serde(default = "default_sources")]
    pub sources: Vec<Source>,
    /// Where crew pushes deliveries and opens pull requests. Default: nowhere.
    #[serde(default)]
    pub forges: Vec<Forge>,
    /// Shares the backlog with other machines, through the database in GROUNDCREW_FLEET_URL.
    pub fleet: Option<Fleet>,
    /// Default: the presets found on PATH, with the first as the default profile.
    pub agents: Option<Agents>,
    #[serde(default)]
    pub orchestrator: Orchestrator,
    #[serde(default)]
    pub budget: Budget,
    #[serde(default)]
    pub git: Git,
    /// Where sessions live. Default: the first usable of cmux, tmux and zellij.
    pub presenter: Option<Presenter>,
    #[serde(default)]
    pub sandbox: Sandbox,
    #[serde(default)]
    pub prompts: Prompts,
    #[serde(default)]
    pub logging: Logging,
    #[serde(default)]
    pub notifications: Notifications,
}

/// Where repositories are cloned, and how their worktrees are prepared.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Workspace {
    /// The directory that holds your clones, as `name` or `owner/name`.
    pub base_directory: PathBuf,
    /// Where workspaces are made. Default: .groundcrew/worktrees in the base directory.
    pub worktree_directory: Option<PathBuf>,
    /// Variables for every session and hook.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// A shell command that runs in each new worktree.
    pub prepare_worktree: Option<String>,
    /// The only repositories that tasks may use. Default: all under the base directory.
    pub allowed_repositories: Option<Vec<String>>,
    /// Settings for single repositories, by name.
    #[serde(default)]
    pub repositories: BTreeMap<String, Repository>,
    /// How long a prepareWorktree hook may run.
    #[serde(default = "number::<1_800_000>")]
    #[schemars(range(min = 1))]
    pub hook_timeout_milliseconds: u64,
    /// How long each verification command may run.
    #[serde(default = "number::<300_000>")]
    #[schemars(range(min = 1))]
    pub verify_timeout_milliseconds: u64,
    /// How long a removed workspace can be restored. One with commits that nothing else holds is kept longer.
    #[serde(default = "number::<30>")]
    #[schemars(range(min = 1))]
    pub archive_retention_days: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Repository {
    /// The directory inside the repository where a single-repository task starts.
    pub working_directory: Option<PathBuf>,
    /// Replaces workspace.prepareWorktree for this repository.
    pub prepare_worktree: Option<String>,
    /// Replaces git.defaultBranch for this repository.
    pub default_branch: Option<String>,
    /// Shell commands that must pass before work counts as verified.
    pub verify_commands: Option<Vec<String>>,
    #[serde(default)]
    pub landing: Landing,
}

/// How `crew land` puts deliveries on the default branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Landing {
    /// One commit for each task, its own commits, or a merge commit. Default: squash.
    pub method: LandingMethod,
    /// Whether each verified delivery lands without a person. It needs verifyCommands.
    pub automatic: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LandingMethod {
    #[default]
    Squash,
    Rebase,
    Merge,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// The bundle that serves this source; `crew source list` shows them.
    pub kind: String,
    /// The first part of this source's task ids. Default: the kind.
    #[serde(default)]
    pub name: String,
    /// The profile for tasks that name none.
    pub agent: Option<String>,
    /// Another name for agent.
    pub agent_profile: Option<String>,
    /// Whether the source's process is confined.
    #[serde(default = "yes")]
    pub sandbox: bool,
    /// Variables for the source's process, laid over those of its manifest.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
}

/// It serves the repositories whose remote is on its host.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Forge {
    /// The bundle that serves this forge, such as github or gitea.
    pub kind: String,
    /// Tells two forges of one kind apart. Default: the kind.
    #[serde(default)]
    pub name: String,
    /// Whether the forge's process is confined.
    #[serde(default = "yes")]
    pub sandbox: bool,
    /// Variables for the forge's process, laid over those of its manifest.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fleet {
    /// What the others call this machine. Default: the host's name.
    pub machine: Option<String>,
    /// This machine takes the unfinished tasks of one that has been silent for so long. Default: never.
    #[schemars(range(min = 1))]
    pub take_over_after_milliseconds: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Agents {
    /// The profile for tasks that neither they nor their source route. Without it they wait.
    pub default: Option<String>,
    /// How to start each agent, by profile name. Default: the presets found on PATH.
    #[serde(default, deserialize_with = "profiles_in_file_order")]
    #[schemars(with = "Option<BTreeMap<String, Profile>>")]
    pub profiles: Option<Vec<Profile>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    /// The shell command that starts the agent. Takes {{prompt}}, {{model}}, {{effort}} and {{sessionId}}.
    pub command: Option<String>,
    /// The shell command that reopens a conversation. Takes the same placeholders.
    pub resume: Option<String>,
    /// The shell command that runs the agent once without a terminal, for the gated workflow.
    pub headless: Option<String>,
    /// The model to ask the agent for.
    pub model: Option<String>,
    /// The reasoning effort to ask the agent for.
    pub effort: Option<String>,
    /// Variables for this profile's sessions.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// The preset to build on. Default: that of its command's program, else of its name.
    #[schemars(extend("enum" = PRESETS))]
    pub preset: Option<String>,
    /// Another name for preset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = PRESETS))]
    pub kind: Option<String>,
    /// Sends this profile's tasks through the gated role workflow.
    pub workflow: Option<WorkflowMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkflowMode {
    Plan,
    Apply,
}

/// How much runs at once, and how often sources are asked.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Orchestrator {
    /// How many tasks may run at once.
    #[schemars(range(min = 1))]
    pub maximum_in_progress: usize,
    /// Nothing new starts while this many delivered tasks await review. Default: no limit.
    #[schemars(range(min = 1))]
    pub maximum_awaiting_review: Option<usize>,
    /// Whether a task starts on its blockers' commits as soon as they are all delivered.
    pub stack_dependents: bool,
    /// The time between polls under `crew start --watch`.
    #[schemars(range(min = 1))]
    pub poll_interval_milliseconds: u64,
    /// A profile gets no new tasks once it has used this share of its provider's limit.
    #[schemars(range(max = 100), extend("exclusiveMinimum" = 0))]
    pub session_limit_percentage: f64,
    /// How long one call to a source may take.
    #[schemars(range(min = 1))]
    pub source_timeout_milliseconds: u64,
    /// How long after a turn that ended without `crew done` the agent is nudged. Each backoff begins at this too.
    #[schemars(range(min = 1))]
    pub nudge_after_milliseconds: u64,
    /// How often crew nudges, retries or resumes one run by itself; 0 turns all three off.
    pub maximum_nudges: u32,
    /// How long nothing may move in a run before it is parked.
    #[schemars(range(min = 1))]
    pub stall_after_milliseconds: u64,
}

/// Limits on what agents use. Tokens are the sum of input, output, cache reads and cache writes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    /// The watcher pauses a run that has used this many tokens. Default: no limit.
    #[schemars(range(min = 1))]
    pub task_tokens: Option<u64>,
    /// The watcher pauses a run that has worked for this long. Default: no limit.
    #[schemars(range(min = 1))]
    pub task_milliseconds: Option<u64>,
    /// Nothing new starts once this many tokens have been used since midnight. Default: no limit.
    #[schemars(range(min = 1))]
    pub daily_tokens: Option<u64>,
}

/// Where task branches start, and what they are called.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Git {
    /// The remote to fetch from, and to land on.
    pub remote: String,
    /// The branch that task branches start from. Default: each repository's own.
    pub default_branch: Option<String>,
    /// Task branches are named this, a slash, and the task's slug.
    pub branch_prefix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Presenter {
    Cmux,
    Tmux,
    Zellij,
}

/// What agents may reach beyond their workspace.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Sandbox {
    /// More directories that agents may read.
    pub read_only_directories: Vec<PathBuf>,
    /// More directories that agents may write.
    pub writable_directories: Vec<PathBuf>,
    /// Replaces the baseline of allowed hosts; an empty list denies all.
    pub network: Option<Vec<String>>,
    /// More allowed hosts, as `host`, `*.domain` or `host:port`.
    pub additional_network: Vec<String>,
    /// Credential variables that agents get all the same. Default: GH_TOKEN and GITHUB_TOKEN, unless hookEnvironment names them or the task is on a forge.
    pub pass_environment: Option<Vec<String>>,
    /// Variables or secrets that only the prepareWorktree hook gets, where no agent has been.
    pub hook_environment: Vec<String>,
    /// The room for all repos' downloaded packages; 0 has each task download its own.
    pub warm_cache_megabytes: u64,
    /// Whether agents reach your SSH agent. Default: when one of the task's remotes uses SSH, and the task is on no forge.
    pub ssh_agent: Option<bool>,
}

/// The first message to an agent. Takes {{id}}, {{title}}, {{description}}, {{url}}, {{comments}}, {{attachments}}, {{repos}} and {{worktree}}.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prompts {
    /// The template itself.
    pub initial: Option<String>,
    /// A file that holds the template.
    pub prompt_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Logging {
    /// Default: groundcrew.jsonl in the state directory.
    pub file: Option<PathBuf>,
}

/// How crew tells you that a task needs you.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Notifications {
    /// Whether to notify at all.
    pub enabled: bool,
    /// A shell command that runs for each notification.
    pub command: Option<String>,
}

impl Source {
    /// A source with every optional key left out.
    pub fn of_kind(kind: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            name: kind.to_owned(),
            agent: None,
            agent_profile: None,
            sandbox: true,
            environment: BTreeMap::new(),
        }
    }
}

impl Forge {
    /// Its bundle runs as a source's does, under a name that no source can have.
    pub fn as_source(&self) -> Source {
        Source {
            name: format!("forge+{}", self.name),
            sandbox: self.sandbox,
            environment: self.environment.clone(),
            ..Source::of_kind(&self.kind)
        }
    }
}

impl Default for Orchestrator {
    fn default() -> Self {
        Self {
            maximum_in_progress: 4,
            maximum_awaiting_review: None,
            stack_dependents: false,
            poll_interval_milliseconds: 120_000,
            session_limit_percentage: 85.0,
            source_timeout_milliseconds: 60_000,
            nudge_after_milliseconds: 120_000,
            maximum_nudges: 2,
            stall_after_milliseconds: 1_800_000,
        }
    }
}

impl Default for Git {
    fn default() -> Self {
        Self {
            remote: "origin".to_owned(),
            default_branch: None,
            branch_prefix: "crew".to_owned(),
        }
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            read_only_directories: Vec::new(),
            writable_directories: Vec::new(),
            network: None,
            additional_network: Vec::new(),
            pass_environment: None,
            hook_environment: Vec::new(),
            warm_cache_megabytes: 10_000,
            ssh_agent: None,
        }
    }
}

impl Sandbox {
    pub fn passed_variables(&self) -> Vec<String> {
        let usual = ["GH_TOKEN", "GITHUB_TOKEN"].map(String::from).into_iter();
        let usual = usual.filter(|name| !self.hook_environment.contains(name));
        (self.pass_environment.clone()).unwrap_or_else(|| usual.collect())
    }

    pub fn warm_cache_bytes(&self) -> u64 {
        self.warm_cache_megabytes.saturating_mul(1_000_000)
    }
}

impl Default for Notifications {
    fn default() -> Self {
        Self {
            enabled: true,
            command: None,
        }
    }
}

fn default_sources() -> Vec<Source> {
    vec![Source::of_kind("todo-txt")]
}

fn number<const VALUE: u64>() -> u64 {
    VALUE
}

fn yes() -> bool {
    true
}

fn profiles_in_file_order<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<Profile>>, D::Error> {
    struct Profiles;
    impl<'de> Visitor<'de> for Profiles {
        type Value = Vec<Profile>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an object with a key for each profile")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut profiles = Vec::new();
            while let Some((name, profile)) = map.next_entry()? {
                profiles.push(Profile { name, ..profile });
            }
            Ok(profiles)
        }
    }
    deserializer.deserialize_map(Profiles).map(Some)
}
