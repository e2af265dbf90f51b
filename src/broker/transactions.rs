//! The open transactions, and the steps that wait in them for their commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::lookups::{LookupKeys, Lookups};
use super::routing::Duplicate;
use super::scheduler::PendingJob;
use super::sessions::Claim;
use crate::model::{
    BrokerError, ConnectionId, JobFilter, JobId, Limit, Message, Outcome, SessionId, TransactionId,
};

/// What a transaction or a small step counts for against `limits.transactions`.
const OVERHEAD: usize = 256;

/// The open transactions of each connection that has had one.
#[derive(Default)]
pub struct Transactions(HashMap<ConnectionId, OfConnection>);

#[derive(Default)]
struct OfConnection {
    /// In order, so that a connection's end gives their messages back the same way each time.
    open: BTreeMap<TransactionId, Transaction>,
    bytes: usize,
}

#[derive(Default)]
struct Transaction {
    steps: Vec<PreparedStep>,
    bytes: usize,
    /// A step has been refused, so that it can only be aborted.
    has_failed: bool,
}

/// A step that has been accepted. It takes effect at once, or with the rest of its transaction.
pub enum PreparedStep {
    Send(Arc<Message>),
    Schedule(Box<PendingJob>),
    RemoveJob(JobId, Box<JobFilter>),
    /// The step owns the deliveries, so that it is whole even if their subscription ends.
    Settle(Vec<Claim>, Outcome),
    /// A send that has turned out to be a duplicate.
    Duplicate(Duplicate),
}

impl PreparedStep {
    /// The bytes that it counts for against `limits.transactions`.
    pub fn size(&self) -> usize {
        match self {
            Self::Send(message) => size_with_members(message),
            Self::Schedule(it) => {
                size_with_members(&it.job.message) + it.job.headers.packed().len() + OVERHEAD
            }
            Self::RemoveJob(id, _) => OVERHEAD + id.0.len(),
            Self::Duplicate(_) => OVERHEAD,
            Self::Settle(claims, outcome) => {
                let reason = outcome.failure().and_then(|failure| failure.reason.as_deref());
                OVERHEAD + reason.map_or(0, str::len) + claims.iter().map(Claim::size).sum::<usize>()
            }
        }
    }

