//! Messages that a REST client holds until it settles them. One whose lease runs out counts as
//! having lost its connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::RawQuery;
use axum::http::StatusCode;
use tokio::sync::oneshot;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::failure::{Problem, Segment};
use super::form::Parameters;
use super::session::{HttpClient, HttpSession};
use super::{App, Failure};
use crate::model::{Action, Delivery, ErrorKind, Limits, Protocol, RequestError};
use crate::protocol::stomp::{Command, Frame};

#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Lease>>);

struct Lease {
    user: Option<Arc<str>>,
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

    /// All leases together have the limits of one connection.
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

    /// A second request would take the subscription over, and with it the leased message.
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

    /// Returns its id, which is the delivery's `ack`.
    pub fn grant(
        &self,
        client: &HttpClient,
        mut session: HttpSession,
        delivery: &Delivery,
        term: Duration,
        durable: Option<(Arc<str>, String)>,
    ) -> String {
        let id = format!("{}.{}", delivery.message.id.0, delivery.tag);
        let (claim, claimed) = oneshot::channel();
        self.all().insert(
            id.clone(),
            Lease { user: client.peer.user.clone(), bytes: delivery.message.size(), durable, claim },
        );
        let (app, key) = (client.app.clone(), id.clone());
        tokio::spawn(async move {
            tokio::select! {
                Ok(claimant) = claimed => drop(claimant.send(session)),
                _ = tokio::time::timeout(term, session.message()) => drop(app.leases.all().remove(&key)),
            }
        });
        id
    }

    async fn claim(&self, id: &str, client: &HttpClient) -> Option<HttpSession> {
        let lease = {
            let mut leases = self.all();
            leases.get(id).filter(|lease| lease.user == client.peer.user)?;
            leases.remove(id)?
        };
        let (claimant, session) = oneshot::channel();
        lease.claim.send(claimant).ok()?;
        session.await.ok()
    }
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(ack)).routes(routes!(nack))
}

/// Acknowledge a leased message
#[utoipa::path(
    post, path = "/api/lease/{id}/ack", tag = "messaging", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is synced"), (status = "4XX", body = Problem)),
)]
async fn ack(client: HttpClient, Segment(id): Segment) -> Result<StatusCode, Failure> {
    settle(&client, &id, Frame::new(Command::Ack)).await
}

/// Have a leased message retried
///
/// Parameters become headers of the NACK, such as `redelivery-delay`, `requeue` and `reason`.
#[utoipa::path(
    post, path = "/api/lease/{id}/nack", tag = "messaging", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is synced"), (status = "4XX", body = Problem)),
)]
async fn nack(
    client: HttpClient,
    Segment(id): Segment,
    RawQuery(query): RawQuery,
) -> Result<StatusCode, Failure> {
    let mut frame = Frame::new(Command::Nack);
    Parameters::from_query(query.as_deref(), client.app.context.limits)?.add_to(&mut frame.headers);
    settle(&client, &id, frame).await
}

async fn settle(client: &HttpClient, id: &str, mut frame: Frame) -> Result<StatusCode, Failure> {
    frame.headers.set("id", &id.replace('\0', ""));
    // A slip in a parameter must not cost the lease.
    if let Action::Refuse(error) = client.session(Protocol::Internal, None).translate(frame.clone()) {
        return Err(error.into());
    }
    let mut session = client.app.leases.claim(id, client).await.ok_or_else(|| {
        RequestError::header(
            "lease",
            id,
            "has ended, or is not yours",
            "If it ran out, the message will be delivered again.",
        )
        .with_kind(ErrorKind::Missing)
    })?;

    session.request(session.translate(frame)).await?;
    Ok(StatusCode::NO_CONTENT)
}
