//! A connection up to its accepted CONNECT.

use tokio::time::timeout;
use tracing::{debug, warn};

use super::Context;
use super::wire::{Stream, Wire};
use crate::model::{Action, Outcome, Refusal, Reply, Request};
use crate::stomp::{DecodeError, Frame, HEALTH_CHECK, Hello, error_frame, receipt_frame};

/// `None` if the connection is to close, once any frame that this has pushed is written.
pub async fn log_in<S: Stream>(wire: &mut Wire<S>, context: &Context) -> Option<Hello> {
    let limit = context.limits.connect_time;
    let first = match context.stopping.run_until_cancelled(timeout(limit, wire.read_frame())).await? {
        Ok(Ok(frame)) => Hello::parse(&frame),
        Ok(Err(DecodeError::Refused(refusal, receipt))) => Err(error_frame(&refusal, receipt.as_deref())),
        Ok(Err(DecodeError::Io(error))) => {
            debug!(%error, "left before CONNECT");
            return None;
        }
        Err(_) => {
            let refusal =
                Refusal::limit("the wait for CONNECT is", "connect_time", humantime::format_duration(limit));
            Err(error_frame(&refusal, None))
        }
    };
    let hello = first.map_err(|error| refuse(wire, &error)).ok()?;
    if hello.is_health_check {
        if engine_answers(context).await {
            wire.push(&receipt_frame(HEALTH_CHECK, &Outcome::Done));
        }
        return None;
    }
    if context.stopping.run_until_cancelled(context.users.accepts(&hello.login, &hello.passcode)).await? {
        return Some(hello);
    }
    let advice = "Put a user's name in the login header of CONNECT, and the password in passcode.";
    let refusal = Refusal::header("login", &hello.login, "is unknown, or its passcode is wrong", advice);
    refuse(wire, &error_frame(&refusal, hello.receipt.as_deref()));
    None
}

fn refuse<S: Stream>(wire: &mut Wire<S>, error: &Frame) {
    warn!(reason = error.headers.get("message"), "refused a connection");
    wire.push(error);
}

async fn engine_answers(context: &Context) -> bool {
    let mut link = context.engine.connect(None);
    link.submit(vec![Request { action: Action::Disconnect, receipt: Some(HEALTH_CHECK.into()) }], 0);
    matches!(link.replies().await.as_deref(), Some([Reply::Receipt(..), ..]))
}
