//! Accepts connections, and speaks STOMP on each.

mod health;
mod heartbeat;
mod login;
mod output;
mod session;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug, warn, warn_span};

pub use self::health::check_health;
use crate::auth::Users;
use crate::engine::Handle;
use crate::model::{Limits, Zone};

/// Many clients never send heart-beats. This finds the ones whose machine has gone.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// An `accept` that fails, for want of file descriptors say, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What every connection shares.
pub struct Context {
    pub engine: Handle,
    pub users: Users,
    pub limits: Limits,
    pub zone: Zone,
    pub stopping: CancellationToken,
}

/// Serves until `context.stopping` is cancelled and every connection has ended.
pub async fn listen(listener: TcpListener, context: Arc<Context>) {
    let connections = TaskTracker::new();
    while let Some(accepted) = context.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, peer)) => {
                _ = connections.spawn(serve(socket, context.clone()).instrument(warn_span!("client", %peer)))
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve(socket: TcpStream, context: Arc<Context>) {
    if let Err(error) =
        socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE))
    {
        debug!(%error, "cannot set socket options");
    }
    let mut wire = wire::Wire::new(socket, context.limits);
    if let Some(hello) = Box::pin(login::log_in(&mut wire, &context)).await {
        session::run(&mut wire, hello, &context).await;
    }
    Box::pin(wire.close(&context.stopping)).await;
}
