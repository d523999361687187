//! What every policy needs to know about this computer, worked out once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crew_process::Environment;

use crate::availability;
use crate::policy::toolchains;

/// Never `/run`, `/var` or `/tmp` whole: a socket can be connected to even through a read-only mount.
#[cfg(target_os = "linux")]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system",
];
#[cfg(not(target_os = "linux"))]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/opt",
    "/System/Library",
    "/System/Cryptexes",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library",
    "/Applications",
    "/nix/store",
    "/private/etc",
    "/private/var/db/timezone",
    "/private/var/db/dyld",
    "/private/var/select",
];

/// File modes keep these from everyone but root.
const ROOT_ONLY: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
];

const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
];

/// The system directories and toolchains of one environment. Making one reads a few directories; cloning is cheap.
#[derive(Clone, Debug)]
pub struct Host {
    environment: Environment,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) runner: Option<PathBuf>,
    /// The directories that the config grants, to read or to write.
    pub(crate) granted: Vec<PathBuf>,
    /// What the config adds to the environment of hooks and agents.
    pub(crate) added_variables: BTreeMap<String, String>,
    pub(crate) review_pages: Option<PathBuf>,
}

impl Host {
    /// `environment` is crew's own. `hidden` is crew's state and config directories and the root of all workspaces.
    pub fn new(environment: &Environment, hidden: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut host = Self {
            readable: system_directories(),
            hidden: hidden.into_iter().collect(),
            runner: availability::find_runner(environment),
            environment: environment.clone(),
            granted: Vec::new(),
            added_variables: BTreeMap::new(),
            review_pages: None,
        };
        // `PATH` and links may spell a hidden directory by its real path.
        let real = host
            .hidden
            .iter()
            .filter_map(|path| path.canonicalize().ok());
        let real: Vec<_> = real.filter(|path| !host.hidden.contains(path)).collect();
        host.hidden.extend(real);
        let mut found = toolchains::on_path(&host);
        found.extend(
            CERTIFICATE_VARIABLES
                .iter()
                .filter_map(|name| host.path_in(name)),
        );
        found.retain(|path| !host.hidden.iter().any(|hidden| path.starts_with(hidden)));
        host.readable.extend(found);
        if let Some(home) = host.home().map(Path::to_owned) {
            host.hidden.push(home.join(".ssh"));
            if is_system(&home) {
                host.hidden.push(home);
            }
        }
        if nix::unistd::geteuid().is_root() {
            host.hidden.extend(ROOT_ONLY.iter().map(PathBuf::from));
        }
        host
    }

    /// See [`Policy::review_pages`](crate::Policy::review_pages).
    pub fn keeping_from_review_pages(self, paths: &crew_config::Paths) -> Self {
        let review_pages = Some(paths.review_pages_directory());
        Self {
            review_pages,
            ..self
        }
    }

    /// The SSH agent's socket, for [`Policy::ssh_agent`](crate::Policy::ssh_agent).
    pub fn ssh_agent(&self) -> Option<PathBuf> {
        self.path_in("SSH_AUTH_SOCK")
            .filter(|socket| socket.exists())
    }

    /// What a sandbox must read in order to use `path`, which a clone's settings or hooks name: the path, and for a
    /// program its installation. `None` for a path that no sandbox may see.
    pub fn needed_for(&self, path: &Path) -> Option<Vec<PathBuf>> {
        let mut needed = toolchains::of_program(path, self.home());
        needed.push(path.to_owned());
        let is_closed = |path: &PathBuf| {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            toolchains::is_too_wide(&real, self.home())
                || (self.hidden.iter()).any(|it| real.starts_with(it) && Some(&**it) != self.home())
        };
        (!needed.iter().any(is_closed)).then_some(needed)
    }

    pub(crate) fn confined_variables(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        let own = self.environment.iter();
        let own = own.map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
        own.chain((self.added_variables.iter()).map(|(name, value)| (name.into(), value.into())))
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(AsRef::as_ref)
    }

    pub fn home(&self) -> Option<&Path> {
        self.variable("HOME")
            .map(Path::new)
            .filter(|home| home.is_absolute() && home.parent().is_some())
    }

    pub(crate) fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    }

    /// The path that `variable` names, else its usual place under HOME.
    pub(crate) fn place(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        self.path_in(variable)
            .or_else(|| Some(self.home()?.join(under_home)))
    }
}

pub(crate) fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|directory| path.starts_with(directory))
}

pub(crate) fn system_directories() -> Vec<PathBuf> {
    SYSTEM.iter().map(PathBuf::from).collect()
}
