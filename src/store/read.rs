//! Answers the broker's reads.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::key::{self, Fields};
use super::pack::Unpacker;
use super::sighting::Sightings;
use super::{Key, Result, Store, chunk, record};
use crate::model::{Job, JobId, JobKey, Page, Place, QueueId, QueuePage, Read, Span};

pub fn answer(store: &dyn Store, sightings: &Sightings, read: Read, unpacker: &mut Unpacker) -> Result<Page> {
    Ok(match read {
        Read::Backlog { queue, reader, seqs, bytes } => {
            let from = seqs.start;
            Page::Queue(
                queue,
                reader,
                QueuePage::Backlog { from, messages: chunk::read(store, queue, seqs, bytes, unpacker)? },
            )
        }
        Read::Retries { queue, reader, from, bytes } => {
            let range = key::retry(queue, from)..key::section(queue, key::RETRIES + 1);
            let decode =
                |key, value: &[u8]| record::decode_retry(key, value).map(|it| (it.message.size(), it));
            let span = span(store, from, range, bytes, |key| Fields(key).retry_key(), decode)?;
            Page::Queue(queue, reader, QueuePage::Retries(span))
        }
        Read::Parked { queue, places, bytes } => parked(store, queue, places, bytes, unpacker)?,
        Read::Jobs { reader, keys, bytes } => {
            let start = key::job(*keys.start());
            let range = start.clone()..key::after(&key::job(*keys.end())).max(start);
            let decode = |key: JobKey, value: &[u8]| {
                record::decode_job(key.serial, value).map(|job| (job.message.size(), Arc::new(job)))
            };
            Page::Jobs {
                reader,
                span: span(store, *keys.start(), range, bytes, |key| Fields(key).job_key(), decode)?,
            }
        }
        Read::Job { reader, id } => Page::Job { reader, job: job(store, &id)?.map(Arc::new) },
        Read::Sightings(keys) => {
            let find = |key| sightings.get(store, &key).map(|found| (key, found));
            Page::Sightings(keys.into_iter().map(find).collect::<Result<_>>()?)
        }
        Read::JobSummaries(ids) => {
            let summarise = |id: JobId| job(store, &id).map(|job| (id, job.map(|job| job.summary())));
            Page::JobSummaries(ids.into_iter().map(summarise).collect::<Result<_>>()?)
        }
    })
}

/// `decode` gives an item and its size.
fn span<K: Ord + Copy, V>(
    store: &dyn Store,
    from: K,
    range: Range<Key>,
    bytes: usize,
    parse_key: impl Fn(&[u8]) -> Result<K>,
    decode: impl Fn(K, &[u8]) -> Result<(usize, V)>,
) -> Result<Span<K, V>> {
    let (mut items, mut total, mut rest) = (BTreeMap::new(), 0, None);
    store.scan(range.clone(), &mut |stored_key, value| {
        let key = parse_key(stored_key)?;
        let (size, item) = decode(key, value)?;
        items.insert(key, item);
        total += size;
        rest = (total >= bytes).then(|| key::after(stored_key));
        Ok(if rest.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let next = rest.map_or(Ok(Vec::new()), |start| store.keys(start..range.end, 1))?;
    Ok(Span { from, items, next: next.first().map(|key| parse_key(key)).transpose()? })
}

fn parked(
    store: &dyn Store,
    queue: QueueId,
    places: Vec<Place>,
    bytes: usize,
    unpacker: &mut Unpacker,
) -> Result<Page> {
    let (mut messages, mut retries, mut total) = (Vec::new(), Vec::new(), 0);
    for place in places {
        total += match place {
            Place::Backlog(seq) => messages.push_mut(chunk::get(store, queue, seq, unpacker)?).1.size(),
            Place::Retry(key) => {
                let value = store.get(&key::retry(queue, key))?.ok_or_else(chunk::lost)?;
                retries.push_mut(record::decode_retry(key, &value)?).message.size()
            }
        };
        if total >= bytes {
            break;
        }
    }
    Ok(Page::Parked { queue, messages, retries })
}

fn job(store: &dyn Store, id: &JobId) -> Result<Option<Job>> {
    let Some(key) = store.get(&key::job_index(id))?.or(id.home().map(key::job)) else { return Ok(None) };
    let job = store.get(&key)?.map(|value| record::decode_job(Fields(&key).serial()?, &value)).transpose()?;
    Ok(job.filter(|job| job.id == *id))
}
