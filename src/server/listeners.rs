//! Binds the ports, and says which protocol each one serves. The HTTP ports stay open when the broker's role changes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::error::Error;
use crate::config::{Config, DEFAULT_HTTP};
use crate::data_dir::DataDir;
use crate::net::{self, Context};
use crate::protocol::link::ClientOrLinkHandshake;
use crate::web::{Role, Site};

/// How many connections may wait to be accepted. It is large, since every client connects at once after a
/// restart.
const ACCEPT_BACKLOG: u32 = 4096;

/// A listening socket, and whether it speaks TLS.
type Port = (Arc<TcpListener>, bool);

#[derive(Default)]
pub struct Listeners {
    http: Option<Vec<Port>>,
    tasks: JoinSet<()>,
}

impl Listeners {
    /// Starts to accept connections on the ports that `role` serves.
    pub fn open(
        &mut self,
        config: &Config,
        data_dir: &DataDir,
        context: &Arc<Context>,
        role: Role,
    ) -> Result<(), Error> {
        // All ports are bound before any is announced, so "listening for STOMP" means a good start.
        let stomp = if role.is_serving() {
            bind_both(Some(config.listen), config.tls.as_ref().map(|tls| tls.listen), config)?
        } else {
            Vec::new()
        };
        let is_first = self.http.is_none();
        if is_first {
            self.http = Some(bind_both(config.http, config.tls.as_ref().and_then(|tls| tls.http), config)?);
        }
        for (listener, is_secure) in stomp {
            info!(address = %listener.local_addr()?, "listening for STOMP{}", if is_secure { " over TLS" } else { "" });
            self.tasks.spawn(net::listen(
                listener,
                is_secure,
                context.clone(),
                net::serve::<ClientOrLinkHandshake>,
            ));
        }
        let site = Site::new(context.clone(), data_dir.clone(), role);
        let serve_http = move |socket, caller, _| site.clone().serve(socket, caller);
        for (listener, is_secure) in self.http.iter().flatten().cloned() {
            if is_first {
                info!(address = %listener.local_addr()?, "listening for {}", if is_secure { "HTTPS" } else { "HTTP" });
            }
            self.tasks.spawn(net::listen(listener, is_secure, context.clone(), serve_http.clone()));
        }
        if is_first && config.is_http_implied && self.http.iter().flatten().all(|(_, is_secure)| *is_secure) {
            warn!("there is no console, since {DEFAULT_HTTP} is taken; choose another address with --http");
        }
        Ok(())
    }

    /// Closes the STOMP ports. HTTP clients wait for the next [`Self::open`].
    pub async fn close(&mut self) {
        self.tasks.shutdown().await;
    }
}

fn bind_both(
    plain: Option<SocketAddr>,
    secure: Option<SocketAddr>,
    config: &Config,
) -> Result<Vec<Port>, Error> {
    let wanted = [plain.zip(Some(false)), secure.zip(Some(true))].into_iter().flatten();
    let bound = wanted.filter_map(|(address, is_secure)| match bind(address) {
        Ok(listener) => Some(Ok((listener.into(), is_secure))),
        // The default HTTP port is optional, so that a second broker on a machine needs only a STOMP port.
        Err(_) if address == DEFAULT_HTTP && config.is_http_implied => None,
        Err(error) => Some(Err(Error::Listen(address, error))),
    });
    bound.collect()
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}
