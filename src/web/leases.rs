//! Messages that a REST client holds until it settles them. One whose lease runs out counts as
//! having lost its connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::oneshot;

use super::session::HttpSession;
use crate::model::{Delivery, DeliveryRef, ErrorKind, Limits, RequestError};

/// The open leases, by their id.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Lease>>);

struct Lease {
    user: Option<Arc<str>>,
    delivery: DeliveryRef,
    bytes: usize,
    /// The client id and topic of a durable subscription.
    durable: Option<(Arc<str>, String)>,
    /// Asks the task that keeps the connection open to hand it over.
    claim: oneshot::Sender<oneshot::Sender<HttpSession>>,
}

impl Leases {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Lease>> {
        self.0.lock().expect("nothing panics with the lock")
    }

    /// Fails if no further lease may be opened. All leases together have the limits of one connection.
    pub fn check_room(&self, limits: Limits) -> Result<(), RequestError> {
        let leases = self.all();
        let error = if leases.len() >= limits.subscriptions {
            RequestError::limit("the open leases are", "subscriptions", limits.subscriptions)
        } else if leases.values().map(|lease| lease.bytes).sum::<usize>() >= limits.unacknowledged {
            RequestError::limit(
                "the open leases are",
                "unacknowledged",
                format_args!("{} bytes", limits.unacknowledged),
            )
        } else {
            return Ok(());
        };
        Err(error.with_kind(ErrorKind::State))
    }

    /// Fails if the durable subscription has a lease open. A second request would take the subscription over,
    /// and with it the leased message.
    pub fn check_free(&self, durable: &(Arc<str>, String)) -> Result<(), RequestError> {
        if self.all().values().any(|lease| lease.durable.as_ref() == Some(durable)) {
            return Err(RequestError::header(
                "clientId",
                &durable.0,
                "has a lease open on this topic",
                "ACK or NACK it first.",
            )
            .with_kind(ErrorKind::State));
        }
        Ok(())
    }

    /// Opens a lease, which keeps `session` connected for `term`. Returns its id, which is the delivery's
    /// `ack` value.
    pub fn grant(
        self: &Arc<Self>,
        user: Option<Arc<str>>,
        mut session: HttpSession,
        delivery: &Delivery,
        term: Duration,
        durable: Option<(Arc<str>, String)>,
    ) -> String {
        let id = format!("{}.{}", delivery.message.id.0, delivery.tag);
        let (claim, claimed) = oneshot::channel();
        let (bytes, delivery) = (delivery.message.size(), delivery.reference());
        self.all().insert(id.clone(), Lease { user, delivery, bytes, durable, claim });
        let (leases, key) = (self.clone(), id.clone());
        tokio::spawn(async move {
            tokio::select! {
                Ok(claimant) = claimed => drop(claimant.send(session)),
                _ = tokio::time::timeout(term, session.message()) => drop(leases.all().remove(&key)),
            }
        });
        id
    }

    /// Ends one of the user's leases, and returns its delivery with the session that holds it.
    pub async fn claim(&self, id: &str, user: &Option<Arc<str>>) -> Option<(HttpSession, DeliveryRef)> {
        let lease = {
            let mut leases = self.all();
            leases.get(id).filter(|lease| lease.user == *user)?;
            leases.remove(id)?
        };
        let (claimant, session) = oneshot::channel();
        lease.claim.send(claimant).ok()?;
        Some((session.await.ok()?, lease.delivery))
    }
}
