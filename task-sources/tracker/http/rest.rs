//! The style of REST that GitHub has and Gitea follows: its pages, throttling and refusals.

use crew_bundle::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{Client, Reply};
use crate::tracker::every_page;

pub(super) const PAGE_SIZE: usize = 100;

impl Reply {
    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    pub fn is_absent(&self) -> bool {
        [404, 410].contains(&self.status) && self.body.is_object()
    }
}

impl Client {
    /// `repository` is `owner/name`.
    pub fn in_repository(&self, repository: &str, rest: &[&str], query: &[(&str, &str)]) -> Url {
        let repository = Vec::from_iter(repository.split('/'));
        self.url(&[&["repos"], &repository[..], rest].concat(), query)
    }

    pub fn may_write(&self, repository: &str, login: &str) -> Result<bool> {
        let url = self.in_repository(repository, &["collaborators", login, "permission"], &[]);
        let reply = self.ask("GET", &url, None)?;
        if reply.is_absent() {
            return Ok(false);
        }
        let reply = self.require(reply, &format!("say who may write to {repository}"))?;
        let permission: String = self.parse(reply.body["permission"].clone())?;
        Ok(["owner", "admin", "maintain", "write"].contains(&permission.as_str()))
    }

    /// Every page of a list.
    pub fn all<T: DeserializeOwned>(&self, first: Url, action: &str) -> Result<Vec<T>> {
        self.all_under(None, first, action)
    }

    /// The same, for pages that may hold their list in a field.
    pub fn all_under<T: DeserializeOwned>(
        &self,
        field: Option<&str>,
        mut first: Url,
        action: &str,
    ) -> Result<Vec<T>> {
        (first.query_pairs_mut()).append_pair("per_page", &PAGE_SIZE.to_string());
        let (mut pages, mut count) = (0, 0);
        every_page(|next| {
            let url = next.and_then(|next| first.join(next).ok());
            let mut reply = self.get(url.as_ref().unwrap_or(&first), action)?;
            let items: Vec<T> = match field.and_then(|it| reply.body.get_mut(it)) {
                Some(list) => self.parse::<Option<_>>(list.take())?.unwrap_or_default(),
                None => self.parse(reply.body.take())?,
            };
            (pages, count) = (pages + 1, count + items.len() as i64);
            // Some of Gitea's lists give only their length.
            let has_more = !items.is_empty() && reply.number("x-total-count") > Some(count);
            let next = match reply.header("link") {
                Some(links) => next_link(links),
                None => has_more.then(|| format!("{first}&page={}", pages + 1)),
            };
            Ok((items, next))
        })
    }

    pub fn get(&self, url: &Url, action: &str) -> Result<Reply> {
        self.require(self.ask("GET", url, None)?, action)
    }

    pub fn post(&self, url: &Url, body: &Value, action: &str) -> Result<Value> {
        Ok(self
            .require(self.ask("POST", url, Some(body))?, action)?
            .body)
    }

    pub fn patch(&self, url: &Url, body: &Value, action: &str) -> Result<()> {
        self.require(self.ask("PATCH", url, Some(body))?, action)
            .map(drop)
    }

    pub fn delete(&self, url: &Url, action: &str) -> Result<()> {
        let reply = self.ask("DELETE", url, None)?;
        if reply.is_absent() {
            return Ok(());
        }
        self.require(reply, action).map(drop)
    }

    /// As [`Self::send`], which does not know all of GitHub's ways of throttling.
    pub fn ask(&self, method: &str, url: &Url, body: Option<&Value>) -> Result<Reply> {
        let reply = self.send(method, url, body)?;
        let is_throttled = reply.header("retry-after").is_some()
            || reply.number("x-ratelimit-remaining") == Some(0)
            || reply.message().contains("rate limit");
        let mut errors = reply.body["errors"].as_array().into_iter().flatten();
        let is_abuse = reply.status == 422 && errors.any(|error| error["code"] == "abuse");
        if is_abuse || (reply.status == 403 && is_throttled) {
            return Err(self.throttled(&reply, None));
        }
        Ok(reply)
    }

    pub fn require(&self, reply: Reply, action: &str) -> Result<Reply> {
        let explanation = match reply.status {
            200..300 => return Ok(reply),
            404 => "it does not exist, or the token may not see it",
            _ => (reply.body["errors"][0]["message"].as_str()).unwrap_or(reply.message()),
        };
        Err(self.refused(&reply, action, explanation))
    }
}

fn next_link(header: &str) -> Option<String> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (url, _) = links.find(|(_, parameters)| parameters.contains(r#"rel="next""#))?;
    Some(url.to_owned())
}
