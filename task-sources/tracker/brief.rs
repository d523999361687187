//! A ticket's trusted comments, and the files that trusted people have added or accepted.

use std::path::Path;

use crew_bundle::attachments::{Attachments, File};
use crew_bundle::markdown::{Link, decoded, links};
use crew_bundle::{Error, Result};
use crew_protocol::Brief;
use itertools::Itertools;
use url::Url;

use super::authorship::{Provenance, dispute, provenance};
use super::news::{addressed, message};
use super::trust::{Author, Standing, Trust};
use super::{Stage, Tracker, absent};

const FOREIGN: &str = "it is on another host than the tracker's";

/// A file that a ticket has or links to.
pub struct Upload {
    pub file: File,
    /// Where it is fetched, or why it is not.
    pub address: std::result::Result<Url, String>,
    /// Who added it to the ticket's own list. `None` if a trusted text links to it.
    pub uploader: Option<Author>,
}

impl Upload {
    /// `locate` gives the address from which to fetch a file of the tracker's own.
    pub fn at(link: Link, locate: impl Fn(&Url) -> Option<Url>) -> Self {
        let url = Url::parse(&link.target).ok();
        let address = url.as_ref().and_then(locate);
        let last = (url.as_ref().filter(|_| address.is_some()))
            .and_then(|it| it.path_segments()?.next_back());
        let name = match last.map(decoded) {
            None => link.target.clone(),
            Some(last) if !last.contains('.') && link.label.contains('.') => link.label,
            Some(last) => last,
        };
        let identity = link
            .target
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .to_owned();
        Self {
            file: File {
                identity,
                name,
                link: link.target,
            },
            address: address.ok_or_else(|| FOREIGN.to_owned()),
            uploader: None,
        }
    }

    /// The texts' images, and their links to the tracker's own files.
    pub fn linked(texts: &[&str], locate: impl Fn(&Url) -> Option<Url>) -> Vec<Self> {
        (texts.iter().flat_map(|text| links(text)))
            .map(|link| (link.is_image, Self::at(link, &locate)))
            .filter_map(|(is_image, upload)| (is_image || upload.address.is_ok()).then_some(upload))
            .collect()
    }
}

pub fn brief<T: Tracker>(tracker: &T, id: &str, directory: &Path) -> Result<Brief> {
    let ticket = (tracker.ticket(id)?).ok_or_else(|| Error::new(absent::<T>(id)))?;
    let (trust, all) = (Trust::new(tracker), tracker.comments(&ticket)?);
    let (mut attachments, mut comments, mut untrusted) =
        (Attachments::new(directory), Vec::new(), Vec::new());
    for comment in &all {
        let text = comment.text(T::MARKUP);
        if text.is_empty()
            || (addressed(&text).is_none() && trust.is_from_a_crew(&ticket, comment)?)
        {
            continue;
        }
        match trust.of_comment(&ticket, comment)? {
            Standing::Trusted => comments.push(message(comment, &text)),
            standing => untrusted.push(standing),
        }
    }
    omit_untrusted::<T>(&mut attachments, "comment", &untrusted);

    let description = ticket.task.description.as_deref().unwrap_or_default();
    let judged = || match ticket.stage {
        Stage::Ready => Ok(dispute(&trust, &ticket)?.is_none()),
        _ => provenance(&trust, &ticket, trust.history(&ticket, &all)?.taken_at())
            .map(|provenance| !matches!(provenance, Provenance::Disputed(_))),
    };
    let is_accepted = !description.is_empty()
        && match judged() {
            Err(error) if error.is_permanent => false,
            judged => judged?,
        };
    if !is_accepted && !description.is_empty() {
        attachments.omit(
            "any files of the description",
            "nobody trusted has accepted its latest text".into(),
        );
    }
    let texts = (is_accepted.then_some(description).into_iter())
        .chain(comments.iter().map(|comment| comment.text.as_str()));
    let uploads = match tracker.uploads(&ticket, &texts.collect_vec()) {
        Err(error) if !error.is_general => {
            attachments.omit("the ticket's files", error.to_string());
            Vec::new()
        }
        uploads => uploads?,
    };
    untrusted.clear();
    for Upload {
        file,
        address,
        uploader,
    } in uploads.into_iter().unique_by(|it| it.file.identity.clone())
    {
        match uploader
            .map(|uploader| trust.standing(&ticket, &uploader))
            .transpose()?
        {
            None | Some(Standing::Trusted) => attachments.add(&file, || tracker.download(address?)),
            Some(standing) => untrusted.push(standing),
        }
    }
    omit_untrusted::<T>(&mut attachments, "file", &untrusted);
    Ok(Brief {
        comments,
        ..attachments.brief
    })
}

/// Only counts them, since an omission reaches the agent, and a name is a stranger's words too.
fn omit_untrusted<T: Tracker>(attachments: &mut Attachments, noun: &str, standings: &[Standing]) {
    let mut reason = format!("from people who are not trusted ({})", T::UNTRUSTED);
    if let Some(Standing::Unknown(why)) = standings.iter().find(|it| **it != Standing::Untrusted) {
        reason += &format!(", or of whom crew cannot tell ({why})");
    }
    match standings.len() {
        0 => {}
        1 => attachments.omit(&format!("1 {noun}"), reason),
        count => attachments.omit(&format!("{count} {noun}s"), reason),
    }
}
