//! Conditional requests. GitHub charges no quota for a reply that has not changed.

use crew_bundle::scratch::{Store, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::rest::PAGE_SIZE;
use super::{Client, Reply};

const REPLIES: Store = Store("replies");

#[derive(Serialize, Deserialize)]
pub(super) struct SavedReply {
    pub etag: String,
    body: Value,
}

impl Client {
    /// A client that saves what it reads, and from then on asks only whether that has changed.
    pub fn conditional(self) -> Self {
        Self {
            is_conditional: true,
            ..self
        }
    }

    pub(super) fn saved_reply(&self, method: &str, url: &Url) -> Option<SavedReply> {
        (self.is_conditional && method == "GET").then(|| REPLIES.read(&key(url)))?
    }

    /// Saves a new reply to a GET, or gives the saved one in place of a 304.
    pub(super) fn settle(&self, url: &Url, saved: Option<SavedReply>, mut reply: Reply) -> Reply {
        // A full page can stay the same while a page is added after it.
        let is_full = |list: &Value| list.as_array().is_some_and(|it| it.len() >= PAGE_SIZE);
        let fields = reply
            .body
            .as_object()
            .into_iter()
            .flat_map(|it| it.values());
        let may_save = self.is_conditional && !fields.chain([&reply.body]).any(is_full);
        match (reply.status, saved, reply.header("etag")) {
            (304, Some(saved), _) => (reply.status, reply.body) = (200, saved.body),
            (200, _, Some(etag)) if may_save => {
                let (etag, body) = (etag.to_owned(), reply.body.clone());
                REPLIES.write(&key(url), &SavedReply { etag, body });
                REPLIES.prune(&[key(url)]);
            }
            _ => {}
        }
        reply
    }
}

/// A store's keys ignore letter case, and a branch's name does not.
fn key(url: &Url) -> String {
    digest(url.as_str())
}
