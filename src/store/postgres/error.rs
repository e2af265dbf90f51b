//! Sorts the database's errors by whether trying again can help, and words them.

use std::error::Error as _;
use std::io;

use itertools::Itertools;

use crate::store::Error;
use crate::tls;

/// The texts of PgBouncer's permanent errors. It gives all its errors the code of a broken connection.
const POOLER_REFUSALS: [&str; 4] =
    ["authentication failed", "no such database", "unsupported startup parameter", "statement pooling mode"];

/// The error for a database that has not answered in time.
pub fn no_answer() -> Error {
    Error::Disconnected("it does not answer".into())
}

/// Words an error for the log. It leaves out a server error's detail, which may quote a stored message.
fn explain(error: &tokio_postgres::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |&error| error.source());
    let advice = tls_failure(error).and_then(tls::advice).map(String::from);
    match error.as_db_error() {
        Some(error) => error.message().into(),
        None => causes.map(ToString::to_string).chain(advice).join(": "),
    }
}

/// The cause of the error, if that lies in TLS and not in the network.
pub fn tls_failure(error: &tokio_postgres::Error) -> Option<&io::Error> {
    let cause = error.source()?.downcast_ref::<io::Error>()?;
    cause.get_ref()?.is::<tokio_rustls::rustls::Error>().then_some(cause)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let reason = explain(&error);
        match error.code().and_then(|state| state.code().get(..2)) {
            // The classes of a wrong login, database, schema and privilege.
            Some("28" | "3D" | "3F" | "42") => Self::Refused(reason),
            // A fault in the settings, such as a missing password. Only its text tells it from a broken
            // connection.
            None if reason.starts_with("invalid configuration") => Self::Refused(reason),
            Some("08") if POOLER_REFUSALS.iter().any(|refusal| reason.contains(refusal)) => {
                Self::Refused(reason)
            }
            // The connection has broken, or the server is stopping or starting.
            None | Some("08" | "57") => Self::Disconnected(reason),
            Some(_) => Self::Unavailable(reason),
        }
    }
}
