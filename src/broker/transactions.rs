//! The open transactions, and the steps that wait in them for their COMMIT.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::lookups::{LookupKeys, Lookups};
use super::routing::Duplicate;
use super::scheduler::PendingJob;
use super::sessions::Claim;
use crate::model::{ConnectionId, JobFilter, JobId, Message, Outcome, RequestError, TransactionName};

/// What a transaction or a small step counts for against `limits.transactions`.
const OVERHEAD: usize = 256;

/// The open transactions of each connection that has had one.
#[derive(Default)]
pub struct Transactions(HashMap<ConnectionId, OfConnection>);

#[derive(Default)]
struct OfConnection {
    /// In order, so that a connection's end gives their messages back the same way each time.
    open: BTreeMap<TransactionName, Transaction>,
    bytes: usize,
}

#[derive(Default)]
struct Transaction {
    steps: Vec<PreparedStep>,
    bytes: usize,
}

/// A step that has been accepted. It takes effect at once, or with the rest of its transaction.
pub enum PreparedStep {
    Send(Arc<Message>),
    Schedule(Box<PendingJob>),
    RemoveJob(JobId, Box<JobFilter>),
    /// The step owns the deliveries, so that it is whole even if their subscription ends.
    Settle(Vec<Claim>, Outcome),
    /// A SEND that has turned out to be a duplicate.
    Duplicate(Duplicate),
}

impl PreparedStep {
    /// About how many bytes of memory it holds.
    pub fn size(&self) -> usize {
        match self {
            Self::Send(message) => size_with_members(message),
            Self::Schedule(it) => {
                size_with_members(&it.job.message) + it.job.headers.packed().len() + OVERHEAD
            }
            Self::RemoveJob(id, _) => OVERHEAD + id.0.len(),
            Self::Duplicate(_) => OVERHEAD,
            Self::Settle(claims, outcome) => {
                let reason = if let Outcome::Nack(nack) = outcome { nack.reason.as_deref() } else { None };
                OVERHEAD + reason.map_or(0, str::len) + claims.iter().map(Claim::size).sum::<usize>()
            }
        }
    }

    /// Whether it adds a message or a job.
    pub fn is_addition(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Schedule(_))
    }

    pub fn as_send(&self) -> Option<&Arc<Message>> {
        if let Self::Send(message) = self { Some(message) } else { None }
    }

    pub fn as_scheduled(&self) -> Option<&Message> {
        if let Self::Schedule(pending) = self { Some(&pending.job.message) } else { None }
    }

    /// The deliveries that it rejects.
    pub fn nacked(&self) -> &[Claim] {
        if let Self::Settle(claims, Outcome::Nack(_)) = self { claims } else { &[] }
    }

    /// Takes the deliveries that it settles.
    pub fn take_claims(&mut self) -> Vec<Claim> {
        if let Self::Settle(claims, _) = self { std::mem::take(claims) } else { Vec::new() }
    }
}

/// The size of a message with the names of its composite, which can take far more than the rest.
fn size_with_members(message: &Message) -> usize {
    message.size() + message.destinations().skip(1).map(|member| OVERHEAD + member.name.len()).sum::<usize>()
}

/// Refuses steps in which a job would replace one for another destination.
pub fn check_replacements(steps: &[PreparedStep], lookups: &Lookups) -> Result<(), RequestError> {
    let mut latest = BTreeMap::new();
    let stored = |id| lookups.job(id).cloned();
    for step in steps {
        match step {
            PreparedStep::Schedule(pending) if pending.may_replace => {
                let job = &pending.job;
                let replaced = latest.insert(&job.id, Some(job.summary())).unwrap_or_else(|| stored(&job.id));
                if replaced.is_some_and(|other| !job.message.destinations().eq(&other.destinations)) {
                    // It does not name the other destination, which the user may have no right to know.
                    let (problem, advice) = (
                        "belongs to a job for another destination",
                        "Use another schedule-id, or remove that job first.",
                    );
                    return Err(RequestError::header("schedule-id", &job.id.0, problem, advice));
                }
            }
            PreparedStep::RemoveJob(id, filter) => {
                let job = latest.entry(id).or_insert_with(|| stored(id));
                job.take_if(|job| filter.matches(id, job.key, &job.destinations));
            }
            _ => {}
        }
    }
    Ok(())
}

