//! Wires the store, the engine and the listener together, and takes them down again.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::auth::{Password, Users};

use crate::config::Config;
use crate::data_dir::DataDir;
use crate::engine::Engine;
use crate::{store, transport};

const GENERATED_USER: &str = "stompede";

/// After a restart every client connects at once.
const ACCEPT_BACKLOG: u32 = 4096;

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
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Serves until SIGTERM or SIGINT, or until the store fails.
pub async fn serve(mut config: Config) -> Result<(), Error> {
    let generates_user = config.users.is_empty() && config.generate_password;
    if config.users.is_empty() && !generates_user && !config.listen.ip().to_canonical().is_loopback() {
        return Err(Error::OpenToAll(config.listen));
    }
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the limit on open files");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let data_dir = DataDir(std::path::absolute(&config.data_dir)?);
    let unusable = |error| Error::DataDir(data_dir.0.clone(), error);
    let (database, recovered) = data_dir.open().map_err(unusable)?;
    if generates_user {
        let password = data_dir.generate_password().map_err(|error| unusable(error.into()))?;
        config.users.insert(GENERATED_USER.into(), Password::Plain(password));
    }
    let listener = bind(config.listen).map_err(|error| Error::Listen(config.listen, error))?;
    info!(address = %listener.local_addr()?, "listening for STOMP");
    info!(directory = %data_dir.0.display(), "storing data");
    info!(timezone = %config.timezone.name(), version = %env!("CARGO_PKG_VERSION"), "ready");
    if generates_user {
        info!(
            "log in as '{GENERATED_USER}'; for the password, run: docker exec CONTAINER stompede show-password"
        );
    }

    let limits = config.rules.limits;
    let engine = Engine::new(database, recovered, config.rules);
    let context = Arc::new(transport::Context {
        engine: engine.handle(),
        users: Users::new(config.users),
        limits,
        zone: config.timezone,
        stopping: CancellationToken::new(),
    });
    let connections = tokio::spawn(transport::listen(listener, context.clone()));
    let engine = tokio::spawn(engine.run());
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        context.engine.stop();
        context.stopping.cancel();
    });

    let counters = engine.await.map_err(io::Error::from)?.map_err(unusable)?;
    connections.await.map_err(io::Error::from)?;
    info!(
        acknowledged = counters.acknowledged,
        dead_lettered = counters.dead_lettered,
        expired = counters.expired,
        unrouted = counters.unrouted,
        discarded = counters.discarded,
        duplicates = counters.duplicates,
        replaced = counters.replaced,
        dropped = counters.dropped,
        filtered = counters.filtered,
        stale_acks = counters.stale_acks,
        jobs_removed = counters.jobs_removed,
        "stopped"
    );
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}
