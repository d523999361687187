//! The registries that a sandbox may reach, from all that is known and all that can be asked.
//!
//! Asking takes seconds, and most sandboxes download nothing. So it waits until the proxy meets a
//! host that it does not know, and the answers are saved for every later sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crew_config::Paths;
use crew_durable::FileLock;
use crew_process::Environment;
use crew_types::Worktree;
use serde::{Deserialize, Serialize};
use url::Url;

use super::programs::{QUESTIONS, Question};
use super::project::Project;
use super::{Ecosystem, Registry, downloads, settings};
use crate::Host;
use crate::network::allowlist::{Allowlist, Destination};
use crate::network::remotes::url_host;
use crate::network::upstream::Upstreams;
use crate::policy::any_bytes;

/// The allowlist entry that stands for whatever asking turns up.
pub(crate) const ASK_PACKAGE_MANAGERS: &str = "(package registries)";
/// A program that named no registry may have been broken, or have hung.
const SILENCE_KEPT: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Registries {
    /// crew's own `PATH`. The programs run unconfined, so the one that a task may influence will not do.
    #[serde(with = "any_bytes")]
    search_path: OsString,
    /// Holds the [`Answers`].
    #[serde(with = "any_bytes")]
    file: PathBuf,
    /// Those in the user's settings.
    configured: BTreeSet<Registry>,
    /// Those in the task's repos.
    of_projects: BTreeSet<Registry>,
    samples: BTreeMap<Ecosystem, BTreeSet<String>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Answers {
    /// The settings under which the programs answered.
    configured: BTreeSet<Registry>,
    /// By the program's name.
    programs: BTreeMap<String, Answer>,
    /// The download hosts of each registry, by its address.
    downloads: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    /// Of the program.
    modified: Option<SystemTime>,
    asked: SystemTime,
    registries: Vec<Registry>,
}

impl Registries {
    /// With the allowlist entries that are known without asking.
    pub(crate) fn new(host: &Host, paths: &Paths, worktrees: &[Worktree]) -> (Self, Vec<String>) {
        let mut registries = Self {
            search_path: host.variable("PATH").unwrap_or_default().to_owned(),
            file: paths.cache_directory().join("registries.json"),
            configured: settings::registries(host),
            ..Self::default()
        };
        let mut hosts = BTreeSet::new();
        for worktree in worktrees {
            let project = Project::saved(paths, worktree);
            hosts.extend(project.hosts);
            registries.of_projects.extend(project.registries);
            for (ecosystem, samples) in project.samples {
                (registries.samples.entry(ecosystem).or_default()).extend(samples);
            }
        }
        hosts.extend(registries.hosts());
        (registries, hosts.into_iter().collect())
    }

    /// Asks the repo's registries on this computer for their download hosts. Connections to
    /// loopback pass by the proxy, so those must be known before a sandbox starts.
    pub fn ask_those_on_loopback(host: &Host, paths: &Paths, worktree: &Worktree) {
        let (registries, _) = Self::new(host, paths, std::slice::from_ref(worktree));
        for registry in registries.all(&registries.answers()) {
            if registries.samples.contains_key(&registry.ecosystem)
                && destination(&registry).is_some_and(|it| it.is_loopback())
            {
                registries.ask_registry(&registry, &Upstreams::default());
            }
        }
    }

    fn answers(&self) -> Answers {
        let saved = crew_durable::read_json(&self.file).ok().flatten();
        let mut answers: Answers = saved.unwrap_or_default();
        if answers.configured != self.configured {
            answers.configured.clone_from(&self.configured);
            answers.programs.clear();
        }
        answers
    }

    fn all(&self, answers: &Answers) -> BTreeSet<Registry> {
        let answered = answers.programs.values().flat_map(|it| &it.registries);
        let named = self.configured.iter().chain(&self.of_projects);
        named.chain(answered).cloned().collect()
    }

    fn hosts(&self) -> Vec<String> {
        let mut answers = self.answers();
        let all = self.all(&answers).into_iter();
        let hosts = all.flat_map(|registry| {
            let downloads = answers
                .downloads
                .remove(&registry.url)
                .into_iter()
                .flatten();
            downloads.chain(url_host(&registry.url))
        });
        hosts.collect()
    }

    /// `change` says whether it changed anything. Sandboxes that start together take turns.
    fn update(&self, change: impl FnOnce(&mut Answers) -> bool) {
        let saved = FileLock::acquire(&self.file.with_extension("lock")).and_then(|_alone| {
            let mut answers = self.answers();
            match change(&mut answers) {
                true => crew_durable::write_json(&self.file, &answers),
                false => Ok(()),
            }
        });
        if let Err(error) = saved {
            tracing::warn!(
                module = "sandbox",
                event = "package_registries_not_cached",
                "the package registries cannot be learnt: {error}"
            );
        }
    }

    fn ask_registry(&self, registry: &Registry, upstreams: &Upstreams) {
        let samples = self.samples.get(&registry.ecosystem).cloned();
        let hosts = downloads::hosts(registry, &samples.unwrap_or_default(), upstreams);
        self.update(|answers| {
            let known = answers.downloads.entry(registry.url.clone()).or_default();
            let is_news = !hosts.is_subset(known);
            known.extend(hosts);
            is_news
        });
    }

    /// A program is asked again only when it has been replaced, or the user's settings have changed.
    fn ask_program(&self, question: &Question, environment: &Environment) {
        let Some(program) = question.find_program(environment) else {
            return;
        };
        let modified = program.metadata().and_then(|it| it.modified()).ok();
        let directory = self.file.parent().unwrap_or(Path::new("/"));
        // Sandboxes that start together wait for one answer, and hold up no other question.
        let _alone = FileLock::acquire(&directory.join("questions").join(question.program));
        let is_current = |earlier: &Answer| {
            let is_recent = earlier.asked.elapsed().is_ok_and(|it| it < SILENCE_KEPT);
            earlier.modified == modified && (is_recent || !earlier.registries.is_empty())
        };
        if (self.answers().programs.get(question.program)).is_some_and(is_current) {
            return;
        }
        let answer = Answer {
            modified,
            asked: SystemTime::now(),
            registries: (question.ask(&program, environment, directory)).unwrap_or_default(),
        };
        self.update(|answers| {
            answers.programs.insert(question.program.into(), answer);
            true
        });
    }

    /// Has the programs that named no registry asked again, since the user may have mended one.
    pub fn forget_silences(host: &Host, paths: &Paths) {
        Self::new(host, paths, &[]).0.update(|answers| {
            let before = answers.programs.len();
            answers.programs.retain(|_, it| !it.registries.is_empty());
            answers.programs.len() < before
        });
    }
}

fn destination(registry: &Registry) -> Option<Destination> {
    Destination::of(&Url::parse(&registry.url).ok()?)
}

/// The asking that one sandbox causes. Each question is put once, however many hosts it tries.
pub(crate) struct Inquiry {
    registries: Registries,
    environment: Environment,
    questions: std::slice::Iter<'static, Question>,
    asked: BTreeSet<Registry>,
}

impl Inquiry {
    /// `environment` is the confined command's, before its caches were moved.
    pub fn new(registries: &Registries, environment: &Environment) -> Self {
        let mut environment = environment.clone();
        environment.insert("PATH".into(), registries.search_path.clone());
        Self {
            registries: registries.clone(),
            environment,
            questions: QUESTIONS.iter(),
            asked: BTreeSet::new(),
        }
    }

    /// Asks until `wanted` turns out to be a registry or a download host, or nobody is left to ask.
    /// Of the registries, only those that the sandbox has `contacted` hear from crew.
    pub fn explain(&mut self, wanted: &Destination, contacted: &[Destination]) -> Allowlist {
        let registries = &self.registries;
        loop {
            let allowlist = Allowlist::new(&registries.hosts());
            if allowlist.lists(wanted) {
                return allowlist;
            }
            let is_due = |registry: &Registry| {
                destination(registry).is_some_and(|it| contacted.contains(&it))
                    && !self.asked.contains(registry)
            };
            let mut all = registries.all(&registries.answers()).into_iter();
            if let Some(registry) = all.find(is_due) {
                registries.ask_registry(&registry, &Upstreams::new(&self.environment));
                self.asked.insert(registry);
            } else if let Some(question) = self.questions.next() {
                registries.ask_program(question, &self.environment);
            } else {
                return allowlist;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_program_is_asked_once_and_again_when_the_settings_change() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path();
        let npm = "#!/bin/sh\necho asked >> \"$HOME/journal\"\necho https://packages.example/\n";
        fs::write(home.join("npm"), npm).unwrap();
        fs::set_permissions(home.join("npm"), fs::Permissions::from_mode(0o755)).unwrap();
        let environment = [("HOME".into(), home.into()), ("PATH".into(), home.into())].into();
        let paths = Paths::from_environment(&environment);
        let allows = |host: &str| {
            let (registries, _) = Registries::new(&Host::new(&environment, []), &paths, &[]);
            let wanted = Destination::parse(&format!("{host}:443")).unwrap();
            let mut inquiry = Inquiry::new(&registries, &environment);
            inquiry.explain(&wanted, &[]).lists(&wanted)
        };
        let times_asked = || {
            fs::read_to_string(home.join("journal"))
                .unwrap()
                .lines()
                .count()
        };

        assert!(allows("packages.example") && !allows("team.example"));
        assert_eq!(times_asked(), 1);

        let settings = "@team:registry=https://team.example/npm\n# registry=https://old.example\n";
        fs::write(home.join(".npmrc"), settings).unwrap();
        assert!(allows("team.example") && !allows("old.example"));
        assert_eq!(times_asked(), 2);
    }
}
