//! What people have said about a task since it started, on its way to the agent.
//!
//! A source lists a message at every poll. The inbox takes it once, and keeps it until there is
//! proof that the agent got it.

use crew_protocol::{Attachment, Brief, Message, Omission, Task};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{FeedbackOrigin, Phase, RunRecord};

/// For a run and its follow-ups. A source that makes up a new id at each poll must not keep an agent
/// at work all night.
pub const MOST_MESSAGES: usize = 200;
/// The newest comments that the first prompt has room for.
const MOST_COMMENTS: usize = 50;
const MOST_COMMENT_BYTES: usize = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inbox {
    /// The ids of every message that has come, and of the comments that the prompt had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    taken: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    received: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<WaitingMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    handed: Option<Handed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingMessage {
    #[serde(flatten)]
    pub message: Message,
    pub arrived_at: Timestamp,
    /// Its text is the task's new description.
    #[serde(default)]
    pub is_description: bool,
    /// Set if its text is feedback from the task's pull requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<FeedbackOrigin>,
    /// The files that came with it, and those that could not.
    #[serde(default)]
    pub brief: Brief,
}

/// Messages that have gone to a session's launch or to a gate, which may or may not have happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handed {
    /// The session's token, or the words for the decision at the gate.
    pub to: String,
    pub ids: Vec<String>,
}

/// Why the last delivery failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    pub why: String,
    /// crew does not try again until another message comes.
    pub is_final: bool,
}

/// What a listing says of a task that its record does not know yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct News {
    pub messages: Vec<Message>,
    pub description: Option<String>,
    /// The source's latest, for the files that the news may refer to.
    pub brief: Brief,
}

/// How waiting messages can reach their run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Directly,
    /// The run has to be set going again, which takes a slot.
    ByReopening,
}

#[derive(Clone, Debug)]
pub enum InboxChange {
    Arrived(Box<News>),
    /// `None` takes back what was handed to a session that never ran.
    Handed(Option<Handed>),
    /// With what the history says of it, if not only who wrote it.
    Delivered(Vec<String>, Option<String>),
    /// With its id, and the reason that the ticket is told.
    Refused(String, String),
    Obstructed(Obstacle),
}

impl RunRecord {
    pub fn waiting_messages(&self) -> &[WaitingMessage] {
        self.inbox.as_ref().map_or(&[], |inbox| &inbox.waiting)
    }

    pub fn handed_messages(&self) -> Option<&Handed> {
        self.inbox.as_ref()?.handed.as_ref()
    }

    pub fn message_obstacle(&self) -> Option<&Obstacle> {
        self.inbox.as_ref()?.obstacle.as_ref()
    }

    pub fn takes_no_more_messages(&self) -> bool {
        (self.inbox.as_ref()).is_some_and(|inbox| inbox.received >= MOST_MESSAGES)
    }

    pub fn news_in(&self, listed: &Task) -> Option<News> {
        let taken = self.inbox.as_ref().map_or(&[][..], |inbox| &inbox.taken);
        let messages = listed.messages.iter().filter(|it| !taken.contains(&it.id));
        // An editor that is saving a file empties it first.
        let description = (listed.description.as_deref().map(str::trim))
            .filter(|text| listed.started && !text.is_empty())
            .filter(|text| self.inbox.is_none() || !self.has_description(text));
        let news = News {
            messages: messages.cloned().collect(),
            description: description.map(Into::into),
            brief: Brief::default(),
        };
        let is_open = !listed.terminal
            && self.removal().is_none()
            && self.lease_lost_to().is_none()
            && !self.takes_no_more_messages();
        // From this listing on, a description that appears for an earlier release's run is news.
        let is_first = listed.started && self.inbox.is_none() && self.description.is_none();
        (is_open && (is_first || news != News::default())).then_some(news)
    }

    fn has_description(&self, text: &str) -> bool {
        self.description.as_deref().map(str::trim) == Some(text)
    }

