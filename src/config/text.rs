//! The one place where a file that a person wrote becomes text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Error;

pub(crate) const SIZE_LIMIT: usize = 1024 * 1024;

/// Reads at most 1 MiB of UTF-8, dropping a byte order mark.
pub fn read_text(file: &Path) -> Result<String, Error> {
    let unreadable = |cause| Error::Unreadable {
        file: file.to_owned(),
        cause,
    };
    // Opening a pipe that nobody writes to would wait for ever.
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() > SIZE_LIMIT {
        return Err(Error::TooLarge {
            file: file.to_owned(),
        });
    }
    let not_text = |offset: usize| Error::Invalid {
        file: file.to_owned(),
        line: 1 + bytes[..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count(),
        key: String::new(),
        problem: "this is not UTF-8 text; save the file as UTF-8".to_owned(),
    };
    let text = std::str::from_utf8(&bytes).map_err(|error| not_text(error.valid_up_to()))?;
    match text.find('\0') {
        Some(offset) => Err(not_text(offset)),
        None => Ok(text.trim_start_matches('\u{feff}').to_owned()),
    }
}
