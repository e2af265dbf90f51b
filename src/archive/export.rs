//! Writes the contents of a store as an export, reading a page at a time.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::ops::Range;

use super::Error;
use super::lines::{self, Line, VERSION, micros};
use crate::model::{
    Batch, DedupEntry, DuplicateKey, JobKey, JobReader, LaneRecord, Message, Page, QueueId, QueuePage, Read,
    Reader, Recovered, RecoveredQueue, Retry, RetryKey, Role, Seq, lane_of,
};
use crate::store::Database;

const PAGE_BYTES: usize = 1 << 20;
const READER: Reader = Reader::View(0);

struct Exporter<W> {
    database: Database,
    out: W,
}

/// Writes everything that the database holds to `out`, as JSON lines.
pub fn export(database: Database, recovered: Recovered, out: impl Write) -> Result<(), Error> {
    let mut exporter = Exporter { database, out };
    write(&mut exporter.out, &Line::Stompede { export: VERSION, epoch: recovered.epoch })?;
    recovered.queues.iter().try_for_each(|queue| exporter.queue(queue))?;
    recovered.committed.iter().try_for_each(|&queue| exporter.transaction(queue))?;
    exporter.jobs()?;
    let Exporter { database, mut out } = exporter;
    database.each_dedup_entry(|key, entry| write(&mut out, &Line::of_dedup_entry(&key, &entry)))?;
    let network = recovered.membership.map(Line::Network).into_iter();
    network
        .chain(recovered.received.into_iter().map(Line::Received))
        .try_for_each(|line| write(&mut out, &line))?;
    write(&mut out, &Line::End {})?;
    Ok(out.flush()?)
}

/// Writes one line of an export.
pub fn write(out: &mut impl Write, line: &Line) -> Result<(), Error> {
    serde_json::to_writer(&mut *out, line).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}

impl Line {
    pub(super) fn of_message(message: &Message, body: &[u8], redelivered: bool) -> Self {
        let mut line = lines::Message::of(message, body);
        line.redelivered = redelivered.then_some(true);
        Self::Message(line)
    }

    pub(super) fn of_retry(Retry { key, message, attempts, holds_group }: &Retry, body: &[u8]) -> Self {
        let mut line = lines::Message::of(message, body);
        line.retry = Some(lines::Retry {
            due_us: key.due.0,
            failures: attempts.failures,
            last_wait_us: micros(attempts.last_wait),
            holds_group: *holds_group,
        });
        Self::Message(line)
    }

    pub(super) fn of_dedup_entry(DuplicateKey(destination, id): &DuplicateKey, entry: &DedupEntry) -> Self {
        let job = entry.job.as_ref().map(|job| job.0.to_string());
        Self::DuplicateId {
            destination: destination.to_string(),
            id: id.to_string(),
            until_us: entry.until.0,
            job,
        }
    }
}

impl<W: Write> Exporter<W> {
    fn read(&mut self, read: Read) -> Result<Page, Error> {
        Ok(self.database.execute(Batch { changes: Vec::new(), reads: vec![read] })?.remove(0))
    }

    fn queue(&mut self, RecoveredQueue { record, last_values, .. }: &RecoveredQueue) -> Result<(), Error> {
        let Some(line) = record.role.as_ref().and_then(Line::of_role) else { return Ok(()) };
        write(&mut self.out, &line)?;
        let newest: HashMap<_, _> = last_values.iter().map(|(name, value)| (name, value.seq)).collect();
        // Leave out a message that a newer last value has replaced, since the broker would not deliver
        // it.
        let is_current = |seq, message: &Message| {
            !matches!(record.role, Some(Role::Named(_)))
                || message.last_value.as_ref().is_none_or(|name| newest.get(name) == Some(&seq))
        };
        self.retries(record.id, is_current)?;
        record.lanes.iter().try_for_each(|lane| self.lane(record.id, lane, is_current))
    }

    fn retries(&mut self, queue: QueueId, is_current: impl Fn(Seq, &Message) -> bool) -> Result<(), Error> {
        let mut next = Some(RetryKey::default());
        while let Some(from) = next
            && let Page::Queue(.., QueuePage::Retries(span)) =
                self.read(Read::Retries { queue, reader: READER, from, bytes: PAGE_BYTES })?
        {
            next = span.next;
            for retry in span.items.values().filter(|retry| is_current(retry.key.seq, &retry.message)) {
                let body = self.database.read_body(&retry.message.body.content)?;
                write(&mut self.out, &Line::of_retry(retry, &body))?;
            }
        }
        Ok(())
    }

    fn lane(
        &mut self,
        queue: QueueId,
        lane: &LaneRecord,
        is_current: impl Fn(Seq, &Message) -> bool,
    ) -> Result<(), Error> {
        let returned = HashSet::<_>::from_iter(&lane.returned);
        let is_redelivered = |seq| seq < lane.delivery_mark || returned.contains(&seq);
        self.messages(queue, lane_of(lane.next_seq), is_current, is_redelivered)
    }

    fn transaction(&mut self, queue: QueueId) -> Result<(), Error> {
        write(&mut self.out, &Line::Transaction {})?;
        // A start drops the transient sends that it finds, so the import's first start does too.
        self.messages(queue, lane_of(0), |_, _| true, |_| false)
    }

    fn messages(
        &mut self,
        queue: QueueId,
        mut seqs: Range<Seq>,
        is_current: impl Fn(Seq, &Message) -> bool,
        is_redelivered: impl Fn(Seq) -> bool,
    ) -> Result<(), Error> {
        while let Page::Queue(.., QueuePage::Backlog { messages, .. }) =
            self.read(Read::Backlog { queue, reader: READER, seqs: seqs.clone(), bytes: PAGE_BYTES })?
            && let Some((last, _)) = messages.last()
        {
            seqs.start = last + 1;
            for (seq, message) in messages.iter().filter(|(seq, message)| is_current(*seq, message)) {
                let body = self.database.read_body(&message.body.content)?;
                write(&mut self.out, &Line::of_message(message, &body, is_redelivered(*seq)))?;
            }
        }
        Ok(())
    }

    fn jobs(&mut self) -> Result<(), Error> {
        let mut next = Some(JobKey::default());
        while let Some(from) = next
            && let Page::Jobs { span, .. } = self.read(Read::Jobs {
                reader: JobReader::Scheduler,
                keys: from..=JobKey::MAX,
                bytes: PAGE_BYTES,
            })?
        {
            next = span.next;
            for job in span.items.values() {
                let body = self.database.read_body(&job.message.body.content)?;
                write(&mut self.out, &Line::Job(lines::Job::of(job, &body)))?;
            }
        }
        Ok(())
    }
}
