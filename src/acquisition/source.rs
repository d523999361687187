//! One configured source, and the calls to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crew_config::{Config, Paths, Secrets};
use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_protocol::{
    Brief, BriefRequest, GetRequest, ListRequest, Task, UpdateRequest, UpdateResult,
};
use crew_sandbox::{Host, Policy};
use serde_json::{Value, json};

use crate::replacement::WritablePath;
use crate::reply::{self, Redactor};
use crate::variables::Grants;
use crate::{Bundle, Catalog, Failure, Listing, Origin, Unusable, brief};

/// How often a call is made before crew gives way to a program that keeps replacing its file.
const ATTEMPTS: usize = 5;

/// Every call blocks, and is a process of its own that dies with crew.
#[derive(Clone)]
pub struct Source {
    configured: crew_config::Source,
    bundle: Bundle,
    pub(crate) grants: Grants,
    paths: Paths,
    worktree_directory: PathBuf,
    secrets: Secrets,
    host_environment: Environment,
    timeout: Duration,
}

impl Source {
    /// Touches nothing: secrets are read at each call, since 1Password may ask a person.
    pub fn new(
        configured: &crew_config::Source,
        catalog: &Catalog,
        config: &Config,
        paths: &Paths,
        secrets: &Secrets,
        environment: &Environment,
    ) -> Result<Self, Unusable> {
        let bundle = catalog.find(&configured.kind)?;
        if bundle.manifest.commands.list.is_none() {
            return Err(Unusable::NoSource(bundle.kind.clone()));
        }
        Ok(Self::of(
            bundle,
            configured,
            config,
            paths,
            secrets,
            environment,
        ))
    }

    pub(crate) fn of(
        bundle: &Bundle,
        configured: &crew_config::Source,
        config: &Config,
        paths: &Paths,
        secrets: &Secrets,
        environment: &Environment,
    ) -> Self {
        Self {
            grants: Grants::resolve(bundle, configured, config, paths, environment),
            configured: configured.clone(),
            bundle: bundle.clone(),
            paths: paths.clone(),
            worktree_directory: config.worktree_directory(),
            secrets: secrets.clone(),
            host_environment: environment.clone(),
            timeout: Duration::from_millis(config.orchestrator.source_timeout_milliseconds),
        }
    }

