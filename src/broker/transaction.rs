//! Steps and transactions. A step is first prepared, and then takes effect: at once, or with the
//! rest of its transaction.

use std::sync::Arc;

use foldhash::HashMap;

use super::Broker;
use super::consumer::Claim;
use super::journal::BatchNumber;
use super::schedule::Draft;
use crate::model::{
    ConnectionId, Destination, JobFilter, JobId, Message, Nack, Outcome, Refusal, Step, TransactionName,
    Verdict,
};

/// What a transaction or a small step counts for against the limit.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct Transactions {
    open: HashMap<TransactionName, Transaction>,
    bytes: usize,
}

struct Transaction {
    steps: Vec<Prepared>,
    bytes: usize,
}

enum Prepared {
    Send(Message),
    Schedule(Box<Draft>),
    RemoveJob(JobId, Box<JobFilter>),
    /// The transaction owns the deliveries, so that it is whole even if their subscription ends.
    Settle(Vec<Claim>, Verdict),
}

impl Prepared {
    fn size(&self) -> usize {
        match self {
            Self::Send(message) => message.size(),
            Self::Schedule(draft) => draft.job.message.size() + draft.job.headers.packed().len() + OVERHEAD,
            Self::RemoveJob(id, _) => OVERHEAD + id.0.len(),
            Self::Settle(claims, _) => {
                OVERHEAD + claims.iter().map(|claim| claim.entry.message.size()).sum::<usize>()
            }
        }
    }

