//! One connection, which is opened when it is needed and dropped at its first failure.

use std::collections::HashMap;
use std::time::Duration;

use crew_config::{FLEET_URL, Paths, Secrets};
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::address::Address;

/// For connecting and for the statement together.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Database {
    pub(crate) address: Address,
    connection: Option<Connection>,
    /// The blocking client has no deadline for a statement, so this drives the asynchronous one.
    /// It is absent only while it is dropped.
    runtime: Option<Runtime>,
}

struct Connection {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Database {
    /// This may wait for 1Password.
    pub fn url(secrets: &Secrets, paths: &Paths) -> Result<String, Error> {
        let missing = || Error::NoUrl(paths.secrets_file().display().to_string());
        secrets.resolve(FLEET_URL)?.ok_or_else(missing)
    }

    /// Nothing is reached until the first statement.
    pub fn at(url: &str) -> Result<Self, Error> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(Self {
            address: Address::parse(url)?,
            connection: None,
            runtime: Some(runtime.enable_all().build()?),
        })
    }

    pub fn query(
        &mut self,
        statement: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>, Error> {
        self.send(async |connection| {
            if !connection.prepared.contains_key(statement) {
                let prepared = connection.client.prepare(statement).await?;
                connection.prepared.insert(statement, prepared);
            }
            connection
                .client
                .query(&connection.prepared[statement], parameters)
                .await
        })
    }

    /// For a reader, to whom a database that no crew has joined yet is an empty one.
    pub(crate) fn read(
        &mut self,
        statement: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>, Error> {
        match self.query(statement, parameters) {
            Err(Error::Postgres(it)) if it.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                Ok(Vec::new())
            }
            rows => rows,
        }
    }

    /// The server runs all of `statements` as one transaction, which never waits for this client.
    pub(crate) fn transact(&mut self, statements: &str) -> Result<(), Error> {
        self.send(async |connection| connection.client.batch_execute(statements).await)
    }

    fn send<T>(
        &mut self,
        work: impl AsyncFn(&mut Connection) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        let (address, kept) = (&self.address, self.connection.take());
        let attempt = async {
            // The server may have closed it since, so its failure proves nothing.
            if let Some(mut connection) = kept
                && let Ok(result) = work(&mut connection).await
            {
                return Ok::<_, Error>((result, connection));
            }
            let (client, socket) = address.config.connect(address.tls()?).await?;
            let mut connection = Connection {
                client,
                prepared: HashMap::new(),
                _socket: AbortOnDropHandle::new(tokio::spawn(socket)),
            };
            Ok((work(&mut connection).await?, connection))
        };
        let runtime = self.runtime.as_ref().expect("a runtime until the drop");
        let ended = runtime.block_on(async { tokio::time::timeout(PATIENCE, attempt).await });
        let (result, connection) = ended.map_err(|_| Error::Timeout)??;
        self.connection = Some(connection);
        Ok(result)
    }
}

impl Drop for Database {
    /// An actor drops it where nothing may block, and a name lookup may still be hanging.
    fn drop(&mut self) {
        self.runtime
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}
