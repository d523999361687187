//! GitHub as a forge.

use crew_bundle::Result;
use crew_protocol::{Check, CheckState, MergeRequest};
use itertools::Itertools;
use serde_json::json;
use url::Url;

use super::GitHub;
use super::api::Api;
use crate::forge::checks::Job;
use crate::forge::reviews::{Remark, Review};
use crate::forge::{Forge, Pull, Repository};
use crate::tracker::http::{Client, Reply, secure_host};

/// These must also be under `network` in `source.json`.
const LOG_DOMAINS: [&str; 2] = [".githubusercontent.com", ".blob.core.windows.net"];

impl Forge for GitHub {
    const BOTS: &'static str = "GITHUB_REVIEW_BOTS";

    fn client() -> Result<Client> {
        Ok(Api::connect()?.0)
    }

    fn candidates(repository: &Repository, branch: &str) -> Result<Vec<Pull>> {
        // The filter needs the owner's present name, which differs after a transfer.
        let (client, name) = (&repository.client, &repository.name);
        let reply = client.get(&repository.url(&[], &[]), &format!("find {name}"))?;
        let owner: String = client.parse(reply.body["owner"]["login"].clone())?;
        let query = [("head", &*format!("{owner}:{branch}")), ("state", "all")];
        let action = format!("list the pull requests of {name}");
        client.all(repository.url(&["pulls"], &query), &action)
    }

    fn line_comments(repository: &Repository, pull: &Pull, _: &[Review]) -> Result<Vec<Remark>> {
        let url = repository.pull_url(pull.number, &["comments"]);
        repository.client.all(url, "list a pull request's comments")
    }

    fn checks(repository: &Repository, commit: &str) -> Result<Vec<Check>> {
        let url = repository.url(&["commits", commit, "check-runs"], &[("filter", "latest")]);
        let runs = (repository.client).all_under(Some("check_runs"), url, "list a commit's checks");
        let runs: Vec<Job> = match runs {
            // A fine-grained token may not read checks, but it may read the jobs of Actions.
            Err(error) if error.is_permanent => repository.jobs(commit)?,
            runs => runs?,
        };
        let check = |run: Job| Check {
            log: (run.state() == CheckState::Failed).then(|| account_of(repository, &run)),
            state: run.state(),
            name: run.name,
            url: run.html_url,
        };
        Ok((runs.into_iter().map(check))
            .chain(repository.statuses(commit)?)
            .collect())
    }

    fn merge(repository: &Repository, request: &MergeRequest) -> Result<Reply> {
        let body = json!({"sha": request.commit, "merge_method": request.method});
        let url = repository.pull_url(request.number, &["merge"]);
        repository.client.ask("PUT", &url, Some(&body))
    }
}

/// The check run of a job of Actions has the job's id. Any other has only what its app wrote.
fn account_of(repository: &Repository, run: &Job) -> String {
    if run.app.is_null() || run.app["slug"] == "github-actions" {
        let is_storage = |url: &Url| {
            secure_host(url).is_some_and(|host| LOG_DOMAINS.iter().any(|it| host.ends_with(it)))
        };
        return repository.log_of(run, is_storage);
    }
    let fields = ["title", "summary", "text"].iter();
    fields.filter_map(|it| run.output[it].as_str()).join("\n")
}
