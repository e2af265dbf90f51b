//! Reads a request's body, in no more memory than its size calls for.

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;

use super::form::body_too_large;
use crate::model::{Limits, RequestError};

/// Reads the whole body, and refuses one of more than `largest` bytes. `limits` only supplies the limit that
/// the error names: `largest` can be higher, to allow for headers and the encoding of a form.
pub async fn read_body(mut body: Body, largest: usize, limits: Limits) -> Result<Bytes, RequestError> {
    if body.size_hint().lower() > largest as u64 {
        return Err(body_too_large(limits));
    }
    let unreadable =
        |error| RequestError::new(format_args!("the body cannot be read: {error}"), "Send it again.");
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let piece = frame.map_err(unreadable)?.into_data().unwrap_or_default();
        if bytes.len() + piece.len() > largest {
            return Err(body_too_large(limits));
        }
        // Copy each piece at once, since even a piece of one byte pins a whole buffer of the connection.
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes.into_boxed_slice().into())
}
