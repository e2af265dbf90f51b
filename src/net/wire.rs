//! A byte stream with its buffers and codec.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;
use tokio_util::sync::CancellationToken;

use super::output::Output;
use crate::model::{Limits, RequestError, RequestResult};
use crate::protocol::stomp::{Codec, Command, DecodeError, Fields, Frame, write_receipt};

const SMALLEST_READ: usize = 512;
const LARGEST_READ: usize = 64 << 10;

/// How long a closing connection goes on reading. Closing with input unread resets the connection,
/// and the client may then never see the last frames.
const LINGER: Duration = Duration::from_secs(10);

/// How long a connection may take to end once the broker is stopping.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite {}
impl<S: AsyncRead + AsyncWrite> Stream for S {}

/// The error of a read, if the stream has a reason for the client.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Refused(pub RequestError);

pub struct Wire<S> {
    pub input: Input<S>,
    pub writer: WriteHalf<S>,
    pub output: Output,
    pub codec: Codec,
    /// Set by a WebSocket when its peer answers a ping.
    has_ponged: Option<Arc<AtomicBool>>,
}

pub struct Input<S> {
    reader: ReadHalf<S>,
    buffer: BytesMut,
    read_size: usize,
}

impl<S: Stream> Input<S> {
    /// The end of the stream is an error too. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<(), DecodeError> {
        if self.buffer.is_empty() && self.read_size < LARGEST_READ {
            self.buffer = BytesMut::new();
        }
        self.buffer.reserve(self.read_size);
        let mut limited = bytes::BufMut::limit(&mut self.buffer, LARGEST_READ);
        let bytes = self.reader.read_buf(&mut limited).await.map_err(|error| match error.downcast() {
            Ok(Refused(error)) => DecodeError::Refused(error, None),
            Err(error) => error.into(),
        })?;
        // The buffer follows the traffic, so that a quiet connection costs little.
        self.read_size = (bytes * 2).clamp(SMALLEST_READ, LARGEST_READ);
        if bytes == 0 { Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()) } else { Ok(()) }
    }

    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    pub fn discard(&mut self) {
        self.buffer = BytesMut::new();
    }
}

impl<S: Stream> Wire<S> {
    pub fn new(stream: S, limits: Limits) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let input = Input { reader, buffer: BytesMut::new(), read_size: SMALLEST_READ };
        Self { input, writer, output: Output::default(), codec: Codec::new(limits), has_ponged: None }
    }

    /// For a stream on which each write has to be one whole frame.
    pub fn of_messages(stream: S, has_ponged: Arc<AtomicBool>, limits: Limits) -> Self {
        Self { output: Output::framed(), has_ponged: Some(has_ponged), ..Self::new(stream, limits) }
    }

    pub fn has_pings(&self) -> bool {
        self.has_ponged.is_some()
    }

    /// Whether a pong has come since the last call.
    pub fn take_pong(&self) -> bool {
        self.has_ponged.as_ref().is_some_and(|flag| flag.swap(false, Ordering::Relaxed))
    }

    /// What `make` makes of the next frame among the bytes that have been read.
    pub fn decode<T>(
        &mut self,
        make: impl FnOnce(Command, Fields, Bytes) -> T,
    ) -> Result<Option<T>, DecodeError> {
        self.codec.decode_with(&mut self.input.buffer, make)
    }

    pub async fn read_frame(&mut self) -> Result<Frame, DecodeError> {
        loop {
            if let Some(frame) = self.codec.decode(&mut self.input.buffer)? {
                return Ok(frame);
            }
            self.input.fill().await?;
        }
    }

    pub fn push(&mut self, frame: &Frame) {
        self.codec.write(frame, self.output.buffer());
        self.output.end_frame();
    }

    pub fn push_receipt(&mut self, id: &str, result: &RequestResult) {
        write_receipt(id, result, self.codec.version(), self.output.buffer());
        self.output.end_frame();
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            write_some(&mut self.writer, &mut self.output).await?;
        }
        Ok(())
    }

    /// Closes in a way that lets the client read all that was written.
    pub async fn close(mut self, stopping: &CancellationToken) {
        let drain = async {
            self.flush().await?;
            self.writer.shutdown().await?;
            self.input.discard();
            tokio::io::copy(&mut self.input.reader, &mut tokio::io::sink()).await
        };
        tokio::select! {
            _ = timeout(LINGER, drain) => {}
            () = out_of_patience(stopping) => {}
        }
    }
}

/// Writes at least a byte, and returns how many MESSAGEs that completes. Cancelling it loses nothing.
pub async fn write_some<S: Stream>(writer: &mut WriteHalf<S>, output: &mut Output) -> io::Result<usize> {
    if output.unflushed == 0 {
        output.unflushed =
            NonZeroUsize::new(writer.write(output.next()).await?).ok_or(io::ErrorKind::WriteZero)?.get();
    }
    // TLS and WebSocket have buffers of their own, and what is in those has not reached the socket.
    writer.flush().await?;
    Ok(output.advance())
}

/// Completes a moment after the broker has begun to stop.
pub async fn out_of_patience(stopping: &CancellationToken) {
    stopping.cancelled().await;
    sleep(STOP_PATIENCE).await;
}
