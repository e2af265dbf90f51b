//! One connection that sends.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use bytes::BytesMut;

use super::connection::Connection;
use super::pace::Pace;
use super::run::Run;
use super::template::Template;
use crate::protocol::stomp::Command;

const BYTES_IN_WRITE: usize = 64 << 10;

/// Sends messages until `pace` ends the sending. Returns the time by which the broker had confirmed all of
/// them.
pub fn send(run: &Run, pace: Pace, template: &Template, mut connection: Connection) -> Result<u64> {
    let largest_batch = BYTES_IN_WRITE.div_ceil(template.frame_length()) as u64;
    let mut window = Window { size: run.options.in_flight.into(), open: 0 };
    let mut out = BytesMut::new();
    while let Some(numbers) = pace.claim(run, window.room().min(largest_batch)) {
        window.add(numbers.end - numbers.start);
        let (now, mut last_due) = (run.clock.now(), 0);
        for number in numbers {
            let intended_time = pace.intended_time(number).unwrap_or(now);
            last_due = last_due.max(template.write(number, intended_time, &mut out));
        }
        run.last_due.fetch_max(last_due, SeqCst);
        connection.write(&out)?;
        out.clear();
        if window.room() == 0 {
            window.await_receipts(&mut connection)?;
        }
    }
    while window.open > 0 {
        window.await_receipts(&mut connection)?;
    }
    connection.disconnect(|_| Ok(()))?;
    Ok(run.clock.now())
}

/// The receipts that are awaited. With a size of 0, none is asked for.
struct Window {
    size: u64,
    open: u64,
}

impl Window {
    fn room(&self) -> u64 {
        if self.size == 0 { u64::MAX } else { self.size - self.open }
    }

    fn add(&mut self, sent: u64) {
        if self.size > 0 {
            self.open += sent;
        }
    }

    fn await_receipts(&mut self, connection: &mut Connection) -> Result<()> {
        connection.read_until(Command::Receipt, |frame| {
            self.open = self.open.saturating_sub((frame.command == Command::Receipt).into());
            Ok(())
        })
    }
}
