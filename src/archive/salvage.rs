//! Writes the intact records of a damaged store as an export.

use std::io::Write;

use super::Error;
use super::export::write;
use super::lines::{Job, Line, VERSION};
use crate::model::{Epoch, Message};
use crate::store::{Finding, Store, audit_store, read_body};

/// Writes what an audit of `store` finds to `out`. No id in the store may have a later epoch than
/// `epoch`.
pub fn salvage(store: &dyn Store, epoch: Epoch, mut out: impl Write) -> Result<(), Error> {
    write(&mut out, &Line::Stompede { export: VERSION, epoch })?;
    let body = |message: &Message| read_body(store, &message.body.content);
    audit_store(store, |finding| {
        let line = match finding {
            Finding::Queue(role) => Line::of_role(&role),
            Finding::Transaction => Some(Line::Transaction {}),
            Finding::Message { message, redelivered } => {
                Some(Line::of_message(&message, &body(&message)?, redelivered))
            }
            Finding::Retry(retry) => Some(Line::of_retry(&retry, &body(&retry.message)?)),
            Finding::Job(job) => Some(Line::Job(Job::of(&job, &body(&job.message)?))),
            Finding::DedupEntry(key, entry) => Some(Line::of_dedup_entry(&key, &entry)),
            Finding::Membership(membership) => Some(Line::Network(membership)),
            Finding::ReceivedStamps(received) => Some(Line::Received(received)),
            Finding::Discrepancy(_) => None,
        };
        line.map_or(Ok(()), |line| write(&mut out, &line))
    })?;
    write(&mut out, &Line::End {})?;
    Ok(out.flush()?)
}
