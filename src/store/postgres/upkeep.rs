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
/// A vacuum reads the whole index, so a large table gets one seldom.
const REST_PER_WORK: u32 = 10;

/// Returning empty pages to the system takes a lock that stops commits, so it waits for a lull.
const VACUUM_WHILE_BUSY: &str =
    "VACUUM (SKIP_LOCKED, TRUNCATE false) stompede_data, stompede_fence, stompede_lease";
const VACUUM: &str = "VACUUM (SKIP_LOCKED) stompede_data, stompede_fence, stompede_lease";

/// What the store and its upkeep tell each other.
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

pub async fn run(server: Server, usage: Arc<Usage>) {
    while let Err(error) = serve(&server, &usage).await {
        warn!(reason = %error, "cannot vacuum the store");
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn serve(server: &Server, usage: &Usage) -> Result<()> {
    let (session, mut was_busy) = (server.connect().await?, true);
    loop {
        let (started, is_busy) = (Instant::now(), usage.has_changed.swap(false, Relaxed));
        if is_busy || was_busy {
            session.client.batch_execute(if is_busy { VACUUM_WHILE_BUSY } else { VACUUM }).await?;
            let size =
                session.client.query_one("SELECT pg_total_relation_size('stompede_data')", &[]).await?;
            usage.bytes.store(size.try_get::<_, i64>(0)?.unsigned_abs(), Relaxed);
        }
        was_busy = is_busy;
        sleep(PAUSE.max(started.elapsed() * REST_PER_WORK)).await;
    }
}
