//! One connection that receives, checks and acknowledges.

use anyhow::{Context, Result};

use super::frame::RawFrame;
use super::link::{Link, encode};
use super::options::AckMode;
use super::run::Run;
use super::stamp::Stamp;
use super::tally::Tally;
use crate::protocol::stomp::{Command, Frame};

pub struct Consumer {
    index: usize,
    link: Link,
    batch: Batch,
    tally: Tally,
}

/// The messages of one read.
#[derive(Default)]
struct Batch {
    stamps: Vec<Stamp>,
    acks: Vec<u8>,
}

impl Batch {
    fn add(&mut self, run: &Run, frame: &RawFrame) -> Result<()> {
        if frame.command != b"MESSAGE" {
            return Ok(());
        }
        self.stamps.push(run.recognise(frame.body)?);
        match run.options.ack {
            AckMode::Auto => return Ok(()),
            // The last one covers the others.
            AckMode::Client => self.acks.clear(),
            AckMode::ClientIndividual => {}
        }
        self.acks.extend_from_slice(b"ACK\nid:");
        self.acks.extend_from_slice(frame.ack.context("the broker sent a MESSAGE with no ack header")?);
        self.acks.extend_from_slice(b"\n\n\0");
        Ok(())
    }
}

impl Consumer {
    pub fn new(index: usize, link: Link) -> Self {
        Self { index, link, batch: Batch::default(), tally: Tally::default() }
    }

    pub fn subscribe(&mut self, run: &Run) -> Result<()> {
        let prefetch = run.options.prefetch.to_string();
        let subscribe = Frame::new(Command::Subscribe)
            .with("id", "bench")
            .with("destination", &run.destination)
            .with("ack", run.options.ack.name())
            .with("activemq.prefetchSize", &prefetch)
            .with("prefetch-count", &prefetch);
        if run.options.is_drain() {
            // Messages may come ahead of a receipt, and no sender waits for one.
            return self.link.write(&encode(&subscribe));
        }
        self.link.write(&encode(&subscribe.with("receipt", "subscribed")))?;
        self.link.read_until("RECEIPT", |frame| self.batch.add(run, frame))?;
        if self.index == 0 && run.options.destination.is_some() {
            // Gives a queue that is in use a moment to show it, before anything is sent there.
            self.receive_batch(run)?;
        }
        Ok(())
    }

    pub fn receive(mut self, run: &Run) -> Result<Tally> {
        while !run.stop_receiving.is_raised() {
            self.receive_batch(run).inspect_err(|_| self.leave())?;
        }
        // A double may still be on its way.
        self.link.disconnect(|frame| self.batch.add(run, frame))?;
        self.count_batch(run)?;
        Ok(self.tally)
    }

    /// Says goodbye after a failure, since a broker may charge a lost connection's messages an attempt.
    pub fn leave(&mut self) {
        _ = self.link.disconnect(|_| Ok(()));
    }

    fn receive_batch(&mut self, run: &Run) -> Result<()> {
        self.link.read(|frame| self.batch.add(run, frame))?;
        self.count_batch(run)?;
        self.link.write(&self.batch.acks)?;
        self.batch.acks.clear();
        Ok(())
    }

    fn count_batch(&mut self, run: &Run) -> Result<()> {
        let now = run.clock.now();
        self.tally.doubled += run.count_doubles(self.index, &self.batch.stamps)?;
        self.batch.stamps.drain(..).for_each(|stamp| self.tally.record(stamp.due, now));
        Ok(())
    }
}
