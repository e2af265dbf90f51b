//! A logged-in connection: frames in to the engine, and replies out to the socket.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use super::Context;
use super::dialect::Dialect;
use super::heartbeat::Heartbeat;
use super::wire::{Stream, Wire, out_of_patience, write_some};
use crate::engine::{self, ConnectionHandle};
use crate::model::{Action, Message, Reply, Request, RequestError};
use crate::protocol::stomp::DecodeError;

/// Reading pauses for a client that leaves this many bytes of receipts unread. MESSAGEs cannot
/// cause that, since the broker bounds them far lower: a sender never waits for a consumer.
const MAX_UNREAD: usize = 32 << 20;

/// How long a client that has stopped reading has to take its last frames.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(120);

struct Session<'a, S, D> {
    wire: &'a mut Wire<S>,
    line: ConnectionHandle,
    dialect: D,
    heartbeat: Heartbeat,
    outstanding: usize,
    /// Its last request has been submitted, and whatever else it sends is dropped.
    finished: bool,
    /// Its stream has ended, or it has fallen silent.
    departed: bool,
    /// Nothing more can be written.
    broken: bool,
    /// When the broker sent its last reply.
    closed: Option<Instant>,
}

/// Returns when all is written that can be.
pub async fn run<S: Stream, D: Dialect>(
    wire: &mut Wire<S>,
    line: ConnectionHandle,
    dialect: D,
    heartbeat: Heartbeat,
    context: &Context,
) -> D {
    let mut session = Session {
        wire,
        line,
        dialect,
        heartbeat,
        outstanding: 0,
        finished: false,
        departed: false,
        broken: false,
        closed: None,
    };
    // Frames may have followed CONNECT without waiting.
    session.submit_frames();
    tokio::select! {
        biased;
        () = session.serve() => {}
        () = out_of_patience(&context.stopping) => {}
    }
    // The broker takes back the MESSAGEs that were not written, so they must not go out later.
    session.wire.output.clear();
    debug!("disconnected");
    session.dialect
}

