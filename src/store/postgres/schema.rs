//! Creates and upgrades the store's tables.

use std::time::Duration;

use tracing::{info, warn};

use super::session::Session;
use crate::store::{Error, Result};

/// How long an upgrade may hold up the active broker while it waits for a table, as behind `pg_dump`.
const UPGRADE_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// The tables that have neither a primary key nor a replica identity.
const WITHOUT_IDENTITY: &str = "
    SELECT relname::text FROM pg_class
    WHERE oid IN (to_regclass('stompede_lease'), to_regclass('stompede_fence')) AND relreplident = 'd'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";

/// Makes the tables unless they are there.
pub async fn create(session: &mut Session) -> Result<()> {
    if !session.query("SELECT WHERE to_regclass('stompede_data') IS NULL", &[]).await?.is_empty() {
        session.execute(include_str!("schema.sql")).await?;
        info!(schema = session.schema(), "made the tables of a new store");
    }
    Ok(())
}

/// Gives each table a replica identity, without which a publication of all tables forbids updates to it.
///
/// The store works without one until there is such a publication. So if a table is busy or has another
/// owner, this only warns, unless `has_warned`, and is tried again on the next connection.
pub async fn upgrade(session: &mut Session, has_warned: &mut bool) -> Result<()> {
    for row in session.query(WITHOUT_IDENTITY, &[]).await? {
        let statement = format!("ALTER TABLE {} REPLICA IDENTITY FULL", row.try_get::<_, &str>(0)?);
        let script = format!("SET LOCAL lock_timeout = {}; {statement}", UPGRADE_LOCK_TIMEOUT.as_millis());
        match session.execute(&script).await.map_err(Error::from) {
            Err(error @ Error::Disconnected(_)) => return Err(error),
            Err(error) if !std::mem::replace(has_warned, true) => warn!(
                reason = %error,
                "cannot prepare the tables for publications. Before you make one, have their owner set \
                 REPLICA IDENTITY FULL on stompede_lease and stompede_fence"
            ),
            _ => {}
        }
    }
    Ok(())
}