    /// `None` unless crew should deliver its messages now.
    pub fn message_route(&self) -> Option<Route> {
        let is_stuck = self.message_obstacle().is_some_and(|it| it.is_final);
        let is_ending = !self.is_wanted() || self.removal().is_some();
        if self.waiting_messages().is_empty() || is_stuck || is_ending {
            return None;
        }
        match (&self.phase, self.workflow()) {
            (Phase::Provisioning { .. }, _) => None,
            _ if self.is_decided() && !self.is_complete() => None,
            (Phase::Paused { .. }, Some(workflow)) if workflow.waiting.is_some() => {
                Some(Route::ByReopening)
            }
            (_, Some(_)) | (Phase::Running, None) => Some(Route::Directly),
            // It has no conversation to go on with. Its next start has them in its prompt.
            _ if self.rolled_back().is_some() && !self.follow_up => None,
            _ => Some(Route::ByReopening),
        }
    }

    /// For a run that starts a conversation. Its prompt has the brief, so no message repeats that.
    pub(crate) fn open_inbox(&mut self, mut brief: Brief, messages: Vec<Message>, now: Timestamp) {
        let inbox = self.inbox.get_or_insert_default();
        let ids = Vec::from_iter(brief.comments.iter().map(|it| it.id.clone()));
        (inbox.waiting).retain(|it| !it.is_description && !ids.contains(&it.message.id));
        (inbox.received, inbox.handed, inbox.obstacle) = (0, None, None);
        inbox.taken.retain(|id| !ids.contains(id));
        inbox.taken.extend(ids);
        keep_newest_comments(&mut brief);
        self.note_omissions(&brief.omissions, now);
        self.brief = brief;
        for message in messages {
            self.take(message, false, None, now);
        }
    }

    pub(crate) fn change_inbox(&mut self, change: InboxChange, now: Timestamp) {
        match change {
            InboxChange::Arrived(news) => self.receive(*news, now),
            InboxChange::Handed(handed) => self.inbox.get_or_insert_default().handed = handed,
            InboxChange::Delivered(ids, account) => {
                for delivered in self.remove_waiting(&ids) {
                    let account = account.clone().unwrap_or_else(|| delivered.origin());
                    self.note("message_delivered", Some(account), now);
                    self.unpark(now);
                    if !delivered.is_from_a_person() {
                        continue;
                    }
                    self.renew_allowance();
                    // For `crew resume --fresh`, whose conversation has not heard it.
                    if !delivered.is_description {
                        self.brief.comments.push(delivered.message);
                    }
                }
            }
            InboxChange::Refused(id, why) => {
                for refused in self.remove_waiting(&[id]) {
                    let note = format!(
                        "crew did not act on the message {}: {why}",
                        refused.origin()
                    );
                    self.tell_progress("message_refused", note, now);
                }
            }
            InboxChange::Obstructed(obstacle) => {
                if !self.waiting_messages().is_empty() {
                    self.inbox.get_or_insert_default().obstacle = Some(obstacle);
                }
            }
        }
    }

    fn receive(&mut self, news: News, now: Timestamp) {
        // An earlier release saved descriptions in another form, so a difference from that proves nothing.
        let is_comparable =
            self.inbox.is_some() || (self.description.is_none() && self.phase == Phase::Running);
        let received = self.inbox.get_or_insert_default().received;
        if let Some(text) = news.description.filter(|text| !self.has_description(text)) {
            self.description = Some(text.clone());
            let message = Message {
                id: format!("description-{}-{received}", self.run_id),
                text,
                ..Message::default()
            };
            if is_comparable {
                self.take(message, true, None, now);
            }
        }
        for message in news.messages {
            self.take(message, false, None, now);
        }
        let is_new =
            |file: &&Attachment| !self.brief.attachments.iter().any(|it| it.file == file.file);
        let is_unsaid = |omission: &&Omission| !self.brief.omissions.contains(omission);
        let added = Brief {
            attachments: news
                .brief
                .attachments
                .iter()
                .filter(is_new)
                .cloned()
                .collect(),
            omissions: news
                .brief
                .omissions
                .iter()
                .filter(is_unsaid)
                .cloned()
                .collect(),
            comments: Vec::new(),
        };
        let inbox = self.inbox.get_or_insert_default();
        if let Some(last) = inbox
            .waiting
            .last_mut()
            .filter(|_| inbox.received > received)
        {
            last.brief = added.clone();
            self.note_omissions(&added.omissions, now);
            self.brief.attachments.extend(added.attachments);
            self.brief.omissions.extend(added.omissions);
        }
    }

