//! Package managers in a sandbox: the hosts that they need, and their caches.
//!
//! No registry's host is written here. Each is learnt from something that no agent can write:
//!
//! | File | Learns from |
//! |---|---|
//! | `settings` | the user's variables and settings files |
//! | `project` | the lockfiles and manifests on a repo's default branch |
//! | `programs` | the installed package managers |
//! | `downloads` | a registry's own answers |
//!
//! `registries` joins these and remembers them. `addresses` reads the formats.

mod addresses;
pub(crate) mod caches;
mod downloads;
mod programs;
pub(crate) mod project;
pub(crate) mod registries;
pub(crate) mod settings;
pub(crate) mod warm_cache;

use std::path::{Path, PathBuf};

use crew_types::Worktree;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

/// The package managers that share a kind of registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Ecosystem {
    Node,
    Python,
    Rust,
    Go,
    Java,
    Ruby,
    /// One file, such as the distribution that a build tool's wrapper fetches.
    File,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Registry {
    ecosystem: Ecosystem,
    /// Without a login, since it is saved.
    url: String,
}

impl Registry {
    fn new(ecosystem: Ecosystem, address: &str) -> Option<Self> {
        let mut url = Url::parse(address.trim_start_matches("sparse+")).ok()?;
        url.set_username("").and(url.set_password(None)).ok()?;
        let is_http = matches!(url.scheme(), "http" | "https");
        is_http.then(|| Self {
            ecosystem,
            url: url.into(),
        })
    }
}

/// A place in `directory` for what is kept about the worktree's clone.
fn place_for(worktree: &Worktree, directory: &Path) -> PathBuf {
    let digest = Sha256::digest(worktree.common_directory.as_os_str().as_encoded_bytes());
    directory.join(format!("{digest:.16x}"))
}
