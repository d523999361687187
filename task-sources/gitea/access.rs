//! Who may write to a repository on Gitea.

use std::collections::BTreeMap;

use crew_bundle::{Error, Result};
use serde::Deserialize;

use super::api::PAGE;
use crate::tracker::http::Client;

#[derive(Deserialize)]
struct Team {
    id: u64,
    /// The access to each part of a repository.
    units_map: Option<BTreeMap<String, String>>,
}

/// Gitea's own answer leaves out what a team may do, unless it administers the repository.
pub fn may_write(client: &Client, repository: &str, login: &str) -> Result<bool> {
    let answer =
        || {
            Ok(client.may_write(repository, login)?
                || is_in_a_writing_team(client, repository, login)?)
        };
    answer().map_err(|error: Error| match error.is_permanent {
        true => Error::permanent(format!(
            "Gitea will not say who may write to {repository}. Make the token's account an administrator of it, and let the token read organisations"
        )),
        false => error,
    })
}

fn is_in_a_writing_team(client: &Client, repository: &str, login: &str) -> Result<bool> {
    let action = format!("list the teams of {repository}");
    let reply = client.ask(
        "GET",
        &client.in_repository(repository, &["teams"], &[PAGE]),
        None,
    )?;
    // A person's repository has none.
    if reply.status == 405 {
        return Ok(false);
    }
    let teams: Vec<Team> = client.parse(client.require(reply, &action)?.body)?;
    for Team { id, units_map } in teams {
        let code = units_map.and_then(|mut it| it.remove("repo.code"));
        if code.is_some_and(|it| ["write", "admin", "owner"].contains(&it.as_str())) {
            let member = client.url(&["teams", &id.to_string(), "members", login], &[]);
            let reply = client.ask("GET", &member, None)?;
            if !reply.is_absent() {
                return client.require(reply, &action).and(Ok(true));
            }
        }
    }
    Ok(false)
}