    pub fn name(&self) -> &str {
        &self.configured.name
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    pub fn read_only(&self) -> bool {
        self.bundle.read_only()
    }

    pub fn sandboxed(&self) -> bool {
        self.configured.sandbox && !crew_config::sandbox_is_off(&self.host_environment)
    }

    /// The files that the source may write, such as its todo file.
    pub fn writable_paths(&self) -> &[PathBuf] {
        &self.grants.writable_paths
    }

    pub fn readable_paths(&self) -> &[PathBuf] {
        &self.grants.readable_paths
    }

    /// `lingering` holds the local ids that crew still has a workspace for.
    pub fn list(
        &self,
        lingering: &[String],
        cancellation: &Cancellation,
    ) -> Result<Listing, Failure> {
        let lingering = lingering.to_vec();
        reply::listing(&self.call("list", json!(ListRequest { lingering }), cancellation)?)
    }

    /// `None` when the source has no such task. A source may also say that with a failure.
    pub fn get(&self, id: &str, cancellation: &Cancellation) -> Result<Option<Task>, Failure> {
        let (id, is_takeover) = (id.to_owned(), false);
        self.get_as(&GetRequest { id, is_takeover }, cancellation)
    }

    pub fn get_as(
        &self,
        request: &GetRequest,
        cancellation: &Cancellation,
    ) -> Result<Option<Task>, Failure> {
        let id = request.id.as_str();
        if self.bundle.manifest.commands.get.is_none() {
            let mut tasks = self.list(&[], cancellation)?.tasks;
            let found = (tasks.iter().position(|task| task.id == id))
                .or_else(|| (tasks.iter()).position(|task| task.id.eq_ignore_ascii_case(id)));
            return Ok(found.map(|index| tasks.swap_remove(index)));
        }
        match &self.call("get", json!(request), cancellation)?["task"] {
            Value::Null => Ok(None),
            task => (reply::task(task).map(Some))
                .map_err(|cause| Failure::refusal(format!("the task {id} is malformed: {cause}"))),
        }
    }

    /// The files go to `downloads`, which is made if there are any.
    pub fn brief(
        &self,
        id: &str,
        downloads: &Path,
        cancellation: &Cancellation,
    ) -> Result<Brief, Failure> {
        if self.bundle.manifest.commands.brief.is_none() {
            return Ok(Brief::default());
        }
        crew_durable::create_private_directory(&self.scratch()).map_err(Failure::refusal)?;
        let directory = brief::new_directory(&self.scratch()).map_err(Failure::refusal)?;
        let request = BriefRequest {
            id: id.to_owned(),
            directory: directory.path().to_owned(),
        };
        let data = self.call("brief", json!(request), cancellation)?;
        let mut brief =
            serde_path_to_error::deserialize(data).map_err(|it| reply::garbage("brief", it))?;
        brief::take_files(&mut brief, directory.path(), downloads).map_err(Failure::refusal)?;
        Ok(brief)
    }

    /// Whether [`Self::update_many`] needs only one call.
    pub fn updates_many(&self) -> bool {
        !self.read_only() && self.bundle.manifest.commands.update_many.is_some()
    }

    /// Exactly one result for each update, in order. A read-only source accepts every event
    /// without being called.
    pub fn update_many(
        &self,
        updates: &[UpdateRequest],
        cancellation: &Cancellation,
    ) -> Result<Vec<UpdateResult>, Failure> {
        if self.read_only() {
            return Ok(vec![UpdateResult::Ok; updates.len()]);
        }
        if updates.len() < 2 || !self.updates_many() {
            let alone =
                |update| reply::update(&self.call("update", json!(update), cancellation)?);
            return updates.iter().map(alone).collect();
        }
        let data = self.call("updateMany", json!({"updates": updates}), cancellation)?;
        reply::updates(&data, updates.len())
    }

    /// A reply counts only if the source's writable files are still the ones that it was shown.
    /// Otherwise the call is repeated, which the protocol allows for every event.
    pub(crate) fn call(
        &self,
        command: &str,
        request: Value,
        cancellation: &Cancellation,
    ) -> Result<Value, Failure> {
        let secrets = self.resolve_secrets()?;
        let mut attempt = 1;
        loop {
            let noted = self.note_writable_paths()?;
            let reply = self.call_once(command, &request, &secrets, cancellation);
            if (reply.as_ref())
                .is_err_and(|failure| failure.crashed || failure.retry_after.is_some())
            {
                return reply;
            }
            let Some(path) = first_replaced(&noted)? else {
                return reply;
            };
            if attempt == ATTEMPTS {
                return Err(Failure::refusal(format!(
                    "another program replaced {} during each of {ATTEMPTS} calls to `{command}`; crew will try again",
                    path.display()
                )));
            }
            attempt += 1;
        }
    }

    fn note_writable_paths(&self) -> Result<Vec<WritablePath<'_>>, Failure> {
        let (paths, scratch) = (self.writable_paths(), self.scratch());
        // Linux shows a granted file as a mount, which cannot be renamed or removed from inside.
        let are_mounts = cfg!(target_os = "linux") && self.sandboxed();
        let mut noted = Vec::new();
        for path in paths {
            let is_in_writable_directory = (paths.iter().chain([&scratch]))
                .any(|directory| directory != path && path.starts_with(directory));
            noted.extend(WritablePath::note(
                path,
                !are_mounts || is_in_writable_directory,
            )?);
        }
        Ok(noted)
    }

    fn call_once(
        &self,
        command: &str,
        request: &Value,
        secrets: &[(&str, String)],
        cancellation: &Cancellation,
    ) -> Result<Value, Failure> {
        let redactor = Redactor::new(secrets.iter().map(|(_, value)| value.clone()));
        let mut invocation = self.invocation(command)?.input(format!("{request}\n"));
        for (name, value) in secrets {
            invocation = invocation.variable(name, value);
        }
        let (output, refused) = self.run(command, invocation, &redactor, cancellation)?;
        let refused = redactor.text(refused.join(", ").as_bytes());
        if !refused.is_empty() {
            tracing::warn!(
                module = "acquisition",
                event = "source_host_refused",
                source = self.name(),
                "the sandbox refused {refused}, which is not under `network` in the bundle's source.json"
            );
        }
        self.read(command, &output, &redactor).map_err(|mut failure| {
            if !refused.is_empty() {
                failure.message += &format!(" (the sandbox refused {refused}, which the bundle's source.json does not list)");
            }
            failure
        })
    }

    fn read(&self, command: &str, output: &Output, redactor: &Redactor) -> Result<Value, Failure> {
        let stderr = self.log_stderr(command, &output.stderr, redactor);
        let reply = reply::open(command, &output.stdout, redactor);
        match reply {
            _ if output.status.success() => reply,
            // Its own account of the failure says more than its exit status.
            Err(refusal) if !refusal.crashed => Err(refusal),
            _ => {
                let lines: Vec<&str> = stderr.lines().collect();
                let last = lines[lines.len().saturating_sub(3)..].join("; ");
                let separator = if last.is_empty() { "" } else { ": " };
                let last: String = last.chars().take(400).collect();
                Err(Failure::crash(format!(
                    "`{command}` failed ({}){separator}{last}",
                    output.status
                )))
            }
        }
    }

