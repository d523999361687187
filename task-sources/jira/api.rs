//! Jira's REST API. Cloud (version 3) and Data Center (version 2) differ in login, search and markup.

use std::cell::OnceCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crew_bundle::scratch::Store;
use crew_bundle::{Error, Result, variable};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::tracker::http::{Client, Reply, Token};
use crate::tracker::{Named, every_page, is_among};

/// For each status's id, its untranslated name and when that was read.
const STATUSES: Store = Store("statuses");
const STATUS_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

const FIELDS: [&str; 10] = [
    "updated",
    "project",
    "summary",
    "description",
    "status",
    "priority",
    "labels",
    "issuelinks",
    "subtasks",
    "issuetype",
];

#[derive(Deserialize)]
pub struct Issue {
    pub key: String,
    pub fields: Fields,
}

/// An administrator can hide all but the summary and the status.
#[derive(Deserialize)]
pub struct Fields {
    pub summary: String,
    pub status: Status,
    #[serde(default)]
    pub description: Value,
    pub updated: Option<String>,
    #[serde(default)]
    pub project: Value,
    pub priority: Option<Named>,
    pub labels: Option<Vec<String>>,
    pub issuelinks: Option<Vec<Link>>,
    pub subtasks: Option<Vec<Value>>,
    pub issuetype: Option<IssueType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssueType {
    pub name: String,
    pub hierarchy_level: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub id: Option<String>,
    /// In the language of the token's account.
    pub name: String,
    pub untranslated_name: Option<String>,
    pub status_category: Category,
}

impl Status {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.untranslated_name)
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.names().any(|name| is_among(name, names))
    }
}

#[derive(Deserialize)]
pub struct Category {
    pub key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub r#type: LinkType,
    pub inward_issue: Option<Linked>,
}

#[derive(Deserialize)]
pub struct LinkType {
    pub name: String,
    pub inward: String,
}

#[derive(Deserialize)]
pub struct Linked {
    pub key: String,
    pub fields: LinkedFields,
}

#[derive(Deserialize)]
pub struct LinkedFields {
    pub status: Status,
}

#[derive(Deserialize)]
pub struct Transition {
    pub id: String,
    #[serde(default)]
    pub name: String,
    pub to: Status,
}

pub struct Api {
    pub client: Client,
    myself: OnceCell<Value>,
    pub is_cloud: bool,
}

impl Api {
    /// An email address means Cloud; Data Center takes a personal access token alone.
    pub fn connect() -> Result<Self> {
        let token = Token::find(&["JIRA_API_TOKEN"])?;
        let email = variable("JIRA_EMAIL");
        let authorization = match &email {
            Some(email) => format!(
                "Basic {}",
                STANDARD.encode(format!("{email}:{}", token.value))
            ),
            None => format!("Bearer {}", token.value),
        };
        let headers = &[("Accept", "application/json")];
        let client = Client::new("Jira", "JIRA_BASE_URL", token, authorization, headers)?;
        let base = client.url(&[], &[]);
        let host = base.host_str().unwrap_or_default();
        if email.is_none() && (host.ends_with(".atlassian.net") || host == "api.atlassian.com") {
            return Err(Error::new(
                "Jira Cloud needs JIRA_EMAIL, the address of the token's account; set it beside JIRA_API_TOKEN",
            ));
        }
        Ok(Self {
            client,
            myself: OnceCell::new(),
            is_cloud: email.is_some(),
        })
    }

    /// The gateway that scoped tokens use has no pages for people.
    pub fn page_of(&self, key: &str) -> Option<String> {
        let url = self.client.url(&["browse", key], &[]);
        (url.host_str() != Some("api.atlassian.com")).then(|| url.into())
    }

    pub fn search(&self, jql: &str) -> Result<Vec<Issue>> {
        self.find(json!({"jql": jql}), "search with JIRA_GROUNDCREW_JQL")
    }

    /// Leaves out an issue that is gone, and gives a moved one under its new key.
    pub fn several(&self, keys: &[&str]) -> Result<Vec<Issue>> {
        let action = "read issues";
        if !self.is_cloud {
            let jql = format!("key in (\"{}\")", keys.join("\", \""));
            return self.find(json!({"jql": jql, "validateQuery": false}), action);
        }
        let request = json!({"issueIdsOrKeys": keys, "fields": FIELDS});
        self.field(
            &self.call("POST", &["issue", "bulkfetch"], Some(&request), action)?,
            "issues",
        )
    }

    /// Cloud's search takes an unknown field or value for one that matches nothing.
    pub fn mistakes(&self, jql: &str) -> Result<Vec<String>> {
        let (path, request) = (["jql", "parse"], json!({"queries": [jql]}));
        let reply = self.send("POST", &path, &[("validation", "strict")], Some(&request))?;
        let parsed =
            self.require_optional(reply, "check JIRA_GROUNDCREW_JQL, which finds nothing")?;
        let mistakes: Option<_> = self.field(&parsed["queries"][0], "errors")?;
        Ok(mistakes.unwrap_or_default())
    }

