//! TCP sockets, with or without TLS, and how to dial one.

use std::io;
use std::time::Duration;

use anyhow::Context as _;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::tls;

/// TCP's keep-alive finds the clients whose machine has gone, since many never send heart-beats.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// A byte stream in both directions.
pub trait Stream: AsyncRead + AsyncWrite {}
impl<S: AsyncRead + AsyncWrite> Stream for S {}

/// A connection over TCP or TLS.
pub type Socket = Box<dyn Stream + Send + Unpin>;

pub fn set_options(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&KEEPALIVE)
}

/// Connects to `host`, over TLS if `tls` is given.
pub async fn dial(host: &str, port: u16, tls: Option<TlsConnector>) -> anyhow::Result<Socket> {
    let socket = TcpStream::connect((host, port)).await.with_context(|| format!("cannot reach {host}"))?;
    set_options(&socket)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let handshake = tls.connect(host.to_owned().try_into()?, socket).await;
    Ok(Box::new(handshake.map_err(tls::with_advice).context("TLS failed")?))
}
