//! Who has written, edited and attached what on a Jira issue.

use crew_bundle::attachments::{self, Contents, File};
use crew_bundle::{Error, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::api::Api;
use super::markdown;
use crate::tracker::Comment;
use crate::tracker::authorship::{Act, Authorship};
use crate::tracker::brief::Upload;
use crate::tracker::trust::Author;

pub const SERVICE_DESK: &str = "service_desk";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssueComment {
    id: String,
    created: Timestamp,
    #[serde(default)]
    body: Value,
    #[serde(default)]
    author: Value,
    update_author: Option<Value>,
}

#[derive(Deserialize)]
struct Change {
    #[serde(default)]
    author: Value,
    created: Timestamp,
    items: Vec<Value>,
}

#[derive(Deserialize)]
struct Attachment {
    id: String,
    filename: String,
    size: u64,
    content: String,
    #[serde(default)]
    author: Value,
}

impl Api {
    fn account<'a>(&self, user: &'a Value) -> Option<&'a str> {
        user[if self.is_cloud { "accountId" } else { "name" }].as_str()
    }

    fn author(&self, user: &Value) -> Result<Author> {
        let account = self.account(user);
        let is_person = !self.is_cloud || user["accountType"] == "atlassian";
        Ok(Author {
            name: user["displayName"].as_str().unwrap_or_default().to_owned(),
            person: account.filter(|_| is_person).map(str::to_owned),
            is_own: account.is_some() && account == self.account(self.myself()?),
        })
    }

    /// A customer can have an ordinary account, so only a licence sets the team apart. In a
    /// service desk, a colleague with a licence for another product is a customer too.
    pub fn is_licensed(&self, project_type: &str, account: &str) -> Result<bool> {
        let key = if self.is_cloud {
            "accountId"
        } else {
            "username"
        };
        let reply = self.send(
            "GET",
            &["user"],
            &[(key, account), ("expand", "applicationRoles")],
            None,
        )?;
        if reply.status == 404 && reply.body.is_object() {
            return Ok(false);
        }
        let user = self.require_optional(reply, "say which products a user may use")?;
        let mut roles = user["applicationRoles"]["items"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(user["active"] == true
            && roles.any(|role| project_type != SERVICE_DESK || role["key"] == "jira-servicedesk"))
    }

    pub fn comments(&self, key: &str) -> Result<Vec<Comment>> {
        let mut comments: Vec<IssueComment> =
            self.pages(key, "comment", "comments", "list an issue's comments")?;
        comments.sort_by_key(|comment| (comment.created, comment.id.parse::<u64>().ok()));
        let comment = |comment: IssueComment| {
            Ok(Comment {
                id: comment.id,
                created_at: comment.created,
                body: markdown(&comment.body),
                author: self.author(&comment.author)?,
                editor: (comment.update_author.map(|user| self.author(&user))).transpose()?,
            })
        };
        comments.into_iter().map(comment).collect()
    }

    pub fn authorship(&self, key: &str) -> Result<Authorship> {
        let action = "list an issue's changes";
        let query = [("fields", "creator"), ("expand", "changelog")];
        let issue = self.require(self.send("GET", &["issue", key], &query, None)?, action)?;
        let mut changes: Vec<Change> = self.field(&issue["changelog"], "histories")?;
        if changes.len() < self.field(&issue["changelog"], "total")? {
            if !self.is_cloud {
                return Err(Error::permanent(
                    "Jira shows only some of the issue's changes",
                ));
            }
            changes = self.pages(key, "changelog", "values", action)?;
        }
        let is_description =
            |item: &Value| item["field"] == "description" || item["fieldId"] == "description";
        let edits = (changes
            .iter()
            .filter(|change| change.items.iter().any(is_description)))
        .map(|change| {
            Ok(Act {
                at: change.created,
                by: self.author(&change.author)?,
            })
        });
        Ok(Authorship {
            creator: self.author(&issue["fields"]["creator"])?,
            edits: edits.collect::<Result<_>>()?,
            labellings: None,
        })
    }

    pub fn uploads(&self, key: &str, texts: &[&str]) -> Result<Vec<Upload>> {
        let reply = self.send("GET", &["issue", key], &[("fields", "attachment")], None)?;
        let issue = self.require(reply, "list an issue's attachments")?;
        let attachments: Option<Vec<Attachment>> = self.field(&issue["fields"], "attachment")?;
        let mut attachments = attachments.unwrap_or_default();
        attachments.sort_by_key(|attachment| attachment.id.parse::<u64>().ok());
        let mut uploads: Vec<Upload> = Vec::new();
        for attachment in &attachments {
            let link = format!("(attachment: {})", attachment.filename);
            // A later file of the same name is not the one that a text's author meant.
            let is_linked = uploads.iter().all(|earlier| earlier.file.link != link)
                && (texts.iter()).any(|text| text.contains(&link));
            uploads.push(Upload {
                address: attachments::check_size(attachment.size)
                    .and_then(|()| self.address(attachment)),
                uploader: (!is_linked)
                    .then(|| self.author(&attachment.author))
                    .transpose()?,
                file: File {
                    identity: attachment.id.clone(),
                    name: attachment.filename.clone(),
                    link,
                },
            });
        }
        uploads.sort_by_key(|upload| upload.uploader.is_some());
        uploads.extend(Upload::linked(texts, |_| None));
        Ok(uploads)
    }

    /// Cloud's own link redirects to another host, and does not take a token with scopes.
    fn address(&self, attachment: &Attachment) -> std::result::Result<Url, String> {
        match self.is_cloud {
            true => Ok(self.url(
                &["attachment", "content", &attachment.id],
                &[("redirect", "false")],
            )),
            false => {
                Url::parse(&attachment.content).map_err(|_| "Jira gave no address for it".into())
            }
        }
    }

    pub fn download(&self, url: Url) -> Contents {
        self.client.download(url, true, |_| false)
    }
}
