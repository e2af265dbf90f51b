//! Whatever a store holds, reading and deleting it all ends, with an error if need be.
//!
//! The input is the store: `===` follows each key, and `|||` each value.

use std::io;

use memchr::memmem;

use crate::archive;
use crate::model::{Batch, Change, Destination, DuplicateKey, JobKey, JobReader, Page, Read, Timestamp};
use crate::store::memory::MemoryStore;
use crate::store::{Database, Result};

pub fn records(mut input: &[u8]) {
    let store = MemoryStore::default();
    let mut up_to = |separator: &[u8]| {
        let field = input.split_off(..memmem::find(input, separator)?)?.to_vec();
        input = &input[separator.len()..];
        Some(field)
    };
    store.disk().data.extend(std::iter::from_fn(|| up_to(b"===").zip(up_to(b"|||"))));

    archive::salvage(&store, 1, io::sink()).expect("damage does not stop a salvage");
    if let Ok((database, recovered)) = Database::open(Box::new(store.clone())) {
        _ = archive::export(database, recovered, io::sink());
        _ = delete_jobs(&store);
        _ = discard_the_rest(&store);
    }
}

fn delete_jobs(store: &MemoryStore) -> Result<()> {
    let (mut database, _) = Database::open(Box::new(store.clone()))?;
    let all =
        Read::Jobs { reader: JobReader::Scheduler, keys: JobKey::default()..=JobKey::MAX, bytes: 1 << 20 };
    let pages = database.execute(Batch { changes: Vec::new(), reads: vec![all] })?;
    let [Page::Jobs { span, .. }] = &pages[..] else { panic!("{pages:?}") };
    let ids = Read::JobSummaries(span.items.values().map(|job| job.id.clone()).collect());
    database.execute(Batch { changes: Vec::new(), reads: vec![ids] })?;
    let changes = span.items.values().map(|job| Change::DeleteJob(job.id.clone(), job.key())).collect();
    database.execute(Batch { changes, reads: Vec::new() }).map(drop)
}

fn discard_the_rest(store: &MemoryStore) -> Result<()> {
    let (mut database, recovered) = Database::open(Box::new(store.clone()))?;
    let lookup = Read::DedupEntries(vec![DuplicateKey(Destination::queue("a"), "id".into())]);
    let queues = recovered.queues.iter().map(|queue| Change::DiscardQueue(queue.record.id));
    let changes = queues.chain([Change::PruneDedupEntries(Timestamp::MAX)]).collect();
    database.execute(Batch { changes, reads: vec![lookup] })?;
    while database.has_background_work() {
        database.execute(Batch::default())?;
    }
    Ok(())
}
