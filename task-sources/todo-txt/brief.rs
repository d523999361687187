//! The files beside a prompt file that it links to.

use std::fs;
use std::path::Path;

use crew_bundle::attachments::{self, Attachments, Contents, File};
use crew_bundle::markdown::{decoded, links};
use crew_protocol::Brief;
use url::Url;

pub fn linked_files(prompt: &str) -> Vec<File> {
    let file = |link: String| {
        let name = decoded(link.split(['#', '?']).next()?);
        let is_local = !name.is_empty() && !link.starts_with("//") && Url::parse(&link).is_err();
        let identity = name.trim_start_matches("./").to_owned();
        is_local.then_some(File {
            identity,
            name,
            link,
        })
    };
    links(prompt)
        .into_iter()
        .filter_map(|link| file(link.target))
        .collect()
}

pub fn brief(prompt: &str, prompt_file: &Path, directory: &Path) -> Brief {
    let mut attachments = Attachments::new(directory);
    for file in linked_files(prompt) {
        attachments.add(&file, || read_beside(prompt_file, &file.name));
    }
    attachments.brief
}

/// A prompt is often pasted from elsewhere, so it reaches no file outside its own directory.
fn read_beside(prompt_file: &Path, name: &str) -> Contents {
    let unreadable = |cause| format!("it cannot be read beside the prompt file: {cause}");
    let beside = (prompt_file.with_file_name(".").canonicalize()).map_err(unreadable)?;
    let path = beside.join(name).canonicalize().map_err(unreadable)?;
    if !path.starts_with(&beside) {
        return Err("it is outside the prompt file's directory".into());
    }
    if !path.is_file() {
        return Err("it is not a file".into());
    }
    attachments::read(fs::File::open(path).map_err(unreadable)?)
}
