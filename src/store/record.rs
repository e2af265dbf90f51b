//! The values of the stored format, encoded with postcard.
//!
//! These types define the format, and are kept apart from the model so that the model can change freely.
//! Fields and variants are identified by position: a new variant at the end of an enum is the one change
//! that leaves old data readable.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Result, damaged};
use crate::model::{
    self, Attempts, Body, BodyKind, BrokerName, ConnectionId, Count, CreditId, Cron, DeadLetterQueue,
    Destination, DurableName, Filter, ForwardingHeader, Headers, Job, JobId, Kind, Message, MessageId,
    Pattern, Persistence, QueueId, Recurrence, Redelivery, Retry, RetryKey, Serial, Series, Stamp,
    Subscriber, Timestamp, Timetable, Zone,
};
use crate::selector::Selector;

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    append(record, &mut out);
    out
}

pub fn append(record: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(record, out).expect("a record is plain data, and a vector takes any length");
}

/// Reads a record off the start of `input`.
pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T> {
    let (record, rest) = postcard::take_from_bytes(input).map_err(damaged)?;
    *input = rest;
    Ok(record)
}

/// Encodes one of the network's records, which are stored as JSON.
pub fn encode_json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("a record is plain data")
}

pub fn decode_json<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(damaged)
}

#[derive(Serialize, Deserialize)]
struct DestinationRecord<'a> {
    is_topic: bool,
    owner: Option<(u32, u64)>,
    name: &'a str,
}

impl<'a> From<&'a Destination> for DestinationRecord<'a> {
    fn from(Destination { kind, owner, name }: &'a Destination) -> Self {
        Self {
            is_topic: *kind == Kind::Topic,
            owner: owner.map(|owner| (owner.0.epoch, owner.0.number)),
            name,
        }
    }
}

impl From<DestinationRecord<'_>> for Destination {
    fn from(DestinationRecord { is_topic, owner, name }: DestinationRecord) -> Self {
        let owner = owner.map(|(epoch, number)| ConnectionId(Serial { epoch, number }));
        Self { kind: if is_topic { Kind::Topic } else { Kind::Queue }, owner, name: name.into() }
    }
}

/// Where in a pack a shared body is.
#[derive(Clone, Copy)]
pub struct Packed {
    pub pack: Serial,
    pub offset: usize,
    pub length: usize,
}

/// The stored form of a message without its body. The body follows as raw bytes, unless it is in a pack.
///
/// The format has properties only as text, and tells only text bodies from binary ones.
#[derive(Serialize, Deserialize)]
struct MessageHead<'a> {
    id: (u32, u64),
    destination: DestinationRecord<'a>,
    timestamp: u64,
    attributes: Vec<Attribute<'a>>,
    headers: &'a str,
    body_bytes: usize,
}