    pub(crate) fn put_in_inbox(&mut self, text: String, origin: FeedbackOrigin, now: Timestamp) {
        let received = self.inbox.get_or_insert_default().received;
        let message = Message {
            id: format!("feedback-{}-{received}", self.run_id),
            author: "its pull request".into(),
            text,
            created_at: None,
        };
        self.take(message, false, Some(origin), now);
    }

    /// What a launch may have already is left to be settled.
    pub(crate) fn drop_feedback(&mut self) {
        self.forge.is_feedback_held = false;
        let handed = self.handed_messages().map_or(&[][..], |it| &it.ids);
        let feedback = self
            .waiting_messages()
            .iter()
            .filter(|it| it.feedback.is_some());
        let ids = feedback.map(|it| it.message.id.clone());
        let ids = Vec::from_iter(ids.filter(|id| !handed.contains(id)));
        if !ids.is_empty() {
            self.remove_waiting(&ids);
            // A pull request that is reopened brings it again.
            (self.forge.repos.values_mut()).for_each(|it| it.taken.truncate(it.heard));
        }
    }

    fn take(
        &mut self,
        message: Message,
        is_description: bool,
        feedback: Option<FeedbackOrigin>,
        now: Timestamp,
    ) {
        let inbox = self.inbox.get_or_insert_default();
        if inbox.taken.contains(&message.id) || inbox.received >= MOST_MESSAGES {
            return;
        }
        inbox.taken.push(message.id.clone());
        (inbox.received, inbox.obstacle) = (inbox.received + 1, None);
        let waiting = WaitingMessage {
            message,
            arrived_at: now,
            is_description,
            feedback,
            brief: Brief::default(),
        };
        let origin = waiting.origin();
        inbox.waiting.push(waiting);
        self.note("message_received", Some(origin), now);
    }

    fn remove_waiting(&mut self, ids: &[String]) -> Vec<WaitingMessage> {
        let inbox = self.inbox.get_or_insert_default();
        inbox
            .handed
            .take_if(|handed| handed.ids.iter().all(|id| ids.contains(id)));
        inbox.obstacle = None;
        Vec::from_iter((inbox.waiting).extract_if(.., |it| ids.contains(&it.message.id)))
    }

    fn note_omissions(&mut self, omissions: &[Omission], now: Timestamp) {
        for Omission { name, reason } in omissions {
            self.note("left_out", Some(format!("{name}: {reason}")), now);
        }
    }
}

impl WaitingMessage {
    pub fn is_from_a_person(&self) -> bool {
        self.feedback != Some(FeedbackOrigin::Machine)
    }

    /// It follows the words "the message".
    pub fn origin(&self) -> String {
        match self.is_description {
            true => "that the description has changed".into(),
            false => format!("from {}", self.message.author),
        }
    }
}

fn keep_newest_comments(brief: &mut Brief) {
    let mut bytes = 0;
    let fitting = brief.comments.iter().rev().take_while(|comment| {
        bytes += comment.text.len();
        bytes <= MOST_COMMENT_BYTES
    });
    let excess = brief.comments.len() - fitting.take(MOST_COMMENTS).count();
    if excess > 0 {
        brief.comments.drain(..excess);
        brief.omissions.push(Omission {
            name: format!("{excess} comment{}", if excess == 1 { "" } else { "s" }),
            reason: format!(
                "the prompt has room for the newest {MOST_COMMENTS}, and {} kB",
                MOST_COMMENT_BYTES / 1000
            ),
        });
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