    /// Cloud gives the untranslated name with a status itself, but seldom with an issue.
    pub fn untranslate(&self, status: &mut Status) -> Result<()> {
        let Some(id) =
            (status.id.as_ref()).filter(|_| self.is_cloud && status.untranslated_name.is_none())
        else {
            return Ok(());
        };
        let known = (STATUSES.read::<(Option<String>, Timestamp)>(id))
            .filter(|(_, at)| at.duration_until(Timestamp::now()).abs() < STATUS_LIFETIME);
        if let Some((name, _)) = known {
            status.untranslated_name = name;
            return Ok(());
        }
        let reply = self.send("GET", &["status", id], &[], None)?;
        status.untranslated_name = match self.require_optional(reply, "read a status") {
            Err(error) if error.is_permanent => None,
            found => self.field(&found?, "untranslatedName")?,
        };
        STATUSES.write(id, &(&status.untranslated_name, Timestamp::now()));
        Ok(())
    }

    fn find(&self, mut request: Value, action: &str) -> Result<Vec<Issue>> {
        (request["fields"], request["maxResults"]) = (json!(FIELDS), json!(100));
        let issues = if self.is_cloud {
            every_page(|token| {
                if let Some(token) = token {
                    request["nextPageToken"] = json!(token);
                }
                let page = self.call("POST", &["search", "jql"], Some(&request), action)?;
                let next = page["nextPageToken"].as_str().map(str::to_owned);
                if next.is_none() && page["isLast"] == false {
                    return Err(Error::new(
                        "Jira has more issues but named no next page, so the list is incomplete; crew will try again",
                    ));
                }
                Ok((self.field(&page, "issues")?, next))
            })?
        } else {
            self.by_offset("issues", |start| {
                request["startAt"] = json!(start);
                self.call("POST", &["search"], Some(&request), action)
            })?
        };
        if issues.is_empty() {
            self.confirm_login()?;
        }
        Ok(issues)
    }

    pub fn issue(&self, key: &str) -> Result<Option<Issue>> {
        let fields = FIELDS.join(",");
        let reply = self.send("GET", &["issue", key], &[("fields", &fields)], None)?;
        // A proxy also says 404, but not in JSON.
        if reply.status == 404 && reply.body.is_object() {
            return self.confirm_login().map(|()| None);
        }
        self.client
            .parse(self.require(reply, "read an issue")?)
            .map(Some)
    }

    /// The `field` of every page of one of an issue's lists.
    pub fn pages<T: DeserializeOwned>(
        &self,
        key: &str,
        list: &str,
        field: &str,
        action: &str,
    ) -> Result<Vec<T>> {
        self.by_offset(field, |start| {
            let start = start.to_string();
            let query = [
                ("startAt", start.as_str()),
                ("maxResults", "100"),
                ("orderBy", "created"),
            ];
            self.require(
                self.send("GET", &["issue", key, list], &query, None)?,
                action,
            )
        })
    }

    pub fn transitions(&self, key: &str) -> Result<Vec<Transition>> {
        let path = ["issue", key, "transitions"];
        let reply = self.call("GET", &path, None, "list an issue's transitions")?;
        self.field(&reply, "transitions")
    }

    pub fn call(
        &self,
        method: &str,
        path: &[&str],
        body: Option<&Value>,
        action: &str,
    ) -> Result<Value> {
        self.require(self.send(method, path, &[], body)?, action)
    }

    /// Jira treats a bad token as an anonymous visitor, who simply sees no issues.
    fn confirm_login(&self) -> Result<()> {
        self.myself().map(drop)
    }

    pub fn myself(&self) -> Result<&Value> {
        if let Some(user) = self.myself.get() {
            return Ok(user);
        }
        let user = self.call("GET", &["myself"], None, "say whose token this is")?;
        self.field::<bool>(&user, "active")?;
        Ok(self.myself.get_or_init(|| user))
    }

    fn by_offset<T: DeserializeOwned>(
        &self,
        name: &str,
        mut fetch: impl FnMut(usize) -> Result<Value>,
    ) -> Result<Vec<T>> {
        let mut start = 0;
        every_page(|_| {
            let page = fetch(start)?;
            let items: Vec<T> = self.field(&page, name)?;
            start += items.len();
            let has_more = start < self.field(&page, "total")?;
            Ok((items, has_more.then(|| start.to_string())))
        })
    }

    pub fn field<T: DeserializeOwned>(&self, reply: &Value, name: &str) -> Result<T> {
        self.client.parse(reply[name].clone())
    }

    pub fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let root = ["rest", "api", if self.is_cloud { "3" } else { "2" }];
        self.client.url(&[&root, path].concat(), query)
    }

    pub fn send(
        &self,
        method: &str,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply> {
        let reply = self.client.send(method, &self.url(path, query), body)?;
        let login = reply.header("x-seraph-loginreason").unwrap_or_default();
        if (login.contains("FAILED") || login.contains("DENIED")) && !reply.lacks_scope() {
            return Err(self.client.unauthorized());
        }
        Ok(reply)
    }

    /// For a request that crew can do without, where a missing scope is not worth waiting out.
    pub fn require_optional(&self, reply: Reply, action: &str) -> Result<Value> {
        let lacks_scope = reply.lacks_scope();
        self.require(reply, action).map_err(|mut error| {
            error.is_permanent |= lacks_scope;
            error
        })
    }

    pub fn require(&self, reply: Reply, action: &str) -> Result<Value> {
        if reply.is_success() {
            return Ok(reply.body);
        }
        let general = reply.body["errorMessages"].as_array().into_iter().flatten();
        let by_field = reply.body["errors"]
            .as_object()
            .into_iter()
            .flat_map(|errors| errors.values());
        let messages: Vec<_> = general.chain(by_field).filter_map(Value::as_str).collect();
        Err(self.client.refused(&reply, action, &messages.join("; ")))
    }
}
