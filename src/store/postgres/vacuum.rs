//! Vacuums the tables as they change. Autovacuum looks once a minute, in which a busy broker
//! deletes gigabytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::server::Server;
use crate::store::Result;

const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// The pause after a vacuum is this many times its duration, because a vacuum reads the whole index.
const PAUSE_FACTOR: u32 = 10;

const TABLES: [&str; 3] = ["stompede_data", "stompede_fence", "stompede_lease"];

/// What the store and its vacuum task share: whether there were commits, and the table's size.
#[derive(Default)]
pub struct Usage {
    has_changed: AtomicBool,
    bytes: AtomicU64,
}

impl Usage {
    pub(super) fn note_commit(&self) {
        self.has_changed.store(true, Relaxed);
    }

    /// What the store's table took when it was last vacuumed.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// Vacuums the tables whenever they have changed, and connects again after a failure.
pub async fn run(server: Server, usage: Arc<Usage>) {
    while let Err(error) = serve(&server, &usage).await {
        warn!(reason = %error, "cannot vacuum the store");
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn serve(server: &Server, usage: &Usage) -> Result<()> {
    let (mut session, mut was_busy) = (server.connect().await?, true);
    loop {
        let (started, is_busy) = (Instant::now(), usage.has_changed.swap(false, Relaxed));
        if is_busy || was_busy {
            // Truncating a table takes a lock that stops commits, so it is left until the store is idle.
            session
                .vacuum(if is_busy { "SKIP_LOCKED, TRUNCATE false" } else { "SKIP_LOCKED" }, &TABLES)
                .await?;
            for size in session.query("SELECT pg_total_relation_size('stompede_data')", &[]).await? {
                usage.bytes.store(size.try_get::<_, i64>(0)?.unsigned_abs(), Relaxed);
            }
        }
        was_busy = is_busy;
        sleep(PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
    }
}
