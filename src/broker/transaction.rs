//! Steps and transactions. A step is first prepared, and then takes effect: at once, or with the
//! rest of its transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Broker;
use super::consumer::Claim;
use super::duplicates::{Duplicate, NewIds};
use super::journal::BatchNumber;
use super::lookups::LookupKeys;
use super::schedule::PendingJob;
use crate::model::{
    ConnectionId, JobFilter, JobId, Message, Nack, Outcome, RequestError, RequestResult, Step,
    TransactionName,
};

/// What a transaction or a small step counts for against the limit.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct Transactions {
    /// In order, so that a connection's end gives their messages back the same way each time.
    open: BTreeMap<TransactionName, Transaction>,
    bytes: usize,
}

struct Transaction {
    steps: Vec<Prepared>,
    bytes: usize,
}

enum Prepared {
    Send(Arc<Message>),
    Schedule(Box<PendingJob>),
    RemoveJob(JobId, Box<JobFilter>),
    /// The transaction owns the deliveries, so that it is whole even if their subscription ends.
    Settle(Vec<Claim>, Outcome),
    Duplicate(Duplicate),
}

impl Prepared {
    fn size(&self) -> usize {
        match self {
            Self::Send(message) => size_with_members(message),
            Self::Schedule(draft) => {
                size_with_members(&draft.job.message) + draft.job.headers.packed().len() + OVERHEAD
            }
            Self::RemoveJob(id, _) => OVERHEAD + id.0.len(),
            Self::Duplicate(_) => OVERHEAD,
            Self::Settle(claims, outcome) => {
                let reason = if let Outcome::Nack(nack) = outcome { nack.reason.as_deref() } else { None };
                OVERHEAD + reason.map_or(0, str::len) + claims.iter().map(Claim::size).sum::<usize>()
            }
        }
    }

    fn as_send(&self) -> Option<&Arc<Message>> {
        if let Self::Send(message) = self { Some(message) } else { None }
    }

    fn as_scheduled(&self) -> Option<&Message> {
        if let Self::Schedule(draft) = self { Some(&draft.job.message) } else { None }
    }

    fn nacked(&self) -> &[Claim] {
        if let Self::Settle(claims, Outcome::Nack(_)) = self { claims } else { &[] }
    }

