//! Who has written, edited and attached what on a Linear issue.

use std::sync::LazyLock;

use crew_bundle::attachments::Contents;
use crew_bundle::markdown::Link;
use crew_bundle::{Result, pattern};
use jiff::Timestamp;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::api::Api;
use crate::tracker::Comment;
use crate::tracker::authorship::{Act, Authorship};
use crate::tracker::brief::Upload;
use crate::tracker::http::secure_host;
use crate::tracker::trust::Author;

const COMMENTS: &str = "query Comments($id: String!, $after: String) { issue(id: $id) {
    comments(first: 50, after: $after) { pageInfo { hasNextPage endCursor } nodes { id body createdAt
      user { id name app isMe } externalUser { name } botActor { name } } } } }";
const HISTORY: &str = "query History($id: String!, $after: String) { issue(id: $id) {
    history(first: 50, after: $after) { pageInfo { hasNextPage endCursor } nodes { updatedAt updatedDescription
      user: actor { id name app isMe } descriptionUpdatedBy { id name app isMe } botActor { name } } } } }";
const CREATOR: &str = "query Creator($id: String!) { issue(id: $id) {
    user: creator { id name app isMe } externalUser: externalUserCreator { name } botActor { name } } }";
const ATTACHMENTS: &str = "query Attachments($id: String!, $after: String) { issue(id: $id) {
    attachments(first: 50, after: $after) { pageInfo { hasNextPage endCursor } nodes { title url
      user: creator { id name app isMe } externalUser: externalUserCreator { name } } } } }";
const MEMBERS: &str = "query Members($id: String!, $after: String) { team(id: $id) {
    members(first: 100, after: $after) { pageInfo { hasNextPage endCursor } nodes { id } } } }";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct User {
    id: String,
    name: String,
    app: bool,
    is_me: bool,
}

/// An integration may act in a member's name, so the user alone does not say who wrote something.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Actor {
    user: Option<User>,
    external_user: Option<Value>,
    bot_actor: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssueComment {
    id: String,
    body: String,
    created_at: Timestamp,
    #[serde(flatten)]
    actor: Actor,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    /// Linear adds later edits to an entry, so the time of its creation would be too early.
    updated_at: Timestamp,
    updated_description: Option<bool>,
    description_updated_by: Option<Vec<User>>,
    #[serde(flatten)]
    actor: Actor,
}

#[derive(Deserialize)]
struct Attachment {
    title: String,
    url: String,
    #[serde(flatten)]
    actor: Actor,
}

impl From<User> for Author {
    fn from(user: User) -> Self {
        Self {
            name: user.name,
            person: (!user.app).then_some(user.id),
            is_own: user.is_me,
        }
    }
}

impl From<Actor> for Author {
    fn from(
        Actor {
            user,
            external_user,
            bot_actor,
        }: Actor,
    ) -> Self {
        let user = user.map(Self::from).unwrap_or_default();
        let is_own = user.is_own && external_user.is_none();
        match external_user.or(bot_actor) {
            Some(other) => Self {
                name: other["name"]
                    .as_str()
                    .unwrap_or("an integration")
                    .to_owned(),
                person: None,
                is_own,
            },
            None => user,
        }
    }
}

/// Linear can sign the address of an upload, which would change the text at every reading.
pub fn unsigned(text: &str) -> String {
    static SIGNATURE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(/[0-9a-f-]{36})\?signature=[\w.%=-]+"));
    SIGNATURE.replace_all(text, "$1").into_owned()
}

impl Api {
    pub fn comments(&self, id: &str) -> Result<Vec<Comment>> {
        let mut comments: Vec<IssueComment> =
            self.all(COMMENTS, json!({"id": id}), "/issue/comments")?;
        comments.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        let comment = |comment: IssueComment| Comment {
            id: comment.id,
            body: unsigned(&comment.body),
            created_at: comment.created_at,
            author: comment.actor.into(),
            editor: None,
        };
        Ok(comments.into_iter().map(comment).collect())
    }

    pub fn members(&self, team: &str) -> Result<Vec<Value>> {
        self.all(MEMBERS, json!({"id": team}), "/team/members")
    }

    pub fn authorship(&self, id: &str) -> Result<Authorship> {
        let mut authorship = Authorship::default();
        for change in self.all::<Change>(HISTORY, json!({"id": id}), "/issue/history")? {
            let editors = change.description_updated_by.into_iter().flatten();
            let mut editors: Vec<_> = editors.map(Author::from).collect();
            if change.updated_description == Some(true)
                && (editors.is_empty() || change.actor.bot_actor.is_some())
            {
                editors.push(change.actor.into());
            }
            let at = change.updated_at;
            (authorship.edits).extend(editors.into_iter().map(|by| Act { at, by }));
        }
        if authorship.edits.is_empty() {
            let reply = self.send(CREATOR, json!({"id": id}))?;
            authorship.creator =
                (self.data::<Actor>(reply, "say who created an issue", "/issue")?).into();
        }
        Ok(authorship)
    }

    pub fn uploads(&self, id: &str, texts: &[&str]) -> Result<Vec<Upload>> {
        let locate = |url: &Url| is_upload(self.0.base(), url).then(|| url.clone());
        let mut uploads = Upload::linked(texts, locate);
        let mut attachments: Vec<Attachment> =
            self.all(ATTACHMENTS, json!({"id": id}), "/issue/attachments")?;
        // Linear lists the newest first, and a new file must not push an old one over the limit.
        attachments.reverse();
        for Attachment { title, url, actor } in attachments {
            let link = Link {
                target: unsigned(&url),
                label: title,
                is_image: false,
            };
            uploads.push(Upload {
                uploader: Some(actor.into()),
                ..Upload::at(link, locate)
            });
        }
        Ok(uploads)
    }

    pub fn download(&self, url: Url) -> Contents {
        self.0
            .download(url, true, |url| is_upload(self.0.base(), url))
    }
}

/// A token for another address than Linear's own must not go to Linear's upload host.
fn is_upload(api: &Url, url: &Url) -> bool {
    match api.host_str() {
        Some("api.linear.app") => secure_host(url) == Some("uploads.linear.app"),
        _ => url.origin() == api.origin() && url.path().starts_with("/uploads/"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_linears_own_token_goes_to_its_upload_host() {
        for (api, url, expected) in [
            (
                "https://api.linear.app",
                "https://uploads.linear.app/a",
                true,
            ),
            (
                "https://api.linear.app",
                "http://uploads.linear.app/a",
                false,
            ),
            (
                "https://api.linear.app",
                "https://uploads.linear.app:8443/a",
                false,
            ),
            (
                "https://api.linear.app",
                "https://uploads.linear.app@a.test/a",
                false,
            ),
            ("https://a.test", "https://uploads.linear.app/a", false),
        ] {
            let found = is_upload(&api.parse().unwrap(), &url.parse().unwrap());
            assert_eq!(found, expected, "{api} {url}");
        }
    }
}
