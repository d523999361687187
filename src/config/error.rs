use std::io;
use std::path::PathBuf;

/// Why the config, a manifest or a secret could not be had.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no config found; run `crew init` to write {}", .expected.display())]
    NotFound { expected: PathBuf },

    #[error("GROUNDCREW_CONFIG names a file that does not exist; unset it, or run `crew init` to write {}", .file.display())]
    NamedFileMissing { file: PathBuf },

    #[error("only a groundcrew v1 config was found; run `crew init` to convert {}", .file.display())]
    OnlyV1 { file: PathBuf },

    #[error("cannot read {}: {cause}", .file.display())]
    Unreadable { file: PathBuf, cause: io::Error },

    #[error("{} is larger than the limit of 1 MiB; shorten it", .file.display())]
    TooLarge { file: PathBuf },

    /// `key` is empty when the fault belongs to no key, as a syntax error does.
    #[error("{}:{line}: {key}{}{problem}", .file.display(), if .key.is_empty() { "" } else { ": " })]
    Invalid {
        file: PathBuf,
        line: usize,
        key: String,
        problem: String,
    },

    #[error("cannot get the secret {name} from 1Password: {problem}")]
    Secret { name: String, problem: String },
}
