//! A connection up to its accepted CONNECT.

use tokio::time::timeout;
use tracing::{debug, warn};

use super::wire::{Stream, Wire};
use super::{Caller, Context};
use crate::auth::{Credentials, Denied};
use crate::model::{Peer, Protocol, RequestError, RequestResult};
use crate::protocol::stomp::{DecodeError, Frame, HEALTH_CHECK, Hello, error_frame};

/// `None` if the connection is to close, once any frame that this has pushed is written.
pub async fn log_in<S: Stream>(
    wire: &mut Wire<S>,
    protocol: Protocol,
    caller: &Caller,
    context: &Context,
) -> Option<(Hello, Peer)> {
    let limit = context.limits.connect_time;
    let attempt =
        context.stopping.run_until_cancelled(timeout(limit, shake_hands(wire, caller, context))).await?;
    let too_slow =
        || RequestError::limit("the wait for CONNECT is", "connect_time", humantime::format_duration(limit));
    match attempt.unwrap_or_else(|_| Err(error_frame(&too_slow(), None))) {
        Ok(accepted) => accepted.map(|(hello, user)| {
            let (address, client_id) = (Some(caller.address), hello.client_id.clone());
            let protocol = if hello.is_link { Protocol::Link } else { protocol };
            let peer = Peer { protocol, address, user, client_id, remote: None };
            (hello, peer)
        }),
        Err(error) => {
            warn!(reason = error.headers.get("message"), "refused a connection");
            wire.push(&error);
            None
        }
    }
}

type User = Option<std::sync::Arc<str>>;

/// Fails with the ERROR frame to send.
async fn shake_hands<S: Stream>(
    wire: &mut Wire<S>,
    caller: &Caller,
    context: &Context,
) -> Result<Option<(Hello, User)>, Frame> {
    let hello = match wire.read_frame().await {
        Ok(frame) => Hello::parse(&frame)?,
        Err(DecodeError::Refused(error, receipt)) => return Err(error_frame(&error, receipt.as_deref())),
        Err(DecodeError::Io(error)) => {
            debug!(%error, "left before CONNECT");
            return Ok(None);
        }
    };
    if hello.is_health_check {
        if context.engine.is_healthy().await {
            wire.push_receipt(HEALTH_CHECK, &RequestResult::Done);
        }
        return Ok(None);
    }
    if let Some(error) = &caller.permit.error {
        return Err(error_frame(error, hello.receipt.as_deref()));
    }
    let credentials = Credentials {
        address: caller.address.ip(),
        certificate: caller.certificate.as_deref(),
        login: &hello.login,
        passcode: &hello.passcode,
    };
    let user = context.access().users.identify(credentials).await.map_err(|Denied| {
        let advice = "Put a user's name in the login header of CONNECT, and the password in passcode.";
        let error =
            RequestError::header("login", &hello.login, "is unknown, or its passcode is wrong", advice);
        error_frame(&error, hello.receipt.as_deref())
    })?;
    Ok(Some((hello, user)))
}
