//! Shows a run's progress, and decides when it is over.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::Signal;

use super::run::Run;
use crate::cli::output;

const REFRESH_INTERVAL: Duration = Duration::from_millis(20);

/// Returns when all has arrived, the rest is overdue, or a thread has failed.
/// The first Ctrl-C only ends the sending, so that there is a result.
pub async fn watch(run: &Run, mut interrupts: Signal, is_sending: impl Fn() -> bool) -> Result<()> {
    let options = &run.options;
    let (label, counter) =
        if options.consumers == 0 { ("Sending", &run.issued) } else { ("Receiving", &run.arrived) };
    let progress = match options.count {
        Some(count) => output::share_of(count * u64::from(options.copies().max(1)), label),
        None => output::count_so_far(label),
    };
    let mut last_activity = run.clock.now();
    while !run.stop_receiving.is_raised() {
        let (now, count) = (run.clock.now(), counter.load(SeqCst));
        if is_sending() || count != progress.position() {
            last_activity = now;
        } else {
            let silence = now.saturating_sub(last_activity.max(run.last_due.load(SeqCst)));
            if run.missing() == 0 || Duration::from_micros(silence) > options.timeout {
                break;
            }
        }
        progress.set_position(count);
        if tokio::time::timeout(REFRESH_INTERVAL, interrupts.recv()).await.is_ok() {
            ensure!(is_sending() && !run.stop_sending.is_raised(), "interrupted");
            run.stop_sending.raise();
        }
    }
    Ok(())
}
