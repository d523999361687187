//! One configured forge: which remotes it serves, and the calls to it.

use crew_config::{Config, Paths, Secrets};
use crew_process::{Cancellation, Environment};
use crew_protocol::{
    InspectRequest, Inspection, MergeRequest, MergeResult, OpenRequest, Opened, PullRequestState,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::reply::garbage;
use crate::{Catalog, Failure, Source, Unusable};

/// Its calls are a source's in every way: each blocks, and is a confined process of its own.
#[derive(Clone)]
pub struct Forge(Source);

impl Forge {
    pub fn new(
        configured: &crew_config::Forge,
        catalog: &Catalog,
        config: &Config,
        paths: &Paths,
        secrets: &Secrets,
        environment: &Environment,
    ) -> Result<Self, Unusable> {
        let bundle = catalog.find(&configured.kind)?;
        if !bundle.manifest.commands.serve_a_forge() {
            return Err(Unusable::NoForge(bundle.kind.clone()));
        }
        let configured = configured.as_source();
        let source = Source::of(bundle, &configured, config, paths, secrets, environment);
        if source.grants.forge_hosts.is_empty() {
            let (kind, templates) = (bundle.kind.clone(), bundle.manifest.forge_hosts.clone());
            return Err(Unusable::NoHost { kind, templates });
        }
        Ok(Self(source))
    }

    pub fn as_source(&self) -> &Source {
        &self.0
    }

    /// Each as `host` or `host:port`.
    pub fn hosts(&self) -> &[String] {
        &self.0.grants.forge_hosts
    }

    /// The path in the remote's address, if it is on one of this forge's hosts.
    pub fn repository_at(&self, remote_url: &str) -> Option<String> {
        repository_at(self.hosts(), remote_url)
    }

    pub fn inspect(
        &self,
        request: &InspectRequest,
        cancellation: &Cancellation,
    ) -> Result<Option<Inspection>, Failure> {
        const COMMAND: &str = "inspectPullRequest";
        let mut data = self.0.call(COMMAND, json!(request), cancellation)?;
        let found = (data.get_mut("pullRequest").map(Value::take))
            .ok_or_else(|| garbage(COMMAND, "`data.pullRequest` is missing"))?;
        let found: Option<Inspection> = parse(COMMAND, found)?;
        if let Some(found) = &found {
            require_commit(COMMAND, &found.head)?;
            if found.state == PullRequestState::Merged {
                require_commit(COMMAND, found.merge_commit.as_deref().unwrap_or_default())?;
            }
        }
        Ok(found)
    }

    pub fn open(
        &self,
        request: &OpenRequest,
        cancellation: &Cancellation,
    ) -> Result<Opened, Failure> {
        const COMMAND: &str = "openPullRequest";
        parse(COMMAND, self.0.call(COMMAND, json!(request), cancellation)?)
    }

    pub fn merge(
        &self,
        request: &MergeRequest,
        cancellation: &Cancellation,
    ) -> Result<MergeResult, Failure> {
        const COMMAND: &str = "mergePullRequest";
        let result = parse(COMMAND, self.0.call(COMMAND, json!(request), cancellation)?)?;
        if let MergeResult::Merged { commit } = &result {
            require_commit(COMMAND, commit)?;
        }
        Ok(result)
    }
}

fn parse<T: DeserializeOwned>(command: &str, data: Value) -> Result<T, Failure> {
    serde_path_to_error::deserialize(data).map_err(|cause| garbage(command, cause))
}

/// It becomes an argument of git's.
fn require_commit(command: &str, id: &str) -> Result<(), Failure> {
    match [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(()),
        false => Err(garbage(
            command,
            format!("{id:.80?} is not a commit's full id"),
        )),
    }
}

/// A forge's API may be at `api.` and its SSH server at `ssh.` before its own name. SSH has another
/// port than the API, so only a web address is told apart by its port.
fn repository_at(hosts: &[String], remote_url: &str) -> Option<String> {
    let url = match remote_url.split_once(':') {
        Some((host, path)) if !host.contains('/') && !path.starts_with("//") => {
            Url::parse(&format!("ssh://{host}/{path}"))
        }
        _ => Url::parse(remote_url),
    };
    let url = url.ok()?;
    let host = url.host_str()?.to_lowercase();
    let is_served = |entry: &String| {
        let (name, port) = match entry.rsplit_once(':').map(|it| (it.0, it.1.parse().ok())) {
            Some((name, port @ Some(_))) => (name, port),
            _ => (entry.as_str(), None),
        };
        let name = name.to_lowercase();
        let site = name.strip_prefix("api.").unwrap_or(&name);
        let is_web = url.scheme().starts_with("http");
        [&*name, site, &format!("ssh.{site}")].contains(&&*host)
            && (!is_web || port.is_none() || port == url.port_or_known_default())
    };
    let path = url.path().trim_matches('/');
    (hosts.iter().any(is_served)).then(|| path.strip_suffix(".git").unwrap_or(path).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_served_only_on_the_forges_own_host() {
        let hosts = ["api.forge.test:443", "127.0.0.1:3000", "work"].map(String::from);
        for remote in [
            "https://forge.test/acme/web.git",
            "https://FORGE.test/acme/web/",
            "git@forge.test:acme/web.git",
            "git@Forge.test:/acme/web",
            "ssh://git@ssh.forge.test:443/acme/web.git",
            "ssh://git@127.0.0.1:2222/acme/web.git",
            "http://127.0.0.1:3000/acme/web.git",
            "work:acme/web",
        ] {
            assert_eq!(
                repository_at(&hosts, remote).as_deref(),
                Some("acme/web"),
                "{remote}"
            );
        }
        for remote in [
            "https://forge.test.example/acme/web",
            "https://forge.test@example.test/acme/web",
            "https://gist.forge.test/acme/web",
            "http://127.0.0.1:3001/acme/web",
            "/srv/forge.test:acme/web",
            "file:///forge.test/acme/web",
        ] {
            assert_eq!(repository_at(&hosts, remote), None, "{remote}");
        }
    }
}
