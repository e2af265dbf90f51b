//! The duplicate ids that have been seen, and a list by time from which to forget them.

use std::ops::ControlFlow;

use super::{Result, Store, Writes, key, record};
use crate::model::{DuplicateKey, JobId, Serial, Sighting, Timestamp};

const PER_PRUNE: usize = 1024;

type SightingRecord<'a> = (u64, Option<&'a str>);

pub fn put(id: &DuplicateKey, Sighting { until, job }: &Sighting, unique: Serial, writes: &mut Writes) {
    let record: SightingRecord = (until.0, job.as_ref().map(|job| &*job.0));
    writes.insert(key::sighting(id), Some(record::encode(&record)));
    writes.insert(key::sighting_end(*until, unique), Some(key::sighting(id)));
}

pub fn get(store: &dyn Store, id: &DuplicateKey) -> Result<Option<Sighting>> {
    store.get(&key::sighting(id))?.as_deref().map(decode).transpose()
}

fn decode(mut value: &[u8]) -> Result<Sighting> {
    let (until, job): SightingRecord = record::take(&mut value)?;
    Ok(Sighting { until: Timestamp(until), job: job.map(|job| JobId(job.into())) })
}

/// Forgets some of those whose window has ended, and returns whether that was all of them.
pub fn prune(store: &dyn Store, now: Timestamp, writes: &mut Writes) -> Result<bool> {
    let mut ended = Vec::new();
    store.scan(key::SIGHTING_ENDS.into()..key::sighting_end(now, Serial::MAX), &mut |end, sighting| {
        ended.push((end.to_vec(), sighting.to_vec()));
        Ok(if ended.len() < PER_PRUNE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    let is_all = ended.len() < PER_PRUNE;
    for (end, sighting) in ended {
        // The id may have been seen again since, and then has a new window.
        if store.get(&sighting)?.as_deref().map(decode).transpose()?.is_some_and(|last| last.until <= now) {
            writes.insert(sighting, None);
        }
        writes.insert(end, None);
    }
    Ok(is_all)
}
