//! One connection that receives, checks and acknowledges.

use anyhow::{Context, Result};
use bytes::BytesMut;

use super::connection::{Connection, Received, encode};
use super::options::AckMode;
use super::run::Run;
use super::stamp::Stamp;
use super::tally::Tally;
use crate::protocol::stomp::{Command, Frame, HeadWriter, Version};

pub struct Consumer {
    index: usize,
    connection: Connection,
    batch: Batch,
    tally: Tally,
}

/// The messages of one read.
#[derive(Default)]
struct Batch {
    stamps: Vec<Stamp>,
    acks: BytesMut,
}

impl Batch {
    fn add(&mut self, run: &Run, frame: &Received) -> Result<()> {
        if frame.command != Command::Message {
            return Ok(());
        }
        self.stamps.push(run.recognise(frame.body)?);
        match run.options.ack {
            AckMode::Auto => return Ok(()),
            // A cumulative ACK covers the earlier messages, so only the last is sent.
            AckMode::Client => self.acks.clear(),
            AckMode::ClientIndividual => {}
        }
        let id = frame.header("ack").context("the broker sent a MESSAGE with no ack header")?;
        HeadWriter::new(&mut self.acks, Command::Ack, Version::V1_2).raw("id:").value(id).raw("\n\n\0");
        Ok(())
    }
}

impl Consumer {
    pub fn new(index: usize, connection: Connection) -> Self {
        Self { index, connection, batch: Batch::default(), tally: Tally::default() }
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
            // Ask for no receipt: it could come behind the whole backlog, and no sender waits for it.
            return self.connection.write(&encode(&subscribe));
        }
        self.connection.write(&encode(&subscribe.with("receipt", "subscribed")))?;
        self.connection.read_until(Command::Receipt, |frame| self.batch.add(run, frame))?;
        if self.index == 0 && run.options.destination.is_some() {
            // Read once before anything is sent, so that the run fails now if the queue has other messages.
            self.receive_batch(run)?;
        }
        Ok(())
    }

    pub fn receive(mut self, run: &Run) -> Result<Tally> {
        while !run.stop_receiving.is_raised() {
            self.receive_batch(run).inspect_err(|_| self.leave())?;
        }
        // Go on counting until the receipt, since a duplicate may still be on its way.
        self.connection.disconnect(|frame| self.batch.add(run, frame))?;
        self.count_batch(run)?;
        Ok(self.tally)
    }

    /// Disconnects after a failure, since a broker may charge a lost connection's messages an attempt.
    pub fn leave(&mut self) {
        _ = self.connection.disconnect(|_| Ok(()));
    }

    fn receive_batch(&mut self, run: &Run) -> Result<()> {
        self.connection.read(|frame| self.batch.add(run, frame))?;
        self.count_batch(run)?;
        self.connection.write(&self.batch.acks)?;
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
