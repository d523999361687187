//! The fleet's database: its connection, its tables, and each statement that crew sends it.
//!
//! Every call blocks, for a few seconds at most, and is safe to repeat. Whether a lease may be taken
//! is decided in `crew_dispatch`; the statements here only make sure that nothing has changed since.

mod address;
mod connection;
mod leases;
mod machines;
mod place;
mod schema;

use std::path::PathBuf;

use tokio_postgres::error::{DbError, Severity};

pub use connection::Database;
pub use leases::{Held, Taken, Use};
pub use machines::{Machine, Member, Need, Run, Summary};
pub use place::{CopyFinding, Occupant, Standing, place};

/// No error has any part of the URL, which holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the secret GROUNDCREW_FLEET_URL is not set; export it, or add the line GROUNDCREW_FLEET_URL=postgres://… to {0}"
    )]
    NoUrl(String),
    #[error(
        "GROUNDCREW_FLEET_URL is not a PostgreSQL URL; write postgres://USER:PASSWORD@HOST/DATABASE, with any special character percent-encoded, and check its port and the names of its options"
    )]
    InvalidUrl,
    #[error(
        "the certificates for the fleet's database cannot be read from {0}; sslrootcert in GROUNDCREW_FLEET_URL takes a PEM file's whole path"
    )]
    Certificates(String),
    #[error(
        "the fleet's database did not answer within {:?}; check that it runs, and can be reached from here",
        connection::PATIENCE
    )]
    Timeout,
    #[error("the fleet's database cannot be used: {}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("the fleet's database has tables of version {0}, and this crew knows only version {known}; upgrade crew here", known = schema::VERSION)]
    NewerSchema(i32),
    #[error(
        "the role in GROUNDCREW_FLEET_URL may not create tables; make it the owner of its database"
    )]
    CannotCreate,
    #[error(
        "the role in GROUNDCREW_FLEET_URL may not write to the fleet's tables; use the role that made them, or grant it SELECT, INSERT and UPDATE"
    )]
    CannotWrite,
    #[error(
        "the fleet's database is read-only; point GROUNDCREW_FLEET_URL at the primary server, and check its default_transaction_read_only and its disk"
    )]
    ReadOnly,
    #[error(
        "another crew has just renewed this machine's leases. After a reboot or a move, that passes in about a minute. If this machine is a copy of another, delete {0}"
    )]
    Occupied(PathBuf),
    #[error(
        "a crew on the host {other_host} has used this machine's identity, so one of them is a copy. If this is the copy, delete {identity_file}. If not, stop the other crew, delete its fleet-identity.json, and then delete {finding_file} here"
    )]
    Copied {
        other_host: String,
        identity_file: PathBuf,
        finding_file: PathBuf,
    },
    #[error(
        "{0}. It says whether this machine is a copy of another; if it is none, delete the file"
    )]
    CopyFinding(crew_durable::Error),
    #[error(
        "{0}. It says which leases are this machine's; restore it, or delete it to join as a new machine"
    )]
    Identity(#[from] crew_durable::Error),
    #[error(transparent)]
    Secret(#[from] crew_config::Error),
    #[error("crew could not prepare to reach the fleet's database: {0}")]
    Runtime(#[from] std::io::Error),
}

impl Error {
    /// Whether the server is up, and has only refused this statement.
    pub fn is_refusal(&self) -> bool {
        let Self::Postgres(error) = self else {
            return false;
        };
        error.as_db_error().and_then(DbError::parsed_severity) == Some(Severity::Error)
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        // The TLS library gives only a code for most faults.
        (None, Some(cause)) if is_about_certificate(cause) => format!(
            "{cause}; the server's certificate needs its host in subjectAltName, basicConstraints=CA:FALSE, and a signer that the system or sslrootcert trusts"
        ),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn is_about_certificate(cause: &(dyn std::error::Error + 'static)) -> bool {
    let inner =
        (cause.downcast_ref::<std::io::Error>()).and_then(|it| it.get_ref()?.downcast_ref());
    matches!(inner, Some(rustls::Error::InvalidCertificate(_)))
}
