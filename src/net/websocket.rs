//! A WebSocket as a byte stream. Incoming messages run together, and each write is one message.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::sync::CancellationToken;

use super::wire::Refused;
use super::{Caller, Socket, Wire};
use crate::model::{Limits, Protocol, RequestError};

/// A browser answers pings even while it slows a hidden tab's timers, and so its heart-beats.
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// After so many pings, reading waits until their pongs are written.
const MAX_UNWRITTEN_PONGS: usize = 1024;

/// What a message may hold beside its largest frame.
const PIPELINED_BYTES: usize = 64 << 10;

/// Our commands send a frame in pieces, so that the ERROR for one that is too large names its header.
const CLIENT_MESSAGE_BYTES: usize = 64 << 10;

pub(crate) struct WebSocket {
    socket: Socket,
    /// Not a `WebSocketStream`, whose limits could not change at the login.
    protocol: WebSocketContext,
    limits: Limits,
    is_logged_in: bool,
    /// A message was too large. What follows it is read as plain bytes, to be dropped.
    is_overrun: bool,
    unread: Bytes,
    largest_write: usize,
    has_ponged: Arc<AtomicBool>,
    last_ping: Instant,
    unwritten_pongs: usize,
    /// The status for the Close frame, once the connection has failed.
    failure: Option<CloseCode>,
    /// Cancelled when the broker stops, which the Close frame then says.
    stopping: CancellationToken,
}

/// The HTTP upgrade has been done.
pub(crate) fn open(socket: Socket, role: Role, limits: Limits) -> Wire<WebSocket> {
    open_until(socket, role, limits, CancellationToken::new())
}

fn open_until(socket: Socket, role: Role, limits: Limits, stopping: CancellationToken) -> Wire<WebSocket> {
    let has_ponged = Arc::<AtomicBool>::default();
    let mut socket = WebSocket {
        socket,
        protocol: WebSocketContext::new(role, Some(WebSocketConfig::default().read_buffer_size(4096))),
        limits,
        is_logged_in: false,
        is_overrun: false,
        unread: Bytes::new(),
        largest_write: if role == Role::Client { CLIENT_MESSAGE_BYTES } else { usize::MAX },
        has_ponged: has_ponged.clone(),
        last_ping: Instant::now(),
        unwritten_pongs: 0,
        failure: None,
        stopping,
    };
    socket.set_logged_in(role == Role::Client);
    Wire::of_messages(socket, has_ponged, limits)
}

pub(crate) async fn serve(socket: Socket, caller: Caller, context: Arc<super::Context>) {
    let wire = open_until(socket, Role::Server, context.limits, context.stopping.clone());
    super::speak_stomp(wire, Protocol::WebSocket, &caller, &context).await;
}

impl WebSocket {
    /// Room for a whole message is taken as soon as its length is known, so a stranger's must be small.
    fn set_logged_in(&mut self, is_logged_in: bool) {
        let Limits { body, header_bytes, connect_bytes, .. } = self.limits;
        let frame = if is_logged_in { body.saturating_add(header_bytes) } else { connect_bytes };
        let largest = Some(frame.saturating_add(PIPELINED_BYTES));
        self.protocol.set_config(|config| *config = config.max_message_size(largest).max_frame_size(largest));
        self.is_logged_in = is_logged_in;
    }

    fn refuse_message(&mut self) -> io::Error {
        (self.is_overrun, self.failure) = (true, Some(CloseCode::Size));
        let Limits { body, connect_bytes, .. } = self.limits;
        let (key, limit) = if self.is_logged_in { ("body", body) } else { ("connect_bytes", connect_bytes) };
        io::Error::other(Refused(RequestError::limit(
            "the WebSocket message is",
            key,
            format_args!("{limit} bytes"),
        )))
    }

    /// A Close frame with no status reaches a page as 1005, which many libraries report as an error.
    fn close_frame(&self) -> CloseFrame {
        let code = if self.stopping.is_cancelled() { Some(CloseCode::Away) } else { self.failure };
        CloseFrame { code: code.unwrap_or(CloseCode::Normal), reason: "".into() }
    }