impl<S: Stream, D: Dialect> Session<'_, S, D> {
    async fn serve(&mut self) {
        let mut alarm = pin!(sleep_until(Instant::now()));
        while self.closed.is_none() || !self.wire.output.is_empty() {
            let (reading, deadline) = (self.is_reading(), self.deadline());
            // An alarm that is early is harmless, so traffic does not have to move it.
            if let Some(deadline) =
                deadline.filter(|&deadline| alarm.is_elapsed() || deadline < alarm.deadline())
            {
                alarm.as_mut().reset(deadline);
            }
            let mut has_rung = false;
            let Wire { input, writer, output, .. } = &mut *self.wire;
            tokio::select! {
                // Writing first keeps the output short. The alarm is last, so that silence is real.
                biased;
                written = write_some(writer, output), if !output.is_empty() => self.on_written(written.ok()),
                replies = self.line.replies(), if self.closed.is_none() => match replies {
                    Some(replies) => self.on_replies(replies),
                    None => return,
                },
                read = input.fill(), if reading => self.on_read(read),
                () = &mut alarm, if deadline.is_some() => has_rung = true,
            }
            let now = Instant::now();
            if !reading {
                self.heartbeat.last_read = now;
            }
            self.keep_time(now, has_rung);
        }
    }

    fn is_reading(&self) -> bool {
        !self.departed
            && (self.finished
                || self.outstanding < D::WINDOW && self.wire.output.beside_messages() < MAX_UNREAD)
    }

    fn next_beat(&self) -> Option<Instant> {
        self.heartbeat
            .next_beat()
            .filter(|_| self.wire.output.is_empty() && !self.broken && self.closed.is_none())
    }

    fn silent_at(&self) -> Option<Instant> {
        self.heartbeat.give_up_at().filter(|_| self.is_reading() && !self.finished)
    }

    fn stuck_at(&self) -> Option<Instant> {
        self.closed.map(|closed| closed.max(self.heartbeat.last_write) + FAREWELL_PATIENCE)
    }

    fn deadline(&self) -> Option<Instant> {
        [self.next_beat(), self.silent_at(), self.stuck_at()].into_iter().flatten().min()
    }

    fn keep_time(&mut self, now: Instant, has_rung: bool) {
        let has_come = |instant: Option<Instant>| instant.is_some_and(|instant| instant <= now);
        if has_come(self.next_beat()) {
            self.wire.output.buffer().extend_from_slice(b"\n");
            self.wire.output.end_frame();
        }
        if has_rung && self.wire.take_pong() {
            self.heartbeat.last_read = now;
        }
        if has_rung && has_come(self.silent_at()) {
            let advice = "Send a line feed at the interval that CONNECT promised, or promise a longer one.";
            let error = RequestError::new("no heart-beat came for three times the promised interval", advice);
            self.finish(vec![Request { action: Action::Refuse(error), receipt: None }]);
            self.departed = true;
            // If it is not reading either, its messages should go to others now.
            self.broken |= !self.wire.output.is_empty();
        }
        if self.broken || has_come(self.stuck_at()) {
            self.wire.output.clear();
        }
    }

    fn on_read(&mut self, read: Result<(), DecodeError>) {
        self.heartbeat.last_read = Instant::now();
        self.departed = matches!(read, Err(DecodeError::Io(_)));
        match read {
            _ if self.finished => self.wire.input.discard(),
            Ok(()) => self.submit_frames(),
            Err(error) => self.finish(vec![last_request(error)]),
        }
    }

    /// Sends all the frames that have been read as one message to the engine.
    fn submit_frames(&mut self) {
        let (now, before) = (engine::now(), self.wire.input.buffered());
        let mut requests = Vec::new();
        loop {
            let request =
                match self.wire.decode(|command, fields, body| self.dialect.read(command, fields, body, now))
                {
                    Ok(Some(request)) => request,
                    Ok(None) => break,
                    Err(error) => last_request(error),
                };
            if matches!(
                requests.push_mut(request).action,
                Action::Disconnect | Action::Refuse(_) | Action::Hangup
            ) {
                return self.finish(requests);
            }
        }
        if self.dialect.is_done() {
            requests.push(Request { action: Action::Disconnect, receipt: None });
            return self.finish(requests);
        }
        if !requests.is_empty() {
            // A tiny frame takes more memory than it took on the wire.
            let bytes = (before - self.wire.input.buffered()).max(requests.len() * Message::OVERHEAD);
            self.outstanding += bytes;
            self.line.submit(requests, bytes);
        }
    }

    fn finish(&mut self, requests: Vec<Request>) {
        self.finished = true;
        self.wire.input.discard();
        self.line.submit(requests, 0);
    }

    fn on_replies(&mut self, mut replies: Vec<Reply>) {
        if self.departed || self.broken {
            // Left unwritten, a message returns to its queue. Written, `ack:auto` would lose it.
            replies.retain(|reply| !matches!(reply, Reply::Message(_)));
        }
        self.wire.output.reserve(replies.iter().filter_map(|reply| match reply {
            Reply::Message(delivery) => Some(&*delivery.message),
            _ => None,
        }));
        self.dialect.write(&replies, &self.wire.codec, &mut self.wire.output);
        for reply in replies {
            match reply {
                Reply::Error(error, _) => warn!(reason = &*error.message, "closing a connection"),
                Reply::Processed(bytes) => self.outstanding -= bytes,
                Reply::Close => (self.closed, self.finished) = (Some(Instant::now()), true),
                Reply::Message(_) | Reply::Receipt(..) | Reply::Signal(_) => {}
            }
        }
    }

    /// A failed write does not end the session: what the client sent before it closed still counts.
    fn on_written(&mut self, messages: Option<usize>) {
        self.broken = messages.is_none();
        self.heartbeat.last_write = Instant::now();
        if let Some(messages @ 1..) = messages {
            self.line.report_written(messages);
        }
    }
}

fn last_request(error: DecodeError) -> Request {
    match error {
        DecodeError::Refused(error, receipt) => Request { action: Action::Refuse(error), receipt },
        DecodeError::Io(_) => Request { action: Action::Hangup, receipt: None },
    }
}