    fn into_claims(self) -> Vec<(Claim, Outcome)> {
        match self {
            Self::Settle(claims, outcome) => {
                claims.into_iter().map(|claim| (claim, outcome.clone())).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The names of a composite can take far more than the message.
fn size_with_members(message: &Message) -> usize {
    message.size() + message.destinations().skip(1).map(|member| OVERHEAD + member.name.len()).sum::<usize>()
}

impl Transactions {
    pub fn sends(&self, name: &str) -> Vec<Arc<Message>> {
        self.open
            .get(name)
            .into_iter()
            .flat_map(|transaction| &transaction.steps)
            .filter_map(Prepared::as_send)
            .cloned()
            .collect()
    }

    /// Adds what has to be looked up before the transaction can commit.
    pub fn ask(&self, name: &str, keys: &mut LookupKeys) {
        for step in self.open.get(name).into_iter().flat_map(|transaction| &transaction.steps) {
            match step {
                Prepared::Send(message) => keys.add(None, Some(message)),
                Prepared::Schedule(draft) => {
                    keys.add(draft.may_replace.then_some(&draft.job.id), Some(&draft.job.message))
                }
                Prepared::RemoveJob(id, _) => keys.add(Some(id), None),
                Prepared::Settle(..) | Prepared::Duplicate(_) => {}
            }
        }
    }

    /// The deliveries that open transactions have acknowledged or rejected.
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        let steps = self.open.values().flat_map(|transaction| &transaction.steps);
        steps.flat_map(|step| if let Prepared::Settle(claims, _) = step { &claims[..] } else { &[] })
    }

    pub fn into_claims(self) -> impl Iterator<Item = Claim> {
        let steps = self.open.into_values().flat_map(|transaction| transaction.steps);
        steps.flat_map(Prepared::into_claims).map(|(claim, _)| claim)
    }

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

    fn end(&mut self, name: &str) -> Result<Vec<Prepared>, RequestError> {
        self.bytes -= self.get(name)?.bytes;
        Ok(self.open.remove(name).map(|transaction| transaction.steps).unwrap_or_default())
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

impl Broker {
    pub(super) fn step(
        &mut self,
        id: ConnectionId,
        step: Step,
        name: Option<TransactionName>,
    ) -> Result<RequestResult, RequestError> {
        let Some(name) = name else {
            let mut steps = [self.prepare(id, step)?];
            let visible_after = self.admit(id, &mut steps)?;
            let [step] = steps;
            return Ok(self.apply(step, visible_after));
        };
        self.transactions(id).get(&name)?;
        let step = self.prepare(id, step)?;
        let result = match &step {
            Prepared::Schedule(draft) => RequestResult::Scheduled(draft.job.id.clone()),
            _ => RequestResult::Done,
        };
        let (size, limit) = (step.size(), self.rules.limits.transactions);
        let transactions = self.transactions(id);
        // Kept even if it is over the limit, so that the close that follows gives its claims back.
        transactions.get(&name)?.steps.push(step);
        transactions.grow(&name, size, limit).map(|()| result)
    }

    pub(super) fn begin(&mut self, id: ConnectionId, name: TransactionName) -> Result<(), RequestError> {
        let limit = self.rules.limits.transactions;
        let transactions = self.transactions(id);
        if transactions.open.contains_key(&name) {
            return Err(RequestError::header(
                "transaction",
                &name,
                "is already open",
                "COMMIT or ABORT it first.",
            ));
        }
        transactions.open.insert(name.clone(), Transaction { steps: Vec::new(), bytes: 0 });
        transactions.grow(&name, OVERHEAD + name.len(), limit)
    }

    pub(super) fn commit(&mut self, id: ConnectionId, name: &str) -> Result<RequestResult, RequestError> {
        let mut steps = self.transactions(id).end(name)?;
        self.admit(id, &mut steps)?;
        // Not even a transient copy is seen before the whole is synced.
        let batch = self.journal.open();
        let duplicates = steps.iter().filter(|step| matches!(step, Prepared::Duplicate(_))).count() as u64;
        let removals = steps.into_iter().filter_map(|step| match self.apply(step, batch) {
            RequestResult::Jobs(count) => Some(count),
            _ => None,
        });
        let removed = removals.reduce(|total, count| total + count);
        if self.journal.is_empty() {
            // Nothing else would end the batch, and until it ends lower priorities pass the copies.
            self.journal.hurry();
        }
        let result = removed.map_or(RequestResult::Done, RequestResult::Jobs);
        Ok(if duplicates > 0 { RequestResult::Duplicates(duplicates, result.into()) } else { result })
    }

    pub(super) fn abort(&mut self, id: ConnectionId, name: &str) -> Result<(), RequestError> {
        let claims = self.transactions(id).end(name)?.into_iter().flat_map(Prepared::into_claims);
        let (rollback, mut failed) = (Arc::new(Nack::default()), Vec::new());
        for (claim, outcome) in claims {
            let nack = if let Outcome::Nack(nack) = outcome { nack } else { rollback.clone() };
            if self.fails_on_abort(&claim, &nack) {
                failed.push(Prepared::Settle(vec![claim], Outcome::Nack(nack)));
            } else {
                self.unclaim(claim);
            }
        }
        self.admit(id, &mut failed)?;
        failed.into_iter().for_each(|step| _ = self.apply(step, 0));
        Ok(())
    }

    fn transactions(&mut self, id: ConnectionId) -> &mut Transactions {
        &mut self.connections.get_mut(&id).expect("it has sent a request").transactions
    }

    fn prepare(&mut self, id: ConnectionId, step: Step) -> Result<Prepared, RequestError> {
        Ok(match step {
            Step::Send(message) => {
                self.connections.entry(id).and_modify(|connection| connection.taken += 1);
                Prepared::Send(message)
            }
            Step::Schedule(job) => Prepared::Schedule(Box::new(self.draft(*job)?)),
            Step::RemoveJob(job, filter) => Prepared::RemoveJob(job, filter),
            Step::Settle(delivery_ref, outcome) => Prepared::Settle(self.claim(id, &delivery_ref), outcome),
        })
    }

    /// Returns the batch that has to be synced before anyone sees the messages. If it refuses, the
    /// deliveries that the steps had claimed go back to their consumers.
    fn admit(&mut self, id: ConnectionId, steps: &mut [Prepared]) -> Result<BatchNumber, RequestError> {
        self.examine(id, steps).inspect_err(|_| {
            for step in steps {
                if let Prepared::Settle(claims, _) = step {
                    claims.drain(..).for_each(|claim| self.unclaim(claim));
                }
            }
        })
    }

    /// Marks the duplicates, and finds every reason to refuse before any step has taken effect.
    fn examine(&mut self, id: ConnectionId, steps: &mut [Prepared]) -> Result<BatchNumber, RequestError> {
        let new_ids = self.mark_duplicates(steps);
        self.check_replacements(steps)?;
        let additions = steps.iter().filter(|step| matches!(step, Prepared::Send(_) | Prepared::Schedule(_)));
        self.check_disk_for_sender(additions.map(Prepared::size).sum())?;
        self.check_disk_for_failures(steps.iter().flat_map(Prepared::nacked).map(Claim::size).sum())?;
        self.check_names(steps.iter().filter_map(Prepared::as_scheduled))?;
        self.check_room(steps.iter().filter_map(Prepared::as_send)).map_err(|full| full.error)?;
        let Some(new_ids) = new_ids else { return Ok(0) };
        self.remember(new_ids);
        // A sender repeats what had no receipt, so a message is not seen before its id is synced.
        // And a duplicate's receipt vouches for the first SEND, which may be in the open batch.
        Ok(self.wait_for_open_batch(id))
    }

    /// `None` if no step has a duplicate id.
    fn mark_duplicates(&self, steps: &mut [Prepared]) -> Option<NewIds> {
        let mut new_ids = None;
        for step in steps.iter_mut() {
            let (message, job) = match step {
                Prepared::Send(message) => (message, None),
                Prepared::Schedule(draft) => (&mut draft.job.message, Some(&draft.job.id)),
                _ => continue,
            };
            if message.duplicate_id.is_some()
                && let Err(duplicate) =
                    self.screen(Arc::make_mut(message), job, new_ids.get_or_insert_with(NewIds::default))
            {
                *step = Prepared::Duplicate(duplicate);
            }
        }
        // A transaction with only old ids is a repeat. Artemis's users mark just one of its messages.
        if new_ids.as_ref().is_some_and(NewIds::is_empty) {
            let unmarked =
                steps.iter_mut().filter(|step| matches!(step, Prepared::Send(_) | Prepared::Schedule(_)));
            unmarked.for_each(|step| *step = Prepared::Duplicate(Duplicate(None)));
        }
        new_ids
    }

    fn check_replacements(&self, steps: &[Prepared]) -> Result<(), RequestError> {
        let mut pending = BTreeMap::new();
        let stored = |id| self.journal.lookups.job(id).cloned();
        for step in steps {
            match step {
                Prepared::Schedule(draft) if draft.may_replace => {
                    let id = &draft.job.id;
                    let replaced =
                        pending.insert(id, Some(draft.job.summary())).unwrap_or_else(|| stored(id));
                    if replaced.is_some_and(|other| !draft.job.message.destinations().eq(&other.destinations))
                    {
                        return Err(belongs_elsewhere(id));
                    }
                }
                Prepared::RemoveJob(id, filter) => {
                    let job = pending.entry(id).or_insert_with(|| stored(id));
                    job.take_if(|job| filter.matches(id, job.key, &job.destinations));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn apply(&mut self, step: Prepared, visible_after: BatchNumber) -> RequestResult {
        match step {
            Prepared::Send(message) => return RequestResult::Sent(self.publish(message, visible_after)),
            Prepared::Duplicate(Duplicate(job)) => {
                self.counters.duplicates += 1;
                return RequestResult::Duplicates(
                    1,
                    job.map_or(RequestResult::Done, RequestResult::Scheduled).into(),
                );
            }
            Prepared::Schedule(draft) => return RequestResult::Scheduled(self.schedule_job(*draft)),
            Prepared::RemoveJob(id, filter) => {
                return RequestResult::Jobs(self.remove_job_by_id(&id, &filter).into());
            }
            Prepared::Settle(claims, Outcome::Ack) => {
                claims.into_iter().for_each(|claim| self.acknowledge(claim.queue, claim.entry));
            }
            Prepared::Settle(claims, Outcome::Nack(nack)) => {
                claims.into_iter().for_each(|claim| self.nack(claim, &nack))
            }
        }
        RequestResult::Done
    }
}

/// It does not say which, as the user may have no right to know.
fn belongs_elsewhere(id: &JobId) -> RequestError {
    let advice = "Use another schedule-id, or remove that job first.";
    RequestError::header("schedule-id", &id.0, "belongs to a job for another destination", advice)
}
