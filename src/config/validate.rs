//! Rules that the types cannot state. A value is refused when the config is read, not at night
//! when a task first needs it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::jsonc::suggest;
use crate::syntax::{
    is_network_entry, is_reference_name, is_repository_name, is_source_name, is_variable_name,
    stays_inside,
};
use crate::{Config, Document, Error, FLEET_URL, FLEET_URL_RULE, PRESETS, Profile};

const SECTIONS: [&str; 10] = [
    "workspace",
    "fleet",
    "agents",
    "orchestrator",
    "budget",
    "git",
    "sandbox",
    "prompts",
    "logging",
    "notifications",
];
const BRANCH_RULE: &str = "not usable in a git branch name; avoid spaces, `~^:?*[\\`, `..`, and a `/`, `.` or `-` at the start or a `/` or `.` at the end";
const REPOSITORY_RULE: &str =
    "not a repository name; write `name` or `owner/name`, as it is cloned under the base directory";
const VARIABLE_RULE: &str = "not a variable name; use letters, digits and `_`, and no digit first";

/// serde would read a list as a section's fields in order, so lists are refused beforehand.
pub(crate) fn sections(document: &Document) -> Result<(), Error> {
    let root = document.value();
    let refuse = |key: &[&str]| Err(document.invalid(key, "expected an object, found a list"));
    if let Some(name) = SECTIONS.iter().find(|name| root[name].is_array()) {
        return refuse(&[name]);
    }
    for (section, map) in [("workspace", "repositories"), ("agents", "profiles")] {
        let mut members = root[section][map].as_object().into_iter().flatten();
        if let Some((name, _)) = members.find(|(_, member)| member.is_array()) {
            return refuse(&[section, map, name]);
        }
    }
    for list in ["sources", "forges"] {
        let mut elements = root[list].as_array().into_iter().flatten();
        if let Some(index) = elements.position(serde_json::Value::is_array) {
            return refuse(&[list, &format!("[{index}]")]);
        }
    }
    Ok(())
}

pub(crate) fn values(config: &Config, document: &Document) -> Result<(), Error> {
    let rules = Rules { config, document };
    rules.workspace()?;
    rules.agents()?;
    rules.sources()?;
    rules.forges()?;
    rules.fleet()?;
    rules.numbers()?;
    rules.git()?;
    rules.sandbox()?;
    rules.messages()
}

/// Everything in the worktree directory is taken for a workspace, so it cannot be shared.
pub(crate) fn worktree_directory(
    config: &Config,
    home: &Path,
    document: &Document,
) -> Result<(), Error> {
    let directory = config.worktree_directory();
    if config.workspace.base_directory.starts_with(&directory) || home.starts_with(&directory) {
        return Err(document.invalid(
            &["workspace", "worktreeDirectory"],
            "must hold nothing but workspaces; choose a directory of its own, or leave the key out",
        ));
    }
    Ok(())
}

struct Rules<'a> {
    config: &'a Config,
    document: &'a Document,
}

type Checked = Result<(), Error>;