    fn poll<T>(
        &mut self,
        context: &mut Context,
        step: impl FnOnce(&mut WebSocketContext, &mut NonBlocking) -> Result<T, Error>,
    ) -> Poll<Result<T, Error>> {
        match step(&mut self.protocol, &mut NonBlocking(&mut self.socket, context)) {
            Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }

    /// What the socket does not take now waits for a flush.
    fn send(&mut self, context: &mut Context, message: Message) -> io::Result<()> {
        match self.poll(context, |protocol, socket| protocol.write(socket, message)) {
            Poll::Ready(outcome) => outcome.map_err(io::Error::other),
            Poll::Pending => Ok(()),
        }
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.is_overrun {
            return Pin::new(&mut self.socket).poll_read(context, buffer);
        }
        while self.unread.is_empty() {
            if self.unwritten_pongs >= MAX_UNWRITTEN_PONGS {
                ready!(self.as_mut().poll_flush(context))?;
            }
            match ready!(self.poll(context, |protocol, socket| protocol.read(socket))) {
                Ok(Message::Close(_)) | Err(Error::ConnectionClosed | Error::AlreadyClosed) => {
                    return Poll::Ready(Ok(()));
                }
                Ok(beat @ (Message::Ping(_) | Message::Pong(_))) => {
                    self.unwritten_pongs += usize::from(beat.is_ping());
                    self.has_ponged.store(true, Ordering::Relaxed);
                }
                Ok(message) => self.unread = message.into_data(),
                Err(Error::Capacity(_)) => return Poll::Ready(Err(self.refuse_message())),
                Err(error) => {
                    let is_bad_text = matches!(error, Error::Utf8(_));
                    self.failure = Some(if is_bad_text { CloseCode::Invalid } else { CloseCode::Protocol });
                    return Poll::Ready(Err(io::Error::other(error)));
                }
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, frame: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        if frame.starts_with(b"CONNECTED") {
            self.set_logged_in(true);
        } else if frame.starts_with(b"ERROR") {
            self.failure.get_or_insert(CloseCode::Policy);
        }
        let frame = &frame[..frame.len().min(self.largest_write)];
        let message = str::from_utf8(frame).map_or_else(|_| Message::binary(frame.to_vec()), Message::text);
        self.send(context, message)?;
        if frame == b"\n" || self.last_ping.elapsed() >= PING_INTERVAL {
            self.last_ping = Instant::now();
            self.send(context, Message::Ping(Bytes::new()))?;
        }
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = ready!(self.poll(context, |protocol, socket| protocol.flush(socket)));
        self.unwritten_pongs = 0;
        Poll::Ready(even_if_closed(flushed))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let frame = Some(self.close_frame());
        even_if_closed(ready!(self.poll(context, |protocol, socket| protocol.close(socket, frame))))?;
        // The client's answer would not be recognised, so it must not wait for us to hang up after it.
        if self.is_overrun { Pin::new(&mut self.socket).poll_shutdown(context) } else { Poll::Ready(Ok(())) }
    }
}

/// A write that completes the closing handshake has succeeded.
fn even_if_closed(outcome: Result<(), Error>) -> io::Result<()> {
    match outcome {
        Ok(()) | Err(Error::ConnectionClosed) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// The socket as tungstenite wants it. After `WouldBlock`, the task is woken when it can go on.
struct NonBlocking<'a, 'b>(&'a mut Socket, &'a mut Context<'b>);

fn at_once<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

impl Read for NonBlocking<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        at_once(Pin::new(&mut self.0).poll_read(self.1, &mut buffer)).map(|()| buffer.filled().len())
    }
}

impl Write for NonBlocking<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        at_once(Pin::new(&mut self.0).poll_write(self.1, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        at_once(Pin::new(&mut self.0).poll_flush(self.1))
    }
}