    fn resolve_secrets(&self) -> Result<Vec<(&str, String)>, Failure> {
        let mut resolved = Vec::new();
        for name in self.bundle.manifest.secret_names() {
            let required = self.bundle.manifest.secrets.iter().any(|it| it == name);
            match self.secrets.resolve(name).map_err(Failure::refusal)? {
                Some(value) => resolved.push((name, value)),
                None if required => {
                    return Err(Failure::refusal(format!(
                        "the secret {name} is not set; export it, or add the line {name}=… to {}",
                        self.paths.secrets_file().display()
                    )));
                }
                None => {}
            }
        }
        Ok(resolved)
    }

    fn scratch(&self) -> PathBuf {
        self.paths.source_scratch(self.name())
    }

    fn invocation(&self, command: &str) -> Result<Invocation, Failure> {
        crew_durable::create_private_directory(&self.scratch()).map_err(Failure::refusal)?;
        let environment = &self.grants.environment;
        let invocation = match &self.bundle.origin {
            Origin::Shipped => Invocation::new(crew_process::own_program(), environment)
                .arguments(["__source", &self.bundle.kind, command])
                .directory(self.scratch()),
            Origin::User(directory) => {
                let mut commands = self.bundle.manifest.commands.iter();
                let path = commands.find_map(|(name, path)| (name == command).then_some(path));
                let program = directory.join(path.unwrap_or(command.as_ref()));
                if crew_process::find_program(&program, environment).is_none() {
                    return Err(Failure::refusal(format!(
                        "the bundle's `{command}` is missing or not executable; create it, or run chmod +x {}",
                        program.display()
                    )));
                }
                Invocation::new(program, environment).directory(directory)
            }
        };
        Ok(invocation.timeout(self.timeout).tethered())
    }

    fn policy(&self, invocation: &Invocation) -> Policy {
        let hidden = [
            self.paths.state_directory.clone(),
            self.paths.config_directory.clone(),
            self.paths.secrets_file(),
            self.worktree_directory.clone(),
        ];
        let bundle = match &self.bundle.origin {
            Origin::User(directory) => directory,
            Origin::Shipped => Path::new(&invocation.program),
        };
        let host = Host::new(&self.host_environment, hidden).keeping_from_review_pages(&self.paths);
        let mut policy = Policy::source(&host, bundle, &self.scratch());
        policy.readable.extend(self.grants.readable_paths.clone());
        policy.writable.extend(self.grants.writable_paths.clone());
        policy.network.clone_from(&self.grants.network);
        policy
    }

    /// With the output come the hosts that the sandbox refused.
    fn run(
        &self,
        command: &str,
        invocation: Invocation,
        redactor: &Redactor,
        cancellation: &Cancellation,
    ) -> Result<(Output, Vec<String>), Failure> {
        let result = if self.sandboxed() {
            match crew_sandbox::run(&self.policy(&invocation), invocation, cancellation) {
                Ok(confined) => Ok((confined.output, confined.refused_hosts)),
                Err(crew_sandbox::Error::Process(error)) => Err(error),
                Err(unconfinable) => return Err(Failure::refusal(unconfinable)),
            }
        } else {
            (invocation.run(cancellation)).map(|output| (output, Vec::new()))
        };
        result.map_err(|error| match error {
            crew_process::Error::Cancelled { .. } => {
                Failure::refusal(format!("`{command}` was cancelled"))
            }
            crew_process::Error::TimedOut { stderr, .. } => {
                self.log_stderr(command, &stderr, redactor);
                Failure::crash(format!(
                    "`{command}` timed out after {:?}; orchestrator.sourceTimeoutMilliseconds sets that limit",
                    self.timeout
                ))
            }
            crew_process::Error::OutputTooLarge { limit, .. } => Failure::crash(format!(
                "the reply to `{command}` is larger than the limit of {} MiB; narrow the source's query",
                limit >> 20
            )),
            other => Failure::crash(other),
        })
    }

    /// Returns what it logged.
    fn log_stderr(&self, command: &str, stderr: &[u8], redactor: &Redactor) -> String {
        const KEPT: usize = 8 * 1024;
        let text = redactor.text(stderr);
        let end = text[text.ceil_char_boundary(text.len().saturating_sub(KEPT))..].trim();
        if !end.is_empty() {
            let source = self.name();
            tracing::debug!(
                module = "acquisition",
                event = "source_stderr",
                source,
                command,
                "{end}"
            );
        }
        end.to_owned()
    }
}

fn first_replaced<'a>(noted: &[WritablePath<'a>]) -> Result<Option<&'a Path>, Failure> {
    for writable in noted {
        if writable.was_replaced()? {
            return Ok(Some(writable.path));
        }
    }
    Ok(None)
}
