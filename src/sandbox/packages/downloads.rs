//! Asks a registry where its packages are: by its metadata, and then by its redirects.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::{Ecosystem, Registry};
use crate::network::allowlist::{Destination, is_internal};
use crate::network::proxy::resolve;
use crate::network::remotes::{is_link_local, url_host};
use crate::network::upstream::Upstreams;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 4;
const LARGEST_METADATA: u64 = 16 << 20;

/// Packages that every public registry and its mirrors have, by their paths there.
fn usual_samples(ecosystem: Ecosystem) -> &'static [&'static str] {
    match ecosystem {
        Ecosystem::Node => &["ms"],
        Ecosystem::Python => &["six"],
        Ecosystem::Rust => &["config.json"],
        // A module proxy may redirect only its large downloads.
        Ecosystem::Go => &["golang.org/x/text/@v/v0.14.0.zip"],
        Ecosystem::Java => &[
            "junit/junit/4.13.2/junit-4.13.2.jar",
            "com/gradle/publish/plugin-publish-plugin/1.2.1/plugin-publish-plugin-1.2.1.jar",
        ],
        Ecosystem::Ruby => &["gems/rake-13.0.6.gem"],
        Ecosystem::File => &[""],
    }
}

/// The allowlist entries that downloads from `registry` need. Nothing is sent but the names of
/// packages, and no package is fetched.
pub(super) fn hosts(
    registry: &Registry,
    samples: &BTreeSet<String>,
    upstreams: &Upstreams,
) -> BTreeSet<String> {
    let Ok(url) = Url::parse(&registry.url) else {
        return BTreeSet::new();
    };
    let asking = &Asking {
        may_lead_inside: leads_inside(&url),
        registry,
        upstreams,
    };
    let usual = usual_samples(registry.ecosystem).iter().copied();
    let samples = BTreeSet::from_iter(samples.iter().map(String::as_str).chain(usual));
    std::thread::scope(|scope| {
        let ask = |sample| scope.spawn(move || asking.follow(sample));
        let threads = Vec::from_iter(samples.into_iter().map(ask));
        let visited = threads.into_iter().flat_map(|it| it.join()).flatten();
        visited.filter_map(|url| url_host(url.as_str())).collect()
    })
}

fn leads_inside(url: &Url) -> bool {
    let addresses = Destination::of(url).and_then(|it| resolve(&it).ok());
    addresses.is_some_and(|all| all.iter().any(|it| is_internal(it.ip())))
}

struct Asking<'a> {
    registry: &'a Registry,
    upstreams: &'a Upstreams,
    /// A public registry cannot open this computer or its network to a sandbox.
    may_lead_inside: bool,
}

impl Asking<'_> {
    /// Every address on the way to one package.
    fn follow(&self, sample: &str) -> Vec<Url> {
        let base = self.registry.url.trim_end_matches('/');
        let address = match self.registry.ecosystem {
            Ecosystem::File => base.to_owned(),
            Ecosystem::Python => format!("{base}/{sample}/"),
            _ => format!("{base}/{sample}"),
        };
        let Ok(mut url) = Url::parse(&address) else {
            return Vec::new();
        };
        let mut visited = Vec::new();
        let mut is_metadata = matches!(
            self.registry.ecosystem,
            Ecosystem::Node | Ecosystem::Python | Ecosystem::Rust
        );
        while visited.len() <= MOST_REDIRECTS
            && let Some(next) = self.next(&url, &mut is_metadata)
            && let Ok(next) = url.join(&next)
            && matches!(next.scheme(), "http" | "https")
            && !is_link_local(next.as_str())
            && (self.may_lead_inside || !leads_inside(&next))
        {
            visited.push(next.clone());
            url = next;
        }
        visited
    }

    /// Where `url` sends a package manager.
    fn next(&self, url: &Url, is_metadata: &mut bool) -> Option<String> {
        let client = self.client(url)?;
        let request = match is_metadata {
            true => client.get(url.as_str()),
            false => client.head(url.as_str()),
        };
        let accepted = "application/vnd.npm.install-v1+json, text/html, */*";
        let mut response = request.header("Accept", accepted).call().ok()?;
        if response.status().is_redirection() {
            return Some(response.headers().get("Location")?.to_str().ok()?.into());
        }
        let body = response.body_mut().with_config().limit(LARGEST_METADATA);
        std::mem::take(is_metadata)
            .then(|| download_in(self.registry.ecosystem, &body.read_to_string().ok()?))?
    }

    fn client(&self, url: &Url) -> Option<ureq::Agent> {
        let proxy = (self.upstreams).setting(&Destination::of(url)?, url.scheme() == "https");
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let settings = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy.map(ureq::Proxy::new).transpose().ok()?)
            .max_redirects(0)
            .timeout_global(Some(PATIENCE));
        Some(settings.build().new_agent())
    }
}

/// The address of one download in a registry's metadata. The package's author chooses its other links.
fn download_in(ecosystem: Ecosystem, metadata: &str) -> Option<String> {
    if ecosystem == Ecosystem::Python {
        let (_, link) = metadata.rsplit_once("href=\"")?;
        return Some(link.split_once('"')?.0.into());
    }
    let metadata: Value = serde_json::from_str(metadata).ok()?;
    if ecosystem == Ecosystem::Node {
        let newest = metadata["versions"].as_object()?.values().next_back()?;
        return Some(newest["dist"]["tarball"].as_str()?.into());
    }
    let template = metadata["dl"].as_str()?;
    Some(match template.contains('{') {
        true => (template.replace("{crate}", "itoa")).replace("{version}", "1.0.0"),
        false => format!("{template}/itoa/1.0.0/download"),
    })
}
