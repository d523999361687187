//! The tables, and how any number of crews bring them up to date at once.

use tokio_postgres::error::SqlState;

use crate::{Database, Error};

/// The one at index `n` makes version `n + 1`. A released one is never changed.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

pub(crate) const VERSION: i32 = MIGRATIONS.len() as i32;

impl Database {
    /// It is 0 before any crew has joined.
    fn version(&mut self) -> Result<i32, Error> {
        let rows = self.read("SELECT version FROM groundcrew_schema", &[])?;
        match rows.first().map_or(Ok(0), |row| row.try_get(0))? {
            newer if newer > VERSION => Err(Error::NewerSchema(newer)),
            known => Ok(known),
        }
    }

    pub fn migrate(&mut self) -> Result<(), Error> {
        for (migration, version) in MIGRATIONS.iter().zip(1..).skip(self.version()? as usize) {
            // Whoever gets the lock second finds the version raised, and does nothing.
            self.transact(&format!(
                "SELECT pg_advisory_xact_lock(hashtext('groundcrew_schema'));
                 CREATE TABLE IF NOT EXISTS groundcrew_schema AS SELECT 0 AS version;
                 DO $$ BEGIN
                     UPDATE groundcrew_schema SET version = {version} WHERE version < {version};
                     IF FOUND THEN {migration} END IF;
                 END $$"
            ))
            .map_err(|error| match error {
                Error::Postgres(it) if it.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    Error::CannotCreate
                }
                other => other,
            })?;
        }
        Ok(())
    }

    /// Describes the server, if a crew could join it. It changes nothing.
    pub fn examine(&mut self) -> Result<String, Error> {
        let rows = self.query(
            "SELECT split_part(current_setting('server_version'), ' ', 1),
                    coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
                    coalesce(bool_and(has_table_privilege(to_regclass(name), privilege)), true),
                    current_setting('transaction_read_only')::bool
             FROM unnest(ARRAY['groundcrew_machines', 'groundcrew_leases']) AS name,
                  unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS privilege",
            &[],
        )?;
        let (server, may_create): (String, bool) = (rows[0].try_get(0)?, rows[0].try_get(1)?);
        let (may_write, is_read_only): (bool, bool) = (rows[0].try_get(2)?, rows[0].try_get(3)?);
        if is_read_only {
            return Err(Error::ReadOnly);
        }
        if !may_write {
            return Err(Error::CannotWrite);
        }
        if self.version()? < VERSION && !may_create {
            return Err(Error::CannotCreate);
        }
        let channel = if self.address.uses_tls() {
            "over"
        } else {
            "without"
        };
        Ok(format!("PostgreSQL {server}, {channel} TLS"))
    }
}
