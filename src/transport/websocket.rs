//! A WebSocket as a byte stream. Incoming messages run together, and each write is one message.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Join, ReadBuf, ReadHalf, Take, WriteHalf};
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{Caller, Socket, Wire};
use crate::model::{Limits, Protocol};

/// A browser answers pings even while it slows a hidden tab's timers, and so its heart-beats.
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// What a client may send behind its CONNECT without waiting for the answer.
const PIPELINED_BYTES: usize = 64 << 10;

/// Our commands send a frame in pieces, so that one that is too large gets an ERROR that says so.
const CLIENT_MESSAGE_BYTES: usize = 64 << 10;

pub(crate) struct WebSocket {
    /// A message is buffered whole, so what can be read is limited until the login has succeeded.
    stream: WebSocketStream<Join<Take<ReadHalf<Socket>>, WriteHalf<Socket>>>,
    unread: Bytes,
    largest_write: usize,
    has_ponged: Arc<AtomicBool>,
    last_ping: Instant,
}

/// The HTTP upgrade has been done.
pub(crate) async fn open(socket: Socket, role: Role, limits: Limits) -> Wire<WebSocket> {
    let largest = Some(limits.body.saturating_add(limits.header_bytes).saturating_add(PIPELINED_BYTES));
    let config =
        WebSocketConfig::default().read_buffer_size(4096).max_message_size(largest).max_frame_size(largest);
    let (reader, writer) = tokio::io::split(socket);
    let readable = if role == Role::Server {
        limits.connect_bytes.saturating_add(PIPELINED_BYTES) as u64
    } else {
        u64::MAX
    };
    let socket = tokio::io::join(reader.take(readable), writer);
    let (stream, has_ponged) =
        (WebSocketStream::from_raw_socket(socket, role, Some(config)).await, Arc::<AtomicBool>::default());
    let largest_write = if role == Role::Client { CLIENT_MESSAGE_BYTES } else { usize::MAX };
    let socket = WebSocket {
        stream,
        unread: Bytes::new(),
        largest_write,
        has_ponged: has_ponged.clone(),
        last_ping: Instant::now(),
    };
    Wire::of_messages(socket, has_ponged, limits)
}

pub(crate) async fn serve(socket: Socket, caller: Caller, context: Arc<super::Context>) {
    let wire = open(socket, Role::Server, context.limits).await;
    super::speak_stomp(wire, Protocol::WebSocket, &caller, &context).await;
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.stream.poll_next_unpin(context)).transpose().map_err(io::Error::other)? {
                None | Some(Message::Close(_)) => return Poll::Ready(Ok(())),
                Some(Message::Ping(_) | Message::Pong(_)) => self.has_ponged.store(true, Ordering::Relaxed),
                Some(message) => self.unread = message.into_data(),
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, frame: &[u8]) -> Poll<io::Result<usize>> {
        if frame.starts_with(b"CONNECTED") {
            self.stream.get_mut().reader_mut().set_limit(u64::MAX);
        }
        ready!(self.stream.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let frame = &frame[..frame.len().min(self.largest_write)];
        let message = str::from_utf8(frame).map_or_else(|_| Message::binary(frame.to_vec()), Message::text);
        self.stream.start_send_unpin(message).map_err(io::Error::other)?;
        if frame == b"\n" || self.last_ping.elapsed() >= PING_INTERVAL {
            self.last_ping = Instant::now();
            self.stream.start_send_unpin(Message::Ping(Bytes::new())).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.poll_close_unpin(context).map_err(io::Error::other)
    }
}