/// A field in which a message differs from the default. Durations are in microseconds.
#[derive(Serialize, Deserialize)]
enum Attribute<'a> {
    Transient,
    RequestedPersistent,
    Binary,
    DeadLetter,
    Expires(u64),
    Priority(u8),
    Group(&'a str),
    Delay(u64),
    Multiplier(f64),
    MaxDelay(u64),
    Limit(Option<u64>),
    Jitter(f64),
    Ordered(bool),
    OnAbort(bool),
    DeadLetterQueue(&'a str),
    Sender(u32, u64),
    LastValue(&'a str),
    AlsoTo(Vec<DestinationRecord<'a>>),
    Entered(u64),
    /// The pack's serial, and the body's offset in it.
    Packed(u32, u64, usize),
    ForwardingHeader(ForwardingRecord),
}

#[derive(Serialize, Deserialize)]
struct ForwardingRecord {
    origin: u64,
    targets: Vec<u64>,
    stamp: (u64, u64),
    hops: u8,
    credit: Option<(u64, u64)>,
    redelivered: bool,
    failures: u32,
}

impl From<&ForwardingHeader> for ForwardingRecord {
    fn from(
        &ForwardingHeader { origin, ref targets, stamp, hops, credit, redelivered, failures }: &ForwardingHeader,
    ) -> Self {
        let targets = targets.iter().map(|target| target.0).collect();
        let credit = credit.map(|credit| (credit.demand, credit.round));
        Self {
            origin: origin.0,
            targets,
            stamp: (stamp.run, stamp.number),
            hops,
            credit,
            redelivered,
            failures,
        }
    }
}

impl From<ForwardingRecord> for ForwardingHeader {
    fn from(record: ForwardingRecord) -> Self {
        let ForwardingRecord { origin, targets, stamp: (run, number), hops, credit, redelivered, failures } =
            record;
        let targets = targets.into_iter().map(BrokerName).collect();
        let credit = credit.map(|(demand, round)| CreditId { demand, round });
        Self {
            origin: BrokerName(origin),
            targets,
            stamp: Stamp { run, number },
            hops,
            credit,
            redelivered,
            failures,
        }
    }
}

/// Appends a message to `out`. If its body is `packed`, only the reference to that is written.
pub fn put_message(message: &Message, packed: Option<Packed>, out: &mut Vec<u8>) {
    let mut attributes = Vec::new();
    let mut add = |attribute: Option<_>| attribute.into_iter().for_each(|it| attributes.push(it));
    add((message.persistence == Persistence::Transient).then_some(Attribute::Transient));
    add((message.persistence == Persistence::Requested).then_some(Attribute::RequestedPersistent));
    add(message.body.is_binary().then_some(Attribute::Binary));
    add(message.dead_letter.then_some(Attribute::DeadLetter));
    add(message.expires.map(|expires| Attribute::Expires(expires.0)));
    add((message.priority != Message::DEFAULT_PRIORITY).then_some(Attribute::Priority(message.priority)));
    add((message.entered != message.timestamp).then_some(Attribute::Entered(message.entered.0)));
    add(message.group.as_deref().map(Attribute::Group));
    add(message.sender.map(|ConnectionId(sender)| Attribute::Sender(sender.epoch, sender.number)));
    add(message.last_value.as_deref().map(Attribute::LastValue));
    add(message.also_to.as_ref().map(|more| Attribute::AlsoTo(more.iter().map(Into::into).collect())));
    add(message.forwarding.as_deref().map(|forwarding| Attribute::ForwardingHeader(forwarding.into())));
    add(packed.map(|Packed { pack, offset, .. }| Attribute::Packed(pack.epoch, pack.number, offset)));
    if let Some(settings) = &message.redelivery {
        add(settings.delay.map(micros).map(Attribute::Delay));
        add(settings.multiplier.map(Attribute::Multiplier));
        add(settings.max_delay.map(micros).map(Attribute::MaxDelay));
        add(settings.limit.map(finite).map(Attribute::Limit));
        add(settings.jitter.map(Attribute::Jitter));
        add(settings.ordered.map(Attribute::Ordered));
        add(settings.on_abort.map(Attribute::OnAbort));
        add(settings.dead_letter.as_ref().map(|queue| Attribute::DeadLetterQueue(&queue.0)));
    }
    let head = MessageHead {
        id: (message.id.0.epoch, message.id.0.number),
        destination: (&message.destination).into(),
        timestamp: message.timestamp.0,
        attributes,
        headers: message.properties.as_text().packed(),
        body_bytes: message.body.len(),
    };
    append(&head, out);
    if packed.is_none() {
        out.extend_from_slice(&message.body.bytes);
    }
}

/// A stored message that has been found, but not yet copied out.
pub struct MessageRecord<'a>(MessageHead<'a>, &'a [u8]);

impl<'a> MessageRecord<'a> {
    pub fn take(input: &mut &'a [u8]) -> Result<Self> {
        let head: MessageHead = take(input)?;
        let mut record = Self(head, &[]);
        if record.packed().is_none() {
            record.1 =
                input.split_off(..record.0.body_bytes).ok_or_else(|| damaged("a body is cut short"))?;
        }
        Ok(record)
    }

    /// The body's location, if it is in a pack. [`Self::into_message`] then leaves the body empty.
    pub fn packed(&self) -> Option<Packed> {
        self.0.attributes.iter().find_map(|attribute| match *attribute {
            Attribute::Packed(epoch, number, offset) => {
                Some(Packed { pack: Serial { epoch, number }, offset, length: self.0.body_bytes })
            }
            _ => None,
        })
    }

    pub fn into_message(self) -> Message {
        let Self(MessageHead { id: (epoch, number), destination, timestamp, attributes, headers, .. }, body) =
            self;
        let mut message = Message {
            id: MessageId(Serial { epoch, number }),
            properties: Headers::from_packed(headers).into(),
            body: Body::text(Bytes::copy_from_slice(body)),
            ..Message::new(destination.into(), Timestamp(timestamp))
        };
        let mut settings = Redelivery::default();
        for attribute in attributes {
            match attribute {
                Attribute::Transient => message.persistence = Persistence::Transient,
                Attribute::RequestedPersistent => message.persistence = Persistence::Requested,
                Attribute::Binary => message.body.kind = BodyKind::Bytes,
                Attribute::DeadLetter => message.dead_letter = true,
                Attribute::Expires(instant) => message.expires = Some(Timestamp(instant)),
                Attribute::Priority(priority) => message.priority = priority,
                Attribute::Group(group) => message.group = Some(group.into()),
                Attribute::Sender(epoch, number) => {
                    message.sender = Some(ConnectionId(Serial { epoch, number }))
                }
                Attribute::LastValue(name) => message.last_value = Some(name.into()),
                Attribute::AlsoTo(more) => {
                    message.also_to = Some(more.into_iter().map(Destination::from).collect())
                }
                Attribute::Entered(instant) => message.entered = Timestamp(instant),
                Attribute::Packed(..) => {}
                Attribute::ForwardingHeader(forwarding) => {
                    message.forwarding = Some(Arc::new(forwarding.into()))
                }
                Attribute::Delay(delay) => settings.delay = Some(Duration::from_micros(delay)),
                Attribute::Multiplier(multiplier) => settings.multiplier = Some(multiplier),
                Attribute::MaxDelay(delay) => settings.max_delay = Some(Duration::from_micros(delay)),
                Attribute::Limit(limit) => settings.limit = Some(count(limit)),
                Attribute::Jitter(jitter) => settings.jitter = Some(jitter),
                Attribute::Ordered(ordered) => settings.ordered = Some(ordered),
                Attribute::OnAbort(on_abort) => settings.on_abort = Some(on_abort),
                Attribute::DeadLetterQueue(name) => settings.dead_letter = Some(DeadLetterQueue(name.into())),
            }
        }
        message.redelivery = (settings != Redelivery::default()).then(|| Arc::new(settings));
        message
    }
}

#[derive(Serialize, Deserialize)]
struct QueueRecord<'a> {
    #[serde(borrow)]
    role: Role<'a>,
    lanes: Vec<LaneRecord>,
    retries: u64,
    bytes: u64,
    may_expire: bool,
    holds_dead_letters: bool,
    idle_since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct LaneRecord {
    next_seq: u64,
    messages: u64,
    delivery_mark: u64,
    returned: Vec<u64>,
    groups_below: u64,
    since: u64,
}

#[derive(Serialize, Deserialize)]
enum Role<'a> {
    /// A queue whose contents are to be deleted. It was discarded, or it is private and was left when the
    /// broker last stopped.
    Garbage,
    Named(&'a str),
    Durable {
        client_id: Option<&'a str>,
        name: &'a str,
        topics: Vec<&'a str>,
        selector: Option<&'a str>,
        user: Option<&'a str>,
        hides_advisories: bool,
    },
    Outbox(u64),
}

/// The record of a queue whose contents are to be deleted.
pub fn encode_garbage_queue() -> Vec<u8> {
    encode(&QueueRecord {
        role: Role::Garbage,
        lanes: Vec::new(),
        retries: 0,
        bytes: 0,
        may_expire: false,
        holds_dead_letters: false,
        idle_since: None,
    })
}

pub fn encode_queue(queue: &model::QueueRecord) -> Vec<u8> {
    let role = match &queue.role {
        Some(model::Role::Named(destination)) => Role::Named(&destination.name),
        Some(model::Role::Subscription {
            topics,
            filter,
            subscriber: Subscriber::Durable { name: durable, user },
        }) => Role::Durable {
            client_id: durable.client_id.as_deref(),
            name: &durable.name,
            topics: topics.iter().map(|topic| &*topic.0.name).collect(),
            selector: filter.selector.as_deref().map(Selector::text),
            user: user.as_deref(),
            hides_advisories: filter.hides_advisories,
        },
        Some(model::Role::Outbox(peer)) => Role::Outbox(peer.0),
        _ => return encode_garbage_queue(),
    };
    let lanes = queue.lanes.iter().cloned().map(|lane| {
        let model::LaneRecord { next_seq, messages, delivery_mark, returned, groups_below, since } = lane;
        LaneRecord { next_seq, messages, delivery_mark, returned, groups_below, since: since.0 }
    });
    let model::QueueRecord { retries, bytes, may_expire, holds_dead_letters, idle_since, .. } = *queue;
    encode(&QueueRecord {
        role,
        lanes: lanes.collect(),
        retries,
        bytes,
        may_expire,
        holds_dead_letters,
        idle_since: idle_since.map(|since| since.0),
    })
}

pub fn decode_queue(id: QueueId, mut value: &[u8]) -> Result<model::QueueRecord> {
    let QueueRecord { role, lanes, retries, bytes, may_expire, holds_dead_letters, idle_since } =
        take(&mut value)?;
    let role = match role {
        Role::Garbage => None,
        Role::Outbox(peer) => Some(model::Role::Outbox(BrokerName(peer))),
        Role::Named(name) => Some(model::Role::Named(Destination::queue(name))),
        Role::Durable { client_id, name, topics, selector, user, hides_advisories } => {
            Some(model::Role::Subscription {
                topics: topics.into_iter().map(|topic| Pattern(Destination::topic(topic))).collect(),
                filter: Filter {
                    selector: selector
                        .map(Selector::parse_stored)
                        .transpose()
                        .map_err(damaged)?
                        .map(Arc::new),
                    not_from: None,
                    hides_advisories,
                },
                subscriber: Subscriber::Durable {
                    name: DurableName { client_id: client_id.map(Into::into), name: name.into() },
                    user: user.map(Into::into),
                },
            })
        }
    };
    let lanes = lanes.into_iter().map(
        |LaneRecord { next_seq, messages, delivery_mark, returned, groups_below, since }| model::LaneRecord {
            next_seq,
            messages,
            delivery_mark,
            returned,
            groups_below,
            since: Timestamp(since),
        },
    );
    Ok(model::QueueRecord {
        id,
        role,
        lanes: lanes.collect(),
        retries,
        bytes,
        may_expire,
        holds_dead_letters,
        idle_since: idle_since.map(Timestamp),
    })
}

/// The stored form of a retry, which its message follows.
#[derive(Serialize, Deserialize)]
struct RetryHead {
    failures: u32,
    last_wait: u64,
    holds_group: bool,
}

pub fn encode_retry(Retry { message, attempts, holds_group, .. }: &Retry) -> Vec<u8> {
    let head = RetryHead {
        failures: attempts.failures,
        last_wait: micros(attempts.last_wait),
        holds_group: *holds_group,
    };
    let mut out = encode(&head);
    put_message(message, None, &mut out);
    out
}

pub fn decode_retry(key: RetryKey, mut value: &[u8]) -> Result<Retry> {
    let RetryHead { failures, last_wait, holds_group } = take(&mut value)?;
    let attempts = Attempts { failures, last_wait: Duration::from_micros(last_wait) };
    Ok(Retry {
        key,
        message: Arc::new(MessageRecord::take(&mut value)?.into_message()),
        attempts,
        holds_group,
    })
}

/// A due time, and the number of repeats after it, or `None` if they go on for ever.
type SeriesRecord = (u64, Option<u64>);

/// The stored form of a job, which its message follows.
#[derive(Serialize, Deserialize)]
struct JobHead<'a> {
    id: &'a str,
    headers: &'a str,
    period: u64,
    series: Vec<SeriesRecord>,
    recurrence: Option<RecurrenceRecord<'a>>,
}

#[derive(Serialize, Deserialize)]
struct RecurrenceRecord<'a> {
    cron: &'a str,
    zone: &'a str,
    offset: u64,
    next: SeriesRecord,
}

pub fn encode_job(Job { id, timetable, message, headers, .. }: &Job) -> Vec<u8> {
    let series = |series: &Series| (series.due.0, finite(series.repeat));
    let mut out = encode(&JobHead {
        id: &id.0,
        headers: headers.packed(),
        period: micros(timetable.period),
        series: timetable.series.iter().map(series).collect(),
        recurrence: timetable.recurrence.as_deref().map(|Recurrence { cron, offset, next }| {
            RecurrenceRecord {
                cron: cron.text(),
                zone: cron.zone().name(),
                offset: micros(*offset),
                next: series(next),
            }
        }),
    });
    put_message(message, None, &mut out);
    out
}

pub fn decode_job(serial: Serial, mut value: &[u8]) -> Result<Job> {
    let head: JobHead = take(&mut value)?;
    let series = |(due, repeat): SeriesRecord| Series { due: Timestamp(due), repeat: count(repeat) };
    let recurrence = head.recurrence.map(|RecurrenceRecord { cron, zone, offset, next }| -> Result<_> {
        let zone =
            Zone::parse(zone).map_err(|problem| damaged(format_args!("a job's zone {zone} {problem}")))?;
        let cron = Arc::new(Cron::parse(cron, zone).map_err(damaged)?);
        Ok(Box::new(Recurrence { cron, offset: Duration::from_micros(offset), next: series(next) }))
    });
    Ok(Job {
        id: JobId(head.id.into()),
        serial,
        timetable: Timetable {
            period: Duration::from_micros(head.period),
            series: head.series.into_iter().map(series).collect(),
            recurrence: recurrence.transpose()?,
        },
        message: Arc::new(MessageRecord::take(&mut value)?.into_message()),
        headers: Headers::from_packed(head.headers),
    })
}

fn micros(duration: Duration) -> u64 {
    (Timestamp::ZERO + duration).0
}

fn finite(count: Count) -> Option<u64> {
    match count {
        Count::Finite(count) => Some(count),
        Count::Unlimited => None,
    }
}

fn count(finite: Option<u64>) -> Count {
    finite.map_or(Count::Unlimited, Count::Finite)
}