    /// Its size, without the part of a large body that is stored already.
    pub fn unstored_size(&self) -> usize {
        let message = self.as_send().map(Arc::as_ref).or(self.as_scheduled());
        self.size() - message.map_or(0, |message| message.size() - message.unstored_size())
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

    /// The deliveries that it may write again, as retries or dead letters.
    pub fn rewritten(&self) -> &[Claim] {
        match self {
            Self::Settle(claims, Outcome::Retry(_) | Outcome::Reject(_) | Outcome::Expire) => claims,
            _ => &[],
        }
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
pub fn check_replacements(steps: &[PreparedStep], lookups: &Lookups) -> Result<(), BrokerError> {
    let mut latest = BTreeMap::new();
    let stored = |id| lookups.job(id).cloned();
    for step in steps {
        match step {
            PreparedStep::Schedule(pending) if pending.may_replace => {
                let job = &pending.job;
                let replaced = latest.insert(&job.id, Some(job.summary())).unwrap_or_else(|| stored(&job.id));
                if replaced.is_some_and(|other| !job.message.destinations().eq(&other.destinations)) {
                    return Err(BrokerError::JobIdInUse(job.id.clone()));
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
    pub fn begin(&mut self, id: ConnectionId, name: TransactionId, limit: usize) -> Result<(), BrokerError> {
        let (own, bytes) = (self.0.entry(id).or_default(), OVERHEAD + name.name.len());
        if own.open.contains_key(&name) {
            return Err(BrokerError::TransactionIsOpen(name));
        }
        own.check_room(bytes, limit)?;
        own.bytes += bytes;
        own.open.insert(name, Transaction { bytes, ..Transaction::default() });
        Ok(())
    }

    /// Checks that a transaction is open, and that none of its steps has been refused.
    pub fn check_usable(&self, id: ConnectionId, name: &TransactionId) -> Result<(), BrokerError> {
        match self.0.get(&id).and_then(|own| own.open.get(name)) {
            None => Err(BrokerError::UnknownTransaction(name.clone())),
            Some(transaction) if transaction.has_failed => Err(BrokerError::TransactionFailed(name.clone())),
            Some(_) => Ok(()),
        }
    }

    /// Checks that a connection's transactions stay within `limit` bytes with one more step.
    pub fn check_room(&self, id: ConnectionId, step: &PreparedStep, limit: usize) -> Result<(), BrokerError> {
        self.0[&id].check_room(step.size(), limit)
    }

    /// Adds a step to a transaction, which must be open.
    pub fn add(&mut self, id: ConnectionId, name: &TransactionId, step: PreparedStep) {
        let (own, size) = (self.0.entry(id).or_default(), step.size());
        let transaction = own.open.get_mut(name).expect("it has been checked");
        transaction.steps.push(step);
        transaction.bytes += size;
        own.bytes += size;
    }

    /// Keeps a transaction from committing, because one of its steps has been refused. A client that does not
    /// wait for each result would otherwise commit the rest without it.
    pub fn fail(&mut self, id: ConnectionId, name: &TransactionId) {
        if let Some(transaction) = self.0.get_mut(&id).and_then(|own| own.open.get_mut(name)) {
            transaction.has_failed = true;
        }
    }

    /// Closes a transaction, and returns its steps.
    pub fn end(&mut self, id: ConnectionId, name: &TransactionId) -> Result<Vec<PreparedStep>, BrokerError> {
        let own = self.0.entry(id).or_default();
        let transaction =
            own.open.remove(name).ok_or_else(|| BrokerError::UnknownTransaction(name.clone()))?;
        own.bytes -= transaction.bytes;
        Ok(transaction.steps)
    }

    /// Closes all of a session's transactions, and returns the deliveries that they had settled.
    pub fn abandon_session(&mut self, id: ConnectionId, session: SessionId) -> Vec<Claim> {
        let Some(own) = self.0.get_mut(&id) else { return Vec::new() };
        let later = own.open.range(TransactionId { session, name: "".into() }..).map(|(name, _)| name);
        let names = Vec::from_iter(later.take_while(|name| name.session == session).cloned());
        let steps = names.iter().flat_map(|name| self.end(id, name).unwrap_or_default());
        steps.flat_map(|mut step| step.take_claims()).collect()
    }

    /// Closes all of a connection's transactions, and returns the deliveries that they had settled.
    pub fn abandon(&mut self, id: ConnectionId) -> Vec<Claim> {
        let open = self.0.remove(&id).unwrap_or_default().open.into_values();
        open.flat_map(|transaction| transaction.steps).flat_map(|mut step| step.take_claims()).collect()
    }

    /// The messages that a transaction sends.
    pub fn sends(
        &self,
        id: ConnectionId,
        name: &TransactionId,
    ) -> impl Iterator<Item = &Arc<Message>> + Clone {
        self.steps(id, name).iter().filter_map(PreparedStep::as_send)
    }

    /// Adds to `keys` what has to be looked up before a transaction can commit.
    pub fn add_lookup_keys(&self, id: ConnectionId, name: &TransactionId, keys: &mut LookupKeys) {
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

    /// The deliveries that open transactions have settled, with their connections.
    pub fn claims(&self) -> impl Iterator<Item = (ConnectionId, &Claim)> {
        self.0.iter().flat_map(|(&id, own)| {
            let steps = own.open.values().flat_map(|transaction| &transaction.steps);
            let claims = steps
                .flat_map(|step| if let PreparedStep::Settle(claims, _) = step { &claims[..] } else { &[] });
            claims.map(move |claim| (id, claim))
        })
    }

    fn steps(&self, id: ConnectionId, name: &TransactionId) -> &[PreparedStep] {
        self.0.get(&id).and_then(|own| own.open.get(name)).map_or(&[], |transaction| &transaction.steps)
    }
}

impl OfConnection {
    fn check_room(&self, bytes: usize, limit: usize) -> Result<(), BrokerError> {
        if self.bytes + bytes > limit { Err(Limit::Transactions { bytes: limit }.into()) } else { Ok(()) }
    }
}
