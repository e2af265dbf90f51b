//! Why the broker cannot start, reload or go on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{config, store, tls};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "refusing to listen on {0} with no users, since anyone could then read every message. \
         Set STOMPEDE_USER and STOMPEDE_PASSWORD, add a [[user]] to the config file, or listen on 127.0.0.1"
    )]
    OpenToAll(SocketAddr),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("cannot use the data directory {}", .0.display())]
    DataDir(PathBuf, #[source] store::Error),
    #[error("cannot use the database {0}")]
    Database(String, #[source] store::Error),
    #[error("TLS cannot be turned on or off without a restart")]
    TlsToggled,
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
