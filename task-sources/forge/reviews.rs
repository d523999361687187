//! A pull request's reviews and comments: whose count, and which of them ask for work.

use std::collections::{BTreeMap, BTreeSet};

use crew_bundle::markdown::{Markup, visible, visible_line};
use crew_bundle::{Result, variable};
use crew_protocol::{Inspection, ReviewComment, ReviewState};
use serde::Deserialize;

use super::{Forge, Pull, Repository};
use crate::tracker::is_among;
use crate::tracker::news::addressed;

const NAMES_SHOWN: usize = 5;

#[derive(Deserialize)]
pub struct Review {
    #[serde(flatten)]
    pub remark: Remark,
    state: String,
    /// Gitea also sets this on a review once its author has given a newer one.
    #[serde(default)]
    dismissed: bool,
    #[serde(default)]
    pub comments_count: u64,
}

/// Anything that somebody has written, as either forge sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Remark {
    pub id: u64,
    user: Option<Account>,
    /// Set if Gitea has imported it under the account of whoever did that.
    original_author: String,
    body: Option<String>,
    path: Option<String>,
    pub line: Option<u64>,
    /// GitHub has only this once the line has changed.
    original_line: Option<u64>,
    pub position: Option<u64>,
    pub original_position: Option<u64>,
    diff_hunk: Option<String>,
    pull_request_review_id: Option<u64>,
    /// Who has marked its thread as resolved, on Gitea.
    resolver: Option<Account>,
}

#[derive(Deserialize)]
struct Account {
    login: String,
    r#type: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Voice {
    Person,
    Bot,
    Nobody,
    /// The forge would not say. Their words are withheld, and their objection stands.
    Unknown,
}

impl Review {
    /// Its author has not submitted it, and only they can see it.
    pub fn is_draft(&self) -> bool {
        self.state == "PENDING"
    }

    fn verdict(&self) -> Option<ReviewState> {
        match self.state.as_str() {
            _ if self.dismissed => Some(ReviewState::None),
            "APPROVED" => Some(ReviewState::Approved),
            "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Some(ReviewState::ChangesRequested),
            "DISMISSED" => Some(ReviewState::None),
            _ => None,
        }
    }

    /// The words that come with an approval are mostly thanks, so they count only if they address crew.
    fn asks_for_work(&self) -> bool {
        !["APPROVED", "DISMISSED"].contains(&self.state.as_str())
            || addressed(&self.remark.text()).is_some()
    }
}

impl Remark {
    fn text(&self) -> String {
        let text = visible(self.body.as_deref().unwrap_or_default(), Markup::Html);
        text.trim_end().trim_start_matches('\n').to_owned()
    }
}

/// Asks the forge about each account once.
struct Voices<'a> {
    repository: &'a Repository,
    may_write: fn(&Repository, &str) -> Result<bool>,
    bots: Vec<String>,
    known: BTreeMap<String, Voice>,
    /// Why the forge would not say who has write access.
    refusal: Option<String>,
}

impl Voices<'_> {
    fn of(&mut self, remark: &Remark) -> Result<Voice> {
        let Some(account) = (remark.user.as_ref()).filter(|_| remark.original_author.is_empty())
        else {
            return Ok(Voice::Nobody);
        };
        let login = &account.login;
        let voice = match self.known.get(login) {
            Some(voice) => *voice,
            None if is_among(login, &self.bots) => Voice::Bot,
            None if account.is_app() => Voice::Nobody,
            None => match (self.may_write)(self.repository, login) {
                Ok(true) => Voice::Person,
                Ok(false) => Voice::Nobody,
                Err(error) if error.is_permanent => {
                    self.refusal = Some(error.to_string());
                    Voice::Unknown
                }
                Err(error) => return Err(error),
            },
        };
        self.known.insert(login.clone(), voice);
        Ok(voice)
    }
}

impl Account {
    fn is_app(&self) -> bool {
        self.r#type.as_ref().is_some_and(|kind| kind != "User")
    }
}

/// Fills in the inspection's review state, comments and warnings.
pub fn read<F: Forge>(
    repository: &Repository,
    pull: &Pull,
    inspection: &mut Inspection,
) -> Result<()> {
    let (client, number) = (&repository.client, pull.number.to_string());
    let reviews = repository.pull_url(pull.number, &["reviews"]);
    let mut reviews: Vec<Review> = client.all(reviews, "list a pull request's reviews")?;
    reviews.retain(|review| !review.is_draft());
    let mut on_lines = F::line_comments(repository, pull, &reviews)?;
    // One whose review is not listed is a draft, or came a moment ago and waits for its review's text.
    on_lines.retain(|it| {
        let is_listed = |id| reviews.iter().any(|review| review.remark.id == id);
        it.resolver.is_none() && it.pull_request_review_id.is_none_or(is_listed)
    });
    let conversation = repository.url(&["issues", &number, "comments"], &[]);
    let conversation: Vec<Remark> = client.all(conversation, "list a pull request's comments")?;

    let bots = variable(F::BOTS).unwrap_or_default();
    let mut voices = Voices {
        repository,
        may_write: F::may_write,
        bots: bots.split([',', ' ']).map(String::from).collect(),
        known: BTreeMap::new(),
        refusal: None,
    };
    let mut verdicts = BTreeMap::new();
    for review in &reviews {
        let (Some(verdict), Some(account)) = (review.verdict(), &review.remark.user) else {
            continue;
        };
        let verdict = match (voices.of(&review.remark)?, verdict) {
            (Voice::Nobody, _) | (Voice::Unknown, ReviewState::Approved) => ReviewState::None,
            _ => verdict,
        };
        verdicts.insert(&account.login, verdict);
    }
    inspection.review = verdicts.into_values().max().unwrap_or_default();

    let asking = reviews.iter().filter(|review| review.asks_for_work());
    let remarks = (asking.map(|review| ("review", &review.remark)))
        .chain(on_lines.iter().map(|remark| ("line", remark)))
        .chain(conversation.iter().map(|remark| ("comment", remark)));
    let mut ignored = BTreeSet::new();
    for (kind, remark) in remarks {
        let text = remark.text();
        let Some(account) = remark.user.as_ref().filter(|_| !text.is_empty()) else {
            continue;
        };
        let author = visible_line(&account.login);
        match voices.of(remark)? {
            // Most apps only report, as on coverage, and nobody misses that.
            Voice::Nobody if account.is_app() && kind == "comment" => {}
            Voice::Nobody | Voice::Unknown => drop(ignored.insert(author)),
            voice => inspection.comments.push(ReviewComment {
                id: format!("{kind}-{}", remark.id),
                author,
                text,
                is_bot: voice == Voice::Bot,
                file: remark.path.clone(),
                line: remark.line.or(remark.original_line),
                hunk: remark.diff_hunk.clone(),
            }),
        }
    }
    if !ignored.is_empty() {
        let names = Vec::from_iter(ignored.into_iter().take(NAMES_SHOWN)).join(", ");
        let rule = format!(
            "only people with write access count, and the bots in {}",
            F::BOTS
        );
        let why = voices.refusal.unwrap_or(rule);
        (inspection.warnings).push(format!("what {names} wrote was ignored: {why}"));
    }
    Ok(())
}
