//! The client's side of a health check.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::Decoder;

use crate::model::Limits;
use crate::net::Transport;
use crate::protocol::stomp::{Codec, Command, Frame, HEALTH_CHECK};

const PATIENCE: Duration = Duration::from_secs(5);

/// Succeeds if the broker's engine answers, which needs no login.
pub async fn check_health(address: SocketAddr) -> io::Result<()> {
    let check = async {
        let mut transport = Transport::new(TcpStream::connect(address).await?);
        let mut codec = Codec::new(Limits::default());
        codec.push(&Frame::new(Command::Connect).with(HEALTH_CHECK, "true"), &mut transport.output);
        transport.flush().await?;
        match transport.read(|input, _| codec.decode(input)).await {
            Ok(frame) if frame.headers.get("receipt-id") == Some(HEALTH_CHECK) => Ok(()),
            _ => Err(io::Error::other("it did not answer the health check")),
        }
    };
    tokio::time::timeout(PATIENCE, check).await?
}

/// A standby has only its HTTP port open.
pub async fn check_standby(http: SocketAddr) -> io::Result<()> {
    let check = async {
        let (mut socket, mut status) = (TcpStream::connect(http).await?, *b"HTTP/1.0 000");
        socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
        socket.read_exact(&mut status).await?;
        status.ends_with(b" 200").then_some(()).ok_or(io::Error::other("it did not answer the health check"))
    };
    tokio::time::timeout(PATIENCE, check).await?
}
