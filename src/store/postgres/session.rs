//! A connection to the database, with the settings that the store rests on.
//!
//! A direct connection takes the settings once, and prepares its statements. Behind a pooler such as
//! PgBouncer, each transaction may run in another server process, which other applications use too.
//! There each transaction takes the settings for itself, and nothing is prepared.

use std::collections::HashMap;
use std::future::poll_fn;

use itertools::Itertools;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Connection, Error, Row, Socket, Statement};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::search_path;
use crate::store;

/// The `application_name` that every connection starts with.
pub const APPLICATION: &str = "stompede";

/// The two keys of an advisory lock that the sessions of all brokers share. It tells which sessions a
/// broker may end, whatever names the user has given them.
const MARK: (i32, i32) = (i32::from_be_bytes(*b"stom"), i32::from_be_bytes(*b"pede"));

/// The settings that replace the server's defaults.
const SETTINGS: [(&str, &str); 12] = [
    // Without these three, the server would take hours to end the sessions of a broker that is cut off.
    ("tcp_keepalives_idle", "10s"),
    ("tcp_keepalives_interval", "5s"),
    ("tcp_user_timeout", "30s"),
    ("default_transaction_isolation", "read committed"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    // `drive` needs warnings, since only a warning tells of a commit that is not replicated.
    ("client_min_messages", "warning"),
    // A table that empties and fills has statistics that mislead the planner.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
];

/// Whether the connection is direct, and whether commits wait for a replica to apply them. Only on a direct
/// connection has the server taken our name from the client's first message: a pooler sets it later.
const FACTS: &str = "
    SELECT source = 'client' AND setting = $1, current_setting('synchronous_commit') = 'remote_apply'
    FROM pg_settings WHERE name = 'application_name'";

/// A value for a statement. Its type is sent with it, which saves a round trip where nothing is prepared.
pub trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! parameters {
    ($($value:ty => $sql:ident,)*) => {
        $(impl Parameter for $value {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        })*
    };
}

parameters! {
    i64 => INT8,
    f64 => FLOAT8,
    &str => TEXT,
    String => TEXT,
    &[u8] => BYTEA,
    Vec<u8> => BYTEA,
    Vec<&[u8]> => BYTEA_ARRAY,
}

/// A connection to the database. Dropping it closes the socket, even during a statement.
pub struct Session {
    client: Client,
    mode: Mode,
    /// The schema that has the store's tables.
    schema: String,
    is_in_transaction: bool,
    _connection: AbortOnDropHandle<()>,
}

enum Mode {
    Direct {
        prepared: HashMap<&'static str, Statement>,
    },
    /// `settings` are the statements that each transaction starts with.
    Pooled {
        settings: String,
    },
}

impl Session {
    pub async fn start(
        client: Client,
        connection: Connection<Socket, impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
        application_name: Option<&str>,
    ) -> store::Result<Self> {
        let _connection = AbortOnDropHandle::new(tokio::spawn(drive(connection)));
        let facts = client.query_typed_one(FACTS, &[(&APPLICATION, Type::TEXT)]).await?;
        let schema = search_path::choose(&client).await?;
        let mode = if facts.try_get(0)? {
            client.batch_execute(&format!("SELECT pg_try_advisory_lock_shared{MARK:?}")).await?;
            Mode::Direct { prepared: HashMap::new() }
        } else {
            Mode::Pooled { settings: format!("SELECT pg_try_advisory_xact_lock_shared{MARK:?};") }
        };
        let chosen = [
            // Of its values, only `remote_apply` promises more than `on`.
            ("synchronous_commit", if facts.try_get(1)? { "remote_apply" } else { "on" }),
            // With any further schema in the path, a name could lead to the tables of other brokers.
            ("search_path", &schema),
            ("application_name", application_name.unwrap_or(APPLICATION)),
        ];
        let mut session =
            Self { client, mode, schema: schema.clone(), is_in_transaction: false, _connection };
        session.configure(&[&SETTINGS[..], &chosen].concat()).await?;
        Ok(session)
    }

    /// Changes settings for all the later statements of this session, and of no other.
    pub async fn configure(&mut self, changes: &[(&str, &str)]) -> Result<(), Error> {
        let statements = |scope: &str| {
            changes
                .iter()
                .map(|(name, value)| format!("SET {scope} {name} = {};", escape_literal(value)))
                .join("")
        };
        match &mut self.mode {
            Mode::Direct { .. } => self.client.batch_execute(&statements("SESSION")).await?,
            Mode::Pooled { settings } => settings.push_str(&statements("LOCAL")),
        }
        Ok(())
    }

    pub fn schema(&self) -> &str {
        &self.schema
    }

    /// Starts a transaction of several statements. After an error in it, drop the session.
    pub async fn begin(&mut self) -> Result<(), Error> {
        let settings = match &self.mode {
            Mode::Direct { .. } => "",
            Mode::Pooled { settings } => settings,
        };
        self.client.batch_execute(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}")).await?;
        self.is_in_transaction = true;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        self.is_in_transaction = false;
        self.client.batch_execute("COMMIT").await
    }

    /// Runs a statement, in a transaction of its own unless one has been begun.
    pub async fn query(&mut self, sql: &'static str, values: &[&dyn Parameter]) -> Result<Vec<Row>, Error> {
        let Mode::Direct { prepared } = &mut self.mode else {
            let typed = values.iter().map(|value| (*value as _, value.sql_type())).collect_vec();
            let is_own = self.begin_if_pooled().await?;
            let outcome = self.client.query_typed(sql, &typed).await;
            return self.end_if(is_own, outcome).await;
        };
        if !prepared.contains_key(sql) {
            let types = values.iter().map(|value| value.sql_type()).collect_vec();
            prepared.insert(sql, self.client.prepare_typed(sql, &types).await?);
        }
        self.client.query(&prepared[sql], &values.iter().map(|value| *value as _).collect_vec()).await
    }

    /// Runs statements that have no parameters, in one transaction.
    pub async fn execute(&mut self, script: &str) -> Result<(), Error> {
        let is_own = self.begin_if_pooled().await?;
        let outcome = self.client.batch_execute(script).await;
        self.end_if(is_own, outcome).await
    }

    /// Begins a transaction if the next statement needs one for its settings, and says whether it has.
    async fn begin_if_pooled(&mut self) -> Result<bool, Error> {
        let is_needed = matches!(self.mode, Mode::Pooled { .. }) && !self.is_in_transaction;
        if is_needed {
            self.begin().await?;
        }
        Ok(is_needed)
    }

    /// Ends the transaction of [`Self::begin_if_pooled`] as its statement's outcome demands.
    async fn end_if<T>(&mut self, is_own: bool, outcome: Result<T, Error>) -> Result<T, Error> {
        if is_own {
            // The server rolls a transaction back at COMMIT if a statement in it has failed.
            let ended = self.commit().await;
            return outcome.and_then(|value| ended.map(|()| value));
        }
        outcome
    }

    /// VACUUM cannot run in a transaction, so behind a pooler it has no settings, and needs full names.
    pub async fn vacuum(&self, options: &str, tables: &[&str]) -> Result<(), Error> {
        let schema = escape_identifier(&self.schema);
        let tables = tables.iter().map(|table| format!("{schema}.{table}")).join(", ");
        self.client.batch_execute(&format!("VACUUM ({options}) {tables}")).await
    }

    /// Ends the other sessions of brokers that are in the midst of changing this table. The server
    /// keeps their locks for as long as it waits for a broker that is frozen or cut off.
    pub async fn evict_writers_of(&mut self, table: &str) -> Result<(), Error> {
        let statement = "
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE relation = to_regclass($1) AND mode = 'RowExclusiveLock' AND datname = current_database()
                AND pid <> pg_backend_pid() AND (application_name = $2 OR pid IN (
                    SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = ($3::oid, $4::oid)
                ))";
        self.query(statement, &[&table, &APPLICATION, &i64::from(MARK.0), &i64::from(MARK.1)]).await.map(drop)
    }
}

/// Does a connection's I/O, until it fails or a commit turns out not to be replicated.
///
/// If someone cancels the wait for a synchronous replica, the server warns and then reports success.
/// Ending the connection at the warning fails the statement, which is repeated, and so waits again.
async fn drive(mut connection: Connection<Socket, impl AsyncRead + AsyncWrite + Unpin>) {
    while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
        // The warning has no code of its own, and its text depends on the server's language.
        if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN")) {
            warn!(
                "the database has stopped waiting for its synchronous replica, so the commit does not count"
            );
            return;
        }
    }
}
