//! Asks the installed package managers where they download from.
//!
//! One that has no command for that is given a download to try, behind a proxy that refuses and
//! records every connection.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crew_process::{Cancellation, Environment, Invocation};

use super::Ecosystem::{self, Go, Java, Node, Python, Ruby, Rust};
use super::Registry;
use super::addresses::keyed_addresses;
use crate::Policy;
use crate::network::allowlist::Destination;
use crate::network::gateway::{Gateway, point_at_proxy};
use crate::network::proxy::Proxy;

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Question {
    pub program: &'static str,
    ecosystem: Ecosystem,
    /// Runs in an empty directory, with the program as `$0`. What it prints is searched for addresses.
    script: &'static str,
}

const fn question(program: &'static str, ecosystem: Ecosystem, script: &'static str) -> Question {
    Question {
        program,
        ecosystem,
        script,
    }
}

/// The quickest come first, because a sandbox's connection waits until one of them explains it.
#[rustfmt::skip]
pub(super) const QUESTIONS: &[Question] = &[
    // The checksum database is named without a scheme, and perhaps with a key after a plus sign.
    question("go", Go, r#"
        "$0" env GOPROXY
        "$0" env GOSUMDB | sed -n 's|^\([^+ ]*\.[^+ ]*\).*|https://\1|p'"#),
    question("uv", Python, r#"
        echo crew-asks | "$0" pip compile --no-cache --no-python-downloads - >&2"#),
    question("cargo", Rust, r#"
        printf '%s\n' '[package]' 'name="a"' 'version="1.0.0"' '[lib]' 'path="a"' '[workspace]' \
            '[dependencies]' 'crew-asks="1"' >Cargo.toml
        "$0" fetch"#),
    question("npm", Node, r#""$0" config get registry"#),
    // pip has no command that prints its default index, but its help does.
    question("pip3", Python, r#"COLUMNS=500 "$0" install --help | grep -e '--index-url <'"#),
    question("pnpm", Node, r#""$0" config get registry"#),
    // Yarn 2 renamed the setting.
    question("yarn", Node, r#""$0" config get registry; "$0" config get npmRegistryServer"#),
    // Corepack gets Yarn 2 and later from a host that is not the registry.
    question("corepack", Node, r#"
        echo '{"packageManager": "yarn@4.0.0"}' >package.json
        COREPACK_HOME=$PWD "$0" install >&2"#),
    question("gem", Ruby, r#""$0" sources --list"#),
    // Bundler reads the default source's index from another host.
    question("bundle", Ruby, r#"
        echo 'source Gem.sources.first.uri.to_s; gem "crew-asks"' >Gemfile
        BUNDLE_USER_CACHE=$PWD BUNDLE_RETRY=0 "$0" lock >&2"#),
    // Maven prints the address at which it looks for a plugin that does not exist.
    question("mvn", Java, r#"
        "$0" --batch-mode -Dmaven.repo.local="$PWD" crew:asks:1:a |
            sed -n 's|^.*Downloading from [^ ]* \(.*\)/crew/asks/.*|\1|p'"#),
    // Gradle has no default, but three repositories that build scripts call by name.
    question("gradle", Java, r#"
        echo 'buildscript.repositories.with {
            println "at ${mavenCentral().url} ${google().url} ${gradlePluginPortal().url}"
        }' >settings.gradle
        "$0" --offline --no-daemon --quiet help | grep '^at '"#),
];

impl Question {
    /// Most Maven and Gradle projects have a wrapper, which keeps the program off `PATH`.
    pub fn find_program(&self, environment: &Environment) -> Option<PathBuf> {
        let unpacked = || {
            let home = Path::new(environment.get(OsStr::new("HOME"))?);
            let directory = match self.program {
                "mvn" => ".m2",
                "gradle" => ".gradle",
                _ => return None,
            };
            let entries = walkdir::WalkDir::new(home.join(directory).join("wrapper/dists"));
            let paths = entries
                .max_depth(5)
                .into_iter()
                .flatten()
                .map(|it| it.into_path());
            let program = Path::new("bin").join(self.program);
            paths.filter(|path| path.ends_with(&program)).max()
        };
        crate::availability::find_on_absolute_path(self.program, environment).or_else(unpacked)
    }

    /// `directory` holds the empty one. No sandbox may write in it or above it, since package
    /// managers read the settings of the directories above theirs. `None` when there was no answer.
    pub fn ask(
        &self,
        program: &Path,
        environment: &Environment,
        directory: &Path,
    ) -> Option<Vec<Registry>> {
        let empty = tempfile::tempdir_in(directory).ok()?;
        let (sender, recorded) = mpsc::channel();
        let record = Box::new(move |entry: &str| drop(sender.send(entry.to_owned())));
        let proxy = Arc::new(Proxy::new(&Policy::default(), environment, record));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        let mut question = Invocation::shell(self.script, environment)
            .argument(program)
            .directory(empty.path())
            .variable("npm_config_update_notifier", "false")
            .variable("CARGO_NET_RETRY", "0")
            .variable("UV_HTTP_RETRIES", "0")
            .timeout(PATIENCE)
            .tethered();
        let port = listener.local_addr().ok()?.port();
        point_at_proxy(&mut question.environment, Some(port), &proxy);
        let gateway = Gateway::start().ok()?;
        let _entrance = gateway
            .open(listener, move |client| proxy.serve(client))
            .ok()?;

        let printed = question.run(&Cancellation::new()).ok()?.stdout;
        let printed = keyed_addresses(&String::from_utf8_lossy(&printed));
        let printed = printed.into_iter().map(|(_, address)| address);
        let addresses = printed.chain(recorded.try_iter().map(|entry| self.usual_address(&entry)));
        Some(Vec::from_iter(
            addresses.flat_map(|it| Registry::new(self.ecosystem, &it)),
        ))
    }

    /// A proxy sees only the host of an encrypted request.
    fn usual_address(&self, entry: &str) -> String {
        let is_local = Destination::parse(entry).is_some_and(|it| it.is_loopback());
        let scheme = if is_local { "http" } else { "https" };
        let path = if self.ecosystem == Python {
            "simple"
        } else {
            ""
        };
        format!("{scheme}://{entry}/{path}")
    }
}
