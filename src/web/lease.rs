//! The routes that acknowledge a leased message, or have it retried.

use axum::extract::RawQuery;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::client::HttpClient;
use super::failure::{Problem, Segment};
use super::form::Parameters;
use super::{App, Failure};
use crate::model::{Action, ErrorKind, Headers, Outcome, RequestError, Step};
use crate::protocol::options::{Fields, read_nack};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(ack)).routes(routes!(nack))
}

/// Acknowledge a leased message
#[utoipa::path(
    post, path = "/api/lease/{id}/ack", tag = "messaging", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is synced"), (status = "4XX", body = Problem)),
)]
async fn ack(client: HttpClient, Segment(id): Segment) -> Result<StatusCode, Failure> {
    settle(&client, &id, Outcome::Accept).await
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
    let mut options = Headers::default();
    Parameters::from_query(query.as_deref(), client.app.context.limits)?.add_to(&mut options);
    let outcome = read_nack(&mut Fields::new(&options))?;
    settle(&client, &id, outcome).await
}

async fn settle(client: &HttpClient, id: &str, outcome: Outcome) -> Result<StatusCode, Failure> {
    let (mut session, delivery) = client.app.leases.claim(id, &client.peer.user).await.ok_or_else(|| {
        RequestError::header(
            "lease",
            id,
            "has ended, or is not yours",
            "If it ran out, the message will be delivered again.",
        )
        .with_kind(ErrorKind::Missing)
    })?;

    session.request(Action::Step(Step::Settle(delivery, outcome), None)).await?;
    Ok(StatusCode::NO_CONTENT)
}