    fn into_claims(self) -> Vec<(Claim, Verdict)> {
        match self {
            Self::Settle(claims, verdict) => {
                claims.into_iter().map(|claim| (claim, verdict.clone())).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Transactions {
    /// The existing jobs that the transaction may replace or remove.
    pub fn named_jobs(&self, name: &str) -> impl Iterator<Item = &JobId> {
        self.open.get(name).into_iter().flat_map(|transaction| &transaction.steps).filter_map(|step| {
            match step {
                Prepared::Schedule(draft) if draft.may_replace => Some(&draft.job.id),
                Prepared::RemoveJob(id, _) => Some(id),
                _ => None,
            }
        })
    }

    pub fn into_claims(self) -> impl Iterator<Item = Claim> {
        let steps = self.open.into_values().flat_map(|transaction| transaction.steps);
        steps.flat_map(Prepared::into_claims).map(|(claim, _)| claim)
    }

    fn get(&mut self, name: &str) -> Result<&mut Transaction, Refusal> {
        self.open.get_mut(name).ok_or_else(|| {
            Refusal::header(
                "transaction",
                name,
                "is not open",
                "BEGIN a transaction before you use its name.",
            )
        })
    }

    fn end(&mut self, name: &str) -> Result<Vec<Prepared>, Refusal> {
        self.bytes -= self.get(name)?.bytes;
        Ok(self.open.remove(name).map(|transaction| transaction.steps).unwrap_or_default())
    }

    fn grow(&mut self, name: &str, bytes: usize, limit: usize) -> Result<(), Refusal> {
        self.get(name)?.bytes += bytes;
        self.bytes += bytes;
        if self.bytes > limit {
            let what = "this connection's open transactions are";
            return Err(Refusal::limit(what, "transactions", format_args!("{limit} bytes")));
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
    ) -> Result<Outcome, Refusal> {
        let Some(name) = name else {
            let step = self.prepare(id, step)?;
            self.check_replacements(std::slice::from_ref(&step))?;
            return Ok(self.apply(step, 0));
        };
        self.transactions(id).get(&name)?;
        let step = self.prepare(id, step)?;
        let outcome = match &step {
            Prepared::Schedule(draft) => Outcome::Scheduled(draft.job.id.clone()),
            _ => Outcome::Done,
        };
        let (size, limit) = (step.size(), self.limits.transactions);
        let transactions = self.transactions(id);
        // Kept even if it is over the limit, so that the close that follows gives its claims back.
        transactions.get(&name)?.steps.push(step);
        transactions.grow(&name, size, limit).map(|()| outcome)
    }

    pub(super) fn begin(&mut self, id: ConnectionId, name: TransactionName) -> Result<(), Refusal> {
        let limit = self.limits.transactions;
        let transactions = self.transactions(id);
        if transactions.open.contains_key(&name) {
            return Err(Refusal::header(
                "transaction",
                &name,
                "is already open",
                "COMMIT or ABORT it first.",
            ));
        }
        transactions.open.insert(name.clone(), Transaction { steps: Vec::new(), bytes: 0 });
        transactions.grow(&name, OVERHEAD + name.len(), limit)
    }

    pub(super) fn commit(&mut self, id: ConnectionId, name: &str) -> Result<Outcome, Refusal> {
        let steps = self.transactions(id).end(name)?;
        if let Err(refusal) = self.check_replacements(&steps) {
            steps.into_iter().flat_map(Prepared::into_claims).for_each(|(claim, _)| self.unclaim(claim));
            return Err(refusal);
        }
        // Not even a transient copy is seen before the whole is synced.
        let batch = self.journal.open();
        let removals = steps.into_iter().filter_map(|step| match self.apply(step, batch) {
            Outcome::Jobs(count) => Some(count),
            _ => None,
        });
        Ok(removals.reduce(|total, count| total + count).map_or(Outcome::Done, Outcome::Jobs))
    }

    pub(super) fn abort(&mut self, id: ConnectionId, name: &str) -> Result<(), Refusal> {
        let rollback = Arc::new(Nack::default());
        for (claim, verdict) in self.transactions(id).end(name)?.into_iter().flat_map(Prepared::into_claims) {
            let nack = if let Verdict::Nack(nack) = &verdict { nack } else { &rollback };
            if self.fails_on_abort(&claim, nack) { self.nack(claim, nack) } else { self.unclaim(claim) }
        }
        Ok(())
    }

    fn transactions(&mut self, id: ConnectionId) -> &mut Transactions {
        &mut self.connections.get_mut(&id).expect("it has sent a request").transactions
    }

    fn prepare(&mut self, id: ConnectionId, step: Step) -> Result<Prepared, Refusal> {
        Ok(match step {
            Step::Send(message) => Prepared::Send(message),
            Step::Schedule(job) => Prepared::Schedule(Box::new(self.draft(*job)?)),
            Step::RemoveJob(job, filter) => Prepared::RemoveJob(job, filter),
            Step::Settle(ticket, verdict) => Prepared::Settle(self.claim(id, &ticket), verdict),
        })
    }

    /// Finds the one fault that only the store can show, before any step has taken effect.
    fn check_replacements(&self, steps: &[Prepared]) -> Result<(), Refusal> {
        let mut pending = std::collections::BTreeMap::new();
        let stored = |id| self.schedule.known(id).map(|job| (job.key, &job.destination));
        for step in steps {
            match step {
                Prepared::Schedule(draft) if draft.may_replace => {
                    let (id, destination) = (&draft.job.id, &draft.job.message.destination);
                    let replaced = pending
                        .insert(id, Some((draft.job.key(), destination)))
                        .unwrap_or_else(|| stored(id));
                    if let Some((_, other)) = replaced.filter(|(_, other)| *other != destination) {
                        return Err(belongs_elsewhere(id, other));
                    }
                }
                Prepared::RemoveJob(id, filter) => {
                    let job = pending.entry(id).or_insert_with(|| stored(id));
                    job.take_if(|(key, destination)| filter.matches(id, *key, destination));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn apply(&mut self, step: Prepared, visible_after: BatchNumber) -> Outcome {
        match step {
            Prepared::Send(message) => self.publish(message, visible_after),
            Prepared::Schedule(draft) => return Outcome::Scheduled(self.schedule_job(*draft)),
            Prepared::RemoveJob(id, filter) => {
                return Outcome::Jobs(self.remove_job_by_id(&id, &filter).into());
            }
            Prepared::Settle(claims, Verdict::Ack) => {
                claims.into_iter().for_each(|claim| self.acknowledge(claim.queue, claim.entry));
            }
            Prepared::Settle(claims, Verdict::Nack(nack)) => {
                claims.into_iter().for_each(|claim| self.nack(claim, &nack))
            }
        }
        Outcome::Done
    }
}

fn belongs_elsewhere(id: &JobId, destination: &Destination) -> Refusal {
    let advice = "Use another schedule-id, or remove that job first.";
    Refusal::header("schedule-id", &id.0, format_args!("belongs to a job for {destination}"), advice)
}
