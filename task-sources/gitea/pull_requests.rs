//! Gitea as a forge.

use crew_bundle::Result;
use crew_protocol::{Check, CheckState, MergeRequest, PullRequestState};
use serde_json::json;

use super::Gitea;
use super::api::{self, PAGE};
use crate::forge::reviews::{Remark, Review};
use crate::forge::{Forge, Pull, Repository};
use crate::tracker::http::{Client, Reply};

impl Forge for Gitea {
    const BOTS: &'static str = "GITEA_REVIEW_BOTS";

    fn client() -> Result<Client> {
        api::connect()
    }

    fn may_write(repository: &Repository, login: &str) -> Result<bool> {
        super::access::may_write(&repository.client, &repository.name, login)
    }

    /// Gitea cannot filter by branch, so of the closed ones only the latest page is looked at.
    fn candidates(repository: &Repository, _: &str) -> Result<Vec<Pull>> {
        let client = &repository.client;
        let action = format!("list the pull requests of {}", repository.name);
        let url = repository.url(&["pulls"], &[("state", "open"), PAGE]);
        let mut pulls: Vec<Pull> = client.all(url, &action)?;
        let url = repository.url(
            &["pulls"],
            &[("state", "closed"), ("sort", "recentupdate"), PAGE],
        );
        pulls.extend(client.parse::<Vec<Pull>>(client.get(&url, &action)?.body)?);
        pulls.sort_by_key(|pull| std::cmp::Reverse(pull.number));
        Ok(pulls)
    }

    /// Gitea gives the branch's present tip as the head, even after the merge.
    fn head(repository: &Repository, pull: &Pull) -> Result<String> {
        if pull.state() == PullRequestState::Open {
            return Ok(pull.head.sha.clone());
        }
        let url = repository.url(
            &["git", "refs", "pull", &pull.number.to_string(), "head"],
            &[],
        );
        let reply = repository
            .client
            .get(&url, "find a pull request's last commit")?;
        repository
            .client
            .parse(reply.body[0]["object"]["sha"].clone())
    }

    fn line_comments(
        repository: &Repository,
        pull: &Pull,
        reviews: &[Review],
    ) -> Result<Vec<Remark>> {
        let mut remarks: Vec<Remark> = Vec::new();
        for review in reviews.iter().filter(|review| review.comments_count > 0) {
            let id = review.remark.id.to_string();
            let url = repository.pull_url(pull.number, &["reviews", &id, "comments"]);
            remarks.extend(repository.client.all(url, "list a review's comments")?);
        }
        // These are lines of the new and the old file, and 0 on the other side.
        for remark in &mut remarks {
            remark.line = remark.position.max(remark.original_position);
        }
        remarks.sort_by_key(|remark| remark.id);
        Ok(remarks)
    }

    /// A job of Actions shows as a status that links to the job's page.
    fn checks(repository: &Repository, commit: &str) -> Result<Vec<Check>> {
        let mut checks = repository.statuses(commit)?;
        let is_failed_job = |check: &Check| {
            check.state == CheckState::Failed
                && check
                    .url
                    .as_ref()
                    .is_some_and(|url| url.contains("/actions/runs/"))
        };
        if !checks.iter().any(is_failed_job) {
            return Ok(checks);
        }
        let jobs = match repository.jobs(commit) {
            // Before 1.25, Gitea does not list them.
            Err(error) if error.is_permanent => Vec::new(),
            jobs => jobs?,
        };
        for check in checks.iter_mut().filter(|check| is_failed_job(check)) {
            let page = check.url.clone().unwrap_or_default();
            let mut jobs = jobs.iter();
            if let Some(job) =
                jobs.find(|it| it.html_url.as_ref().is_some_and(|it| it.ends_with(&page)))
            {
                check.log = Some(repository.log_of(job, |_| false));
                check.url.clone_from(&job.html_url);
            }
        }
        Ok(checks)
    }

    fn merge(repository: &Repository, request: &MergeRequest) -> Result<Reply> {
        let body = json!({"Do": request.method, "head_commit_id": request.commit});
        let url = repository.pull_url(request.number, &["merge"]);
        repository.client.ask("POST", &url, Some(&body))
    }
}
