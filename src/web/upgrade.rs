//! The handshake that turns an HTTP connection into a WebSocket.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tracing::Instrument;

use super::{App, Failure};
use crate::transport::{Caller, websocket};

/// Highest first.
const SUBPROTOCOLS: [&str; 3] = ["v12.stomp", "v11.stomp", "v10.stomp"];

/// The login comes with CONNECT, as on any other connection.
pub async fn to_websocket(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    mut request: Request,
) -> Result<Response, Failure> {
    let status = if request.method() == Method::GET {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::METHOD_NOT_ALLOWED
    };
    let mut response = create_response_with_body(&request, axum::body::Body::empty)
        .map_err(|error| Failure::new(status, error, "This path is for STOMP over WebSocket."))?;
    let lists = request
        .headers()
        .get_all(header::SEC_WEBSOCKET_PROTOCOL)
        .into_iter()
        .filter_map(|list| list.to_str().ok());
    let offered: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    if let Some(chosen) = SUBPROTOCOLS.into_iter().find(|known| offered.contains(known)) {
        response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
    }
    let (upgrade, context) = (hyper::upgrade::on(&mut request), app.context.clone());
    let session = async move {
        if let Ok(socket) = upgrade.await {
            websocket::serve(Box::new(TokioIo::new(socket)), caller, context).await;
        }
    };
    app.context.connections.spawn(session.in_current_span());
    Ok(response.into_response())
}