impl Rules<'_> {
    fn workspace(&self) -> Checked {
        let workspace = &self.config.workspace;
        let key = |name| ["workspace", name];
        self.path(&key("baseDirectory"), Some(&workspace.base_directory))?;
        self.path(
            &key("worktreeDirectory"),
            workspace.worktree_directory.as_deref(),
        )?;
        self.environment(&key("environment"), &workspace.environment)?;
        let allowed = workspace.allowed_repositories.iter().flatten();
        self.each(&key("allowedRepositories"), allowed, |key, name| {
            self.require(is_repository_name(name), key, REPOSITORY_RULE)
        })?;
        for (name, repository) in &workspace.repositories {
            let key = |field| ["workspace", "repositories", name, field];
            self.require(is_repository_name(name), &key("")[..3], REPOSITORY_RULE)?;
            self.require(
                repository
                    .working_directory
                    .as_deref()
                    .is_none_or(stays_inside),
                &key("workingDirectory"),
                "must be inside the repository; write a relative path without `..`",
            )?;
            self.branch(&key("defaultBranch"), repository.default_branch.as_deref())?;
            let commands = repository.verify_commands.iter().flatten();
            self.each(&key("verifyCommands"), commands, |key, command| {
                self.text(key, Some(command))
            })?;
        }
        Ok(())
    }

    fn agents(&self) -> Checked {
        let Some(agents) = &self.config.agents else {
            return Ok(());
        };
        for profile in agents.profiles.iter().flatten() {
            self.profile(profile)?;
        }
        self.profile_reference(&["agents", "default"], agents.default.as_deref())
    }

    fn profile(&self, profile: &Profile) -> Checked {
        let key = |field| ["agents", "profiles", &profile.name, field];
        let own_key = &key("")[..3];
        self.require(
            !profile.name.trim().is_empty() && !profile.name.contains(char::is_control),
            own_key,
            "a profile needs a printable name",
        )?;
        for (field, value) in [
            ("command", &profile.command),
            ("resume", &profile.resume),
            ("headless", &profile.headless),
            ("model", &profile.model),
            ("effort", &profile.effort),
        ] {
            self.text(&key(field), value.as_deref())?;
        }
        self.environment(&key("environment"), &profile.environment)?;
        let names = [("preset", &profile.preset), ("kind", &profile.kind)];
        match self.either(own_key, names)? {
            Some((field, preset)) => self.one_of(&key(field), "preset", preset, &PRESETS),
            None => {
                let (field, command) = match profile.workflow {
                    Some(_) => ("`headless` command for its workflow", &profile.headless),
                    None => ("`command`", &profile.command),
                };
                self.require(
                    command.is_some() || PRESETS.contains(&profile.name.as_str()),
                    own_key,
                    &format!("needs a {field}, or a `preset`: {}", PRESETS.join(", ")),
                )
            }
        }
    }

    fn profile_reference(&self, key: &[&str], name: Option<&str>) -> Checked {
        let agents = self.config.agents.as_ref();
        let known: Vec<&str> = match agents.and_then(|agents| agents.profiles.as_ref()) {
            Some(profiles) => profiles
                .iter()
                .map(|profile| profile.name.as_str())
                .collect(),
            None => PRESETS.to_vec(),
        };
        // `any` lets dispatch choose among the profiles.
        name.filter(|name| !name.eq_ignore_ascii_case("any"))
            .map_or(Ok(()), |name| self.one_of(key, "profile", name, &known))
    }

    /// `noun` is `source` or `forge`, and each entry is a kind and a name.
    fn names<'a>(&self, noun: &str, entries: impl Iterator<Item = [&'a String; 2]>) -> Checked {
        let (mut taken, list) = (BTreeMap::new(), format!("{noun}s"));
        for (index, [kind, name]) in entries.enumerate() {
            let element = format!("[{index}]");
            let key = |field| [list.as_str(), &element, field];
            for (field, name) in [("kind", kind), ("name", name)] {
                self.require(
                    is_source_name(name),
                    &key(field),
                    "is used in task ids and file names; write up to 64 letters, digits, `-`, `_` and `.`, starting with a letter or digit",
                )?;
            }
            // Names become file names, and some file systems ignore case.
            if let Some(first) = taken.insert(name.to_lowercase(), index) {
                let problem = format!(
                    "{list}[{first}] is already called `{name}`; give each {noun} its own `name`"
                );
                return Err(self.document.invalid(&key("name"), problem));
            }
        }
        Ok(())
    }

    fn forges(&self) -> Checked {
        let forges = &self.config.forges;
        self.names("forge", forges.iter().map(|it| [&it.kind, &it.name]))?;
        forges.iter().enumerate().try_for_each(|(index, forge)| {
            let key = ["forges", &format!("[{index}]"), "environment"];
            self.environment(&key, &forge.environment)
        })
    }

    fn sources(&self) -> Checked {
        let sources = &self.config.sources;
        self.names("source", sources.iter().map(|it| [&it.kind, &it.name]))?;
        for (index, source) in sources.iter().enumerate() {
            let element = format!("[{index}]");
            let key = |field| ["sources", &element, field];
            let names = [
                ("agent", &source.agent),
                ("agentProfile", &source.agent_profile),
            ];
            if let Some((field, profile)) = self.either(&key("")[..2], names)? {
                self.profile_reference(&key(field), Some(profile))?;
            }
            self.environment(&key("environment"), &source.environment)?;
        }
        Ok(())
    }

    fn fleet(&self) -> Checked {
        let fleet = self.config.fleet.clone().unwrap_or_default();
        self.text(&["fleet", "machine"], fleet.machine.as_deref())?;
        self.require(
            fleet.take_over_after_milliseconds != Some(0),
            &["fleet", "takeOverAfterMilliseconds"],
            "must be at least 1",
        )
    }

    fn numbers(&self) -> Checked {
        let Config {
            workspace,
            orchestrator,
            budget,
            ..
        } = self.config;
        for (name, is_positive) in [
            ("maximumInProgress", orchestrator.maximum_in_progress > 0),
            (
                "maximumAwaitingReview",
                orchestrator.maximum_awaiting_review != Some(0),
            ),
            (
                "pollIntervalMilliseconds",
                orchestrator.poll_interval_milliseconds > 0,
            ),
            (
                "sourceTimeoutMilliseconds",
                orchestrator.source_timeout_milliseconds > 0,
            ),
            (
                "nudgeAfterMilliseconds",
                orchestrator.nudge_after_milliseconds > 0,
            ),
            (
                "stallAfterMilliseconds",
                orchestrator.stall_after_milliseconds > 0,
            ),
        ] {
            self.require(is_positive, &["orchestrator", name], "must be at least 1")?;
        }
        for (name, value) in [
            (
                "hookTimeoutMilliseconds",
                workspace.hook_timeout_milliseconds,
            ),
            (
                "verifyTimeoutMilliseconds",
                workspace.verify_timeout_milliseconds,
            ),
            ("archiveRetentionDays", workspace.archive_retention_days),
        ] {
            self.require(value > 0, &["workspace", name], "must be at least 1")?;
        }
        for (name, limit) in [
            ("taskTokens", budget.task_tokens),
            ("taskMilliseconds", budget.task_milliseconds),
            ("dailyTokens", budget.daily_tokens),
        ] {
            self.require(limit != Some(0), &["budget", name], "must be at least 1")?;
        }
        let percentage = orchestrator.session_limit_percentage;
        self.require(
            percentage > 0.0 && percentage <= 100.0,
            &["orchestrator", "sessionLimitPercentage"],
            "must be above 0 and at most 100",
        )
    }

    fn git(&self) -> Checked {
        let git = &self.config.git;
        self.require(
            is_reference_name(&git.remote),
            &["git", "remote"],
            "not the name of a remote; write one that `git remote` lists, such as origin",
        )?;
        self.branch(&["git", "defaultBranch"], git.default_branch.as_deref())?;
        self.branch(&["git", "branchPrefix"], Some(&git.branch_prefix))
    }

    fn sandbox(&self) -> Checked {
        let sandbox = &self.config.sandbox;
        for (name, directories) in [
            ("readOnlyDirectories", &sandbox.read_only_directories),
            ("writableDirectories", &sandbox.writable_directories),
        ] {
            self.each(&["sandbox", name], directories, |key, path| {
                self.path(key, Some(path))
            })?;
        }
        for (name, hosts) in [
            ("network", sandbox.network.as_deref().unwrap_or_default()),
            ("additionalNetwork", &sandbox.additional_network),
        ] {
            self.each(&["sandbox", name], hosts, |key, host| {
                let rule = "write `host`, `*.domain` or `host:port`, with no scheme and no path";
                self.require(is_network_entry(host), key, rule)
            })?;
        }
        for (name, variables) in [
            ("passEnvironment", &sandbox.passed_variables()),
            ("hookEnvironment", &sandbox.hook_environment),
        ] {
            self.each(&["sandbox", name], variables, |key, name| {
                self.require(name != FLEET_URL, key, FLEET_URL_RULE)?;
                self.require(is_variable_name(name), key, VARIABLE_RULE)
            })?;
        }
        self.each(
            &["sandbox", "hookEnvironment"],
            &sandbox.hook_environment,
            |key, name| {
                let problem =
                    "every command needs this variable, and only the hook would get it; remove it";
                self.require(!["PATH", "HOME"].contains(&name.as_str()), key, problem)
            },
        )
    }

    fn messages(&self) -> Checked {
        let Config {
            prompts,
            logging,
            notifications,
            ..
        } = self.config;
        self.require(
            prompts.initial.is_none() || prompts.prompt_file.is_none(),
            &["prompts", "promptFile"],
            "cannot be combined with prompts.initial; keep one",
        )?;
        self.text(&["prompts", "initial"], prompts.initial.as_deref())?;
        self.path(&["prompts", "promptFile"], prompts.prompt_file.as_deref())?;
        self.path(&["logging", "file"], logging.file.as_deref())?;
        self.text(
            &["notifications", "command"],
            notifications.command.as_deref(),
        )
    }

    fn require(&self, holds: bool, key: &[&str], problem: &str) -> Checked {
        if holds {
            Ok(())
        } else {
            Err(self.document.invalid(key, problem))
        }
    }

    /// The value of a key below `parent` that has two names, with the name that it was given under.
    fn either<'a>(
        &self,
        parent: &[&str],
        names: [(&'static str, &'a Option<String>); 2],
    ) -> Result<Option<(&'static str, &'a str)>, Error> {
        match names.map(|(name, value)| Some((name, value.as_deref()?))) {
            [Some((name, value)), Some((other, given))] if value != given => {
                let problem =
                    format!("is another name for `{name}`, and the two disagree; keep one");
                Err(self.document.invalid(&[parent, &[other]].concat(), problem))
            }
            [usual, other] => Ok(usual.or(other)),
        }
    }

    fn each<T>(
        &self,
        key: &[&str],
        elements: impl IntoIterator<Item = T>,
        check: impl Fn(&[&str], T) -> Checked,
    ) -> Checked {
        elements
            .into_iter()
            .enumerate()
            .try_for_each(|(index, element)| {
                check(&[key, &[&format!("[{index}]")]].concat(), element)
            })
    }

    fn one_of(&self, key: &[&str], noun: &str, name: &str, known: &[&str]) -> Checked {
        let problem = format!(
            "unknown {noun} `{}`; {}",
            name.escape_debug(),
            suggest(name, known)
        );
        self.require(known.contains(&name), key, &problem)
    }

    fn text(&self, key: &[&str], text: Option<&str>) -> Checked {
        let Some(text) = text else { return Ok(()) };
        self.require(
            !text.trim().is_empty(),
            key,
            "is blank; fill it in or leave it out",
        )?;
        self.without_nul(key, text)
    }

    fn without_nul(&self, key: &[&str], text: &str) -> Checked {
        let problem = "holds a NUL character; remove it";
        self.require(!text.contains('\0'), key, problem)
    }

    fn path(&self, key: &[&str], path: Option<&Path>) -> Checked {
        let Some(path) = path else { return Ok(()) };
        let text = path.to_string_lossy();
        self.text(key, Some(&text))?;
        self.require(
            path.starts_with("~") || !text.starts_with(['~', '$']),
            key,
            "only `~/` is expanded at the start of a path; write that or the whole path",
        )
    }

    fn branch(&self, key: &[&str], name: Option<&str>) -> Checked {
        self.require(name.is_none_or(is_reference_name), key, BRANCH_RULE)
    }

    fn environment(&self, key: &[&str], variables: &BTreeMap<String, String>) -> Checked {
        variables.iter().try_for_each(|(name, value)| {
            let key = [key, &[name]].concat();
            self.require(is_variable_name(name), &key, VARIABLE_RULE)?;
            self.require(name != FLEET_URL, &key, FLEET_URL_RULE)?;
            self.without_nul(&key, value)
        })
    }
}
