//! Puts a task's files into its brief's directory, within the protocol's limits.

use std::fs;
use std::io::Read;
use std::path::Path;

use crew_protocol::{
    Attachment, Brief, LARGEST_ATTACHMENT, MOST_ATTACHED_BYTES, MOST_ATTACHMENTS, Omission,
};

use crate::markdown::visible_line;
use crate::scratch::digest;

/// The error is why the agent does not get the file.
pub type Contents = Result<Vec<u8>, String>;

pub struct File {
    /// Tells it from every other file of the task, and never changes.
    pub identity: String,
    /// What a person calls it.
    pub name: String,
    /// How the task's text refers to it.
    pub link: String,
}

pub struct Attachments<'a> {
    directory: &'a Path,
    identities: Vec<String>,
    bytes: u64,
    pub brief: Brief,
}

impl<'a> Attachments<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self {
            directory,
            identities: Vec::new(),
            bytes: 0,
            brief: Brief::default(),
        }
    }

    pub fn omit(&mut self, name: &str, reason: String) {
        let name = format!("{:.200}", visible_line(name));
        self.brief.omissions.push(Omission { name, reason });
    }

    /// Attaches the file, or says why not. One that was added before is skipped.
    pub fn add(&mut self, file: &File, fetch: impl FnOnce() -> Contents) {
        if self.identities.contains(&file.identity) {
            return;
        }
        self.identities.push(file.identity.clone());
        match self.store(file, fetch) {
            Ok(name) => self.brief.attachments.push(Attachment {
                file: name,
                link: Some(file.link.clone()),
            }),
            Err(reason) => self.omit(&file.name, reason),
        }
    }

    fn store(&mut self, file: &File, fetch: impl FnOnce() -> Contents) -> Result<String, String> {
        if self.brief.attachments.len() >= MOST_ATTACHMENTS {
            return Err(format!("a task gets at most {MOST_ATTACHMENTS} files"));
        }
        let bytes = fetch()?;
        let total = self.bytes + bytes.len() as u64;
        if total > MOST_ATTACHED_BYTES {
            return Err(format!(
                "a task gets at most {} MB of files",
                MOST_ATTACHED_BYTES / 1_000_000
            ));
        }
        let name = safe_name(file, &bytes);
        let path = self.directory.join(&name);
        fs::write(&path, bytes).map_err(|cause| {
            let _ = fs::remove_file(&path);
            format!("it could not be saved: {cause}")
        })?;
        self.bytes = total;
        Ok(name)
    }
}

/// Stops as soon as the file is known to be too large.
pub fn read(reader: impl Read) -> Contents {
    let mut bytes = Vec::new();
    (reader.take(LARGEST_ATTACHMENT + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("it could not be read: {cause}"))?;
    check_size(bytes.len() as u64).map(|()| bytes)
}

pub fn check_size(bytes: u64) -> Result<(), String> {
    match bytes > LARGEST_ATTACHMENT {
        true => Err(format!(
            "it is larger than {} MB",
            LARGEST_ATTACHMENT / 1_000_000
        )),
        false => Ok(()),
    }
}

fn safe_name(file: &File, bytes: &[u8]) -> String {
    let base = file.name.rsplit(['/', '\\']).next().unwrap_or_default();
    let is_extension = |text: &str| {
        (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let named = base.rsplit_once('.').filter(|(_, end)| is_extension(end));
    let unnamed = if str::from_utf8(bytes).is_ok() {
        "txt"
    } else {
        "bin"
    };
    let (stem, extension) = named.unwrap_or((base, unnamed));
    let words = stem.split(|character: char| !character.is_ascii_alphanumeric());
    let stem = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    format!(
        "{:.40}-{:.10}.{}",
        if stem.is_empty() { "file" } else { &stem },
        digest(&file.identity),
        extension_of(bytes, named.is_some()).unwrap_or(&extension.to_ascii_lowercase())
    )
}

/// An agent's tools go by the extension, and a pasted image often has none or a wrong one.
fn extension_of(bytes: &[u8], is_named: bool) -> Option<&'static str> {
    let has = |offset: usize, signature: &[u8]| {
        bytes
            .get(offset..)
            .is_some_and(|rest| rest.starts_with(signature))
    };
    Some(match () {
        () if has(0, b"\x89PNG\r\n") => "png",
        () if has(0, b"\xff\xd8\xff") => "jpg",
        () if has(0, b"GIF87a") || has(0, b"GIF89a") => "gif",
        () if has(0, b"RIFF") && has(8, b"WEBP") => "webp",
        () if has(0, b"%PDF-") => "pdf",
        // Several formats share each of the other signatures, so a name knows better.
        () if is_named => return None,
        () if has(4, b"ftypqt") => "mov",
        () if has(4, b"ftyp") => "mp4",
        () if has(0, b"\x1a\x45\xdf\xa3") => "webm",
        () if has(0, b"PK\x03\x04") => "zip",
        () if has(0, b"<svg") => "svg",
        () => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_plain_one_with_the_right_extension() {
        for (name, bytes, expected) in [
            ("../../.ssh/-rf $(x).LOG", &b"text"[..], "rf-x-*.log"),
            ("photo.png", b"\xff\xd8\xff", "photo-*.jpg"),
            ("report.docx", b"PK\x03\x04", "report-*.docx"),
            ("..", b"\xff", "file-*.bin"),
            ("日本語", b"text", "file-*.txt"),
        ] {
            let file = File {
                identity: "1".into(),
                name: name.into(),
                link: String::new(),
            };
            assert_eq!(
                safe_name(&file, bytes),
                expected.replace('*', &digest("1")[..10])
            );
        }
    }
}
