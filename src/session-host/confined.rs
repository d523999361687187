//! The session's sandbox, kept in step with the config and with `repo add`.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crew_config::{Config, Paths};
use crew_control::{SessionFiles, SessionPlan};
use crew_process::Environment;
use crew_run::Slug;
use crew_sandbox::{Baseline, Policy, SessionSandbox};

use crate::ticker::{Stamp, Ticker, stamp};

const INTERVAL: Duration = Duration::from_millis(500);

/// Dropping it ends every process in the sandbox.
pub(crate) struct Confined {
    live: Arc<Mutex<Live>>,
    files: SessionFiles,
    _follower: Ticker,
}

struct Live {
    sandbox: SessionSandbox,
    baseline: Baseline,
    /// The latest valid config, once it has been read.
    config: Option<Config>,
    network: Vec<String>,
}

impl Confined {
    pub(crate) fn prepare(
        plan: &SessionPlan,
        (policy, baseline): (Policy, Baseline),
        paths: &Paths,
        slug: &Slug,
        on_refused: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<(Self, Command), String> {
        let (sandbox, command) =
            SessionSandbox::prepare(&policy, plan.launch.invocation(), on_refused)
                .map_err(|error| error.to_string())?;
        let live = Arc::new(Mutex::new(Live {
            sandbox,
            baseline,
            config: None,
            network: policy.network,
        }));

        let (shared, file) = (Arc::clone(&live), plan.config_file.clone());
        let environment = Environment::from_iter(plan.dispatcher_environment.clone());
        let mut seen = None;
        let _follower = Ticker::start(INTERVAL, move || {
            let config = changed_config(&file, &environment, &mut seen);
            let mut live = lock(&shared);
            // If this fails, as before the sandbox has started, the next tick tries again.
            let _ = live.sandbox.pin_again();
            live.sandbox.forward_freed_ports();
            if config.is_some() {
                live.config = config;
                live.update_network();
            }
        });
        Ok((
            Self {
                live,
                files: SessionFiles::new(paths, slug),
                _follower,
            },
            command,
        ))
    }

    /// Applies what `repo add` has granted.
    pub(crate) fn refresh(&self) -> Result<(), String> {
        let widened = crew_durable::read_json(&self.files.confinement())
            .map_err(|error| error.to_string())?;
        let Some((policy, baseline)): Option<(Policy, Baseline)> = widened else {
            return Ok(());
        };
        let mut live = lock(&self.live);
        live.baseline.extend(baseline);
        live.network.extend_from_slice(&policy.network);
        live.sandbox.set_network(live.network.clone());
        live.update_network();
        live.sandbox
            .widen(&policy)
            .map_err(|error| error.to_string())
    }

    pub(crate) fn await_set_up(&self) {
        let live = lock(&self.live);
        live.sandbox.await_set_up();
        // It matters only while the sandbox lives, so it is not synced to the disk.
        if let Some(Ok(network)) = live.sandbox.network().as_ref().map(serde_json::to_vec) {
            let _ = std::fs::write(self.files.network(), network);
        }
    }

    /// After the command has exited: why, if the sandbox never got as far as the agent.
    pub(crate) fn setup_failure(&self) -> Option<String> {
        lock(&self.live).sandbox.setup_failure()
    }
}

impl Live {
    fn update_network(&mut self) {
        let network = self
            .config
            .as_ref()
            .map(|config| self.baseline.allowlist(config));
        if let Some(network) = network.filter(|network| *network != self.network) {
            self.network.clone_from(&network);
            self.sandbox.set_network(network);
        }
    }
}

/// A missing or invalid file changes nothing.
fn changed_config(
    file: &Path,
    environment: &Environment,
    seen: &mut Option<Stamp>,
) -> Option<Config> {
    let stamp = stamp(file)?;
    (seen.replace(stamp) != Some(stamp)).then(|| Config::load(file, environment).ok())?
}

fn lock(live: &Mutex<Live>) -> MutexGuard<'_, Live> {
    live.lock().unwrap_or_else(PoisonError::into_inner)
}
