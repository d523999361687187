//! What GitHub's and Gitea's issues share. They live in repositories, a label opts one in, and since
//! an issue is only open or closed, two more labels hold its stage.

use crew_bundle::priority;
use crew_bundle::{Error, Result, setting};
use crew_protocol::Task;

use super::{Named, Search, Stage, Ticket, after_prefix};

pub struct Labelled {
    /// Each as `owner/name`.
    pub repositories: Vec<String>,
    pub label_prefix: String,
    in_progress: String,
    in_review: String,
}

impl Labelled {
    /// Reads the variables that start with `prefix`.
    pub fn from_variables(prefix: &str) -> Result<Self> {
        let setting = |name, meaning| setting(&format!("{prefix}_{name}"), meaning);
        let example = "repositories such as acme/web,acme/api";
        let listed = setting("REPOSITORIES", example)?;
        let names = listed.split([',', ' ']).filter(|name| !name.is_empty());
        let repositories: Vec<_> = names.map(str::to_owned).collect();
        if let Some(name) = repositories.iter().find(|name| !is_repository(name)) {
            return Err(Error::new(format!(
                "{name} in {prefix}_REPOSITORIES is not owner/name; list {example}"
            )));
        }
        Ok(Self {
            repositories,
            label_prefix: setting(
                "GROUNDCREW_LABEL_PREFIX",
                "the start of the labels that opt in, such as agent-",
            )?,
            in_progress: setting("LABEL_IN_PROGRESS", "a label's name")?,
            in_review: setting("LABEL_IN_REVIEW", "a label's name")?,
        })
    }

    /// The repository as the config spells it, if it lists it.
    pub fn configured(&self, repository: &str) -> Option<&str> {
        let mut names = self.repositories.iter().map(String::as_str);
        names.find(|name| name.eq_ignore_ascii_case(repository))
    }

    /// An id's repository and number. The first is spelled as in a listing, or one issue would have two ids.
    pub fn locate<'a>(&'a self, id: &'a str) -> Option<(&'a str, u64)> {
        let (repository, number) = id.split_once('#').filter(|it| is_repository(it.0))?;
        Some((
            self.configured(repository).unwrap_or(repository),
            number.parse().ok()?,
        ))
    }

    pub fn profile<'a>(&self, labels: &'a [Named]) -> Option<&'a str> {
        (labels.iter()).find_map(|label| after_prefix(&label.name, &self.label_prefix))
    }

    /// With the words for it.
    pub fn stage(&self, is_closed: bool, labels: &[Named]) -> (Stage, String) {
        let mut stages = self.stages().into_iter();
        match stages.find(|(_, label)| has_label(labels, label)) {
            _ if is_closed => (Stage::Closed, "closed".to_owned()),
            Some((stage, label)) => (stage, format!("labelled {label}")),
            None => (Stage::Ready, "open".to_owned()),
        }
    }

    /// Adds what the labels say. A task that names no repo works in its issue's own.
    pub fn complete(&self, mut task: Task, repository: &str, labels: &[Named]) -> Task {
        if task.repos.is_empty() {
            task.repos.push(repository.to_owned());
        }
        let ranks = labels
            .iter()
            .filter_map(|it| priority::rank_of_label(&it.name));
        Task {
            priority: ranks.min().map(priority::from_rank),
            agent: self.profile(labels).map(str::to_owned),
            ..task
        }
    }

    /// The label to add, and those to remove. Adding comes first, so that the issue never looks ready in between.
    pub fn changes(&self, labels: &[Named], to: Stage) -> (Option<&str>, Vec<&str>) {
        let (added, others): (Vec<_>, Vec<_>) =
            self.stages().into_iter().partition(|it| it.0 == to);
        let removed = others.into_iter().map(|it| it.1);
        (
            added.first().map(|it| it.1),
            removed.filter(|label| has_label(labels, label)).collect(),
        )
    }

    /// A repository that is out of reach hides no other's issues.
    pub fn search<Details>(
        &self,
        list: impl Fn(&str) -> Result<Vec<Ticket<Details>>>,
    ) -> Result<Search<Details>> {
        let (mut search, mut failures) = (Search::from(Vec::new()), Vec::new());
        for repository in &self.repositories {
            match list(repository) {
                Ok(mut tickets) => {
                    tickets.retain(|it| it.is_opted_in == Some(true));
                    search.tickets.extend(tickets);
                }
                Err(error) if error.is_general => return Err(error),
                Err(error) => {
                    (search.warnings)
                        .push(format!("{repository} is left out of the queue: {error}"));
                    search.unreachable.push(format!("{repository}#"));
                    failures.push(error);
                }
            }
        }
        let has_all_failed = failures.len() == self.repositories.len();
        let failure = failures.into_iter().find(|_| has_all_failed);
        failure.map_or(Ok(search), Err)
    }

    fn stages(&self) -> [(Stage, &str); 2] {
        [
            (Stage::InProgress, &self.in_progress),
            (Stage::InReview, &self.in_review),
        ]
    }
}

pub fn has_label(labels: &[Named], name: &str) -> bool {
    labels.iter().any(|it| it.name.eq_ignore_ascii_case(name))
}

pub fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    name.split_once('/')
        .is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}