impl Transactions {
    /// Opens a transaction. All those of a connection may hold `limit` bytes.
    pub fn begin(
        &mut self,
        id: ConnectionId,
        name: TransactionName,
        limit: usize,
    ) -> Result<(), RequestError> {
        let own = self.0.entry(id).or_default();
        if own.open.contains_key(&name) {
            return Err(RequestError::header(
                "transaction",
                &name,
                "is already open",
                "COMMIT or ABORT it first.",
            ));
        }
        own.open.insert(name.clone(), Transaction::default());
        own.grow(&name, OVERHEAD + name.len(), limit)
    }

    pub fn check_open(&mut self, id: ConnectionId, name: &str) -> Result<(), RequestError> {
        self.0.entry(id).or_default().get(name).map(drop)
    }

    /// Adds a step to an open transaction. One that passes the limit is kept all the same, so that the
    /// close that follows the error gives its deliveries back.
    pub fn add(
        &mut self,
        id: ConnectionId,
        name: &str,
        step: PreparedStep,
        limit: usize,
    ) -> Result<(), RequestError> {
        let (own, size) = (self.0.entry(id).or_default(), step.size());
        own.get(name)?.steps.push(step);
        own.grow(name, size, limit)
    }

    /// Closes a transaction, and returns its steps.
    pub fn end(&mut self, id: ConnectionId, name: &str) -> Result<Vec<PreparedStep>, RequestError> {
        let own = self.0.entry(id).or_default();
        own.bytes -= own.get(name)?.bytes;
        Ok(own.open.remove(name).unwrap_or_default().steps)
    }

    /// Closes all of a connection's transactions, and returns the deliveries that they had settled.
    pub fn abandon(&mut self, id: ConnectionId) -> Vec<Claim> {
        let open = self.0.remove(&id).unwrap_or_default().open.into_values();
        open.flat_map(|transaction| transaction.steps).flat_map(|mut step| step.take_claims()).collect()
    }

    /// The messages that a transaction sends.
    pub fn sends(&self, id: ConnectionId, name: &str) -> impl Iterator<Item = &Arc<Message>> + Clone {
        self.steps(id, name).iter().filter_map(PreparedStep::as_send)
    }

    /// Adds to `keys` what has to be looked up before a transaction can commit.
    pub fn add_lookup_keys(&self, id: ConnectionId, name: &str, keys: &mut LookupKeys) {
        for step in self.steps(id, name) {
            match step {
                PreparedStep::Send(message) => keys.add(None, Some(message)),
                PreparedStep::Schedule(it) => {
                    keys.add(it.may_replace.then_some(&it.job.id), Some(&it.job.message))
                }
                PreparedStep::RemoveJob(id, _) => keys.add(Some(id), None),
                PreparedStep::Settle(..) | PreparedStep::Duplicate(_) => {}
            }
        }
    }

    /// The deliveries that open transactions have acknowledged or rejected, with their connections.
    pub fn claims(&self) -> impl Iterator<Item = (ConnectionId, &Claim)> {
        self.0.iter().flat_map(|(&id, own)| {
            let steps = own.open.values().flat_map(|transaction| &transaction.steps);
            let claims = steps
                .flat_map(|step| if let PreparedStep::Settle(claims, _) = step { &claims[..] } else { &[] });
            claims.map(move |claim| (id, claim))
        })
    }

    fn steps(&self, id: ConnectionId, name: &str) -> &[PreparedStep] {
        self.0.get(&id).and_then(|own| own.open.get(name)).map_or(&[], |transaction| &transaction.steps)
    }
}

impl OfConnection {
    fn get(&mut self, name: &str) -> Result<&mut Transaction, RequestError> {
        self.open.get_mut(name).ok_or_else(|| {
            RequestError::header(
                "transaction",
                name,
                "is not open",
                "BEGIN a transaction before you use its name.",
            )
        })
    }

    fn grow(&mut self, name: &str, bytes: usize, limit: usize) -> Result<(), RequestError> {
        self.get(name)?.bytes += bytes;
        self.bytes += bytes;
        if self.bytes > limit {
            let what = "this connection's open transactions are";
            return Err(RequestError::limit(what, "transactions", format_args!("{limit} bytes")));
        }
        Ok(())
    }
}
