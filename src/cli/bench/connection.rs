//! A blocking STOMP 1.2 connection that reads and writes many frames at a time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::BytesMut;
use humantime::format_duration;

use crate::model::Limits;
use crate::protocol::DecodeError;
use crate::protocol::options::Fields;
use crate::protocol::stomp::{Codec, Command, Frame, Version};
use crate::secret::Login;

/// How long a thread may block before it checks whether the run is over.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The largest message that a run may send or receive.
pub const LARGEST_BODY: usize = 256 << 20;
const READ_BUFFER: usize = 256 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct Target {
    /// Where it accepts STOMP over TCP
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:61613")]
    pub address: String,
    /// Where the consumers connect, to measure across a link or bridge [default: --address]
    #[arg(long, value_name = "HOST:PORT")]
    pub consumer_address: Option<String>,
    #[command(flatten)]
    login: Login,
    /// The host header of CONNECT
    #[arg(long, value_name = "NAME", default_value = "/")]
    virtual_host: String,
}

impl Target {
    /// Returns the CONNECT frame. The generated password is not tried, since the broker may be of any kind.
    pub fn connect_frame(&self) -> Result<Frame> {
        let frame =
            Frame::new(Command::Connect).with("accept-version", "1.2").with("host", &self.virtual_host);
        let Some((user, password)) = self.login.credentials()? else { return Ok(frame) };
        Ok(frame.with("login", &user).with("passcode", &password))
    }
}

fn reach(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(POLL_INTERVAL))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

/// Returns a STOMP 1.2 codec that takes the largest messages of a run.
fn codec() -> Codec {
    let mut codec = Codec::new(Limits {
        body: LARGEST_BODY,
        header_bytes: LARGEST_BODY,
        header_lines: LARGEST_BODY,
        ..Limits::default()
    });
    codec.log_in(Version::V1_2);
    codec
}

pub fn encode(frame: &Frame) -> BytesMut {
    let mut bytes = BytesMut::new();
    codec().write(frame, &mut bytes);
    bytes
}

/// A frame from the broker. It points into the read buffer, so that reading it costs no copy.
pub struct Received<'a> {
    pub command: Command,
    pub fields: Fields<'a>,
    pub body: &'a [u8],
}

impl<'a> Received<'a> {
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.fields.peek(name).map(|field| field.value)
    }

    /// Returns what an ERROR says. Only two lines of its body are used, since the rest may be a stack trace.
    fn error_text(&self) -> String {
        let (message, body) =
            (self.header("message").unwrap_or_default(), String::from_utf8_lossy(self.body));
        let detail = body.lines().take(2).collect::<Vec<_>>().join(" ");
        if detail.contains(message) { detail } else { format!("{message} {detail}").trim().into() }
    }
}

pub struct Connection {
    /// The `server` header of CONNECTED.
    pub server: Option<String>,
    socket: TcpStream,
    timeout: Duration,
    codec: Codec,
    /// The bytes that have been read and not yet decoded.
    input: BytesMut,
    /// What the socket reads into, since a blocking read needs initialised memory.
    chunk: Vec<u8>,
}

impl Connection {
    pub fn open(address: &str, connect: &Frame, timeout: Duration) -> Result<Self> {
        let socket = reach(address, timeout)
            .with_context(|| format!("cannot reach a broker at {address}; --address names another"))?;
        let mut connection = Self {
            server: None,
            socket,
            timeout,
            codec: codec(),
            input: BytesMut::new(),
            chunk: vec![0; READ_BUFFER],
        };
        connection.log_in(connect).with_context(|| {
            format!("cannot log in at {address} (see --user, STOMPEDE_PASSWORD and --virtual-host)")
        })?;
        Ok(connection)
    }

    fn log_in(&mut self, connect: &Frame) -> Result<()> {
        let mut server = None;
        self.write(&encode(connect))?;
        self.read_until(Command::Connected, |frame| {
            ensure!(frame.header("version") == Some("1.2"), "the broker does not speak STOMP 1.2");
            server = frame.header("server").map(String::from);
            Ok(())
        })?;
        self.server = server;
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.socket.write_all(bytes) {
            Ok(()) => Ok(()),
            Err(error) if is_timeout(&error) => Err(self.stall("read nothing")),
            // The broker has closed, and may have said why.
            Err(error) => {
                Err(self.read_until(Command::Error, |_| Ok(())).err().unwrap_or_else(|| lost(&error)))
            }
        }
    }

    /// Visits the frames that one read completes, which may be none. An ERROR frame is an error.
    pub fn read(&mut self, mut visit: impl FnMut(&Received) -> Result<()>) -> Result<()> {
        self.fill()?;
        let mut check_and_visit = |command, fields: Fields, body: &[u8]| {
            let frame = Received { command, fields, body };
            ensure!(command != Command::Error, "the broker sent an ERROR: {}", frame.error_text());
            visit(&frame)
        };
        loop {
            match self.codec.decode_borrowed(&mut self.input, &mut check_and_visit) {
                Ok(Some(outcome)) => outcome?,
                Ok(None) => return Ok(()),
                Err(DecodeError::Refused(error, _)) => {
                    bail!("the broker sent a bad frame: {}", error.message)
                }
                Err(DecodeError::Io(error)) => return Err(lost(&error)),
            }
        }
    }

    /// Reads until a frame with this command has been among those visited.
    pub fn read_until(
        &mut self,
        command: Command,
        mut visit: impl FnMut(&Received) -> Result<()>,
    ) -> Result<()> {
        let (began, mut has_come) = (Instant::now(), false);
        while !has_come {
            if began.elapsed() > self.timeout {
                return Err(self.stall(&format!("sent no {}", command.name())));
            }
            self.read(|frame| {
                has_come |= frame.command == command;
                visit(frame)
            })?;
        }
        Ok(())
    }

    /// Disconnects, and returns once the broker has dealt with all that was written.
    pub fn disconnect(&mut self, visit: impl FnMut(&Received) -> Result<()>) -> Result<()> {
        self.write(&encode(&Frame::new(Command::Disconnect).with("receipt", "bye")))?;
        self.read_until(Command::Receipt, visit)
    }

    fn fill(&mut self) -> Result<()> {
        match self.socket.read(&mut self.chunk) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(length) => self.input.extend_from_slice(&self.chunk[..length]),
            Err(error) if is_timeout(&error) || error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(lost(&error)),
        }
        Ok(())
    }

    fn stall(&self, symptom: &str) -> Error {
        anyhow!("the broker has stalled: it {symptom} for {} (see --timeout)", format_duration(self.timeout))
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// Describes a failed socket. The cause becomes text, because a broken pipe would otherwise be taken for a
/// closed standard output, which is not reported.
fn lost(error: &io::Error) -> Error {
    anyhow!("the connection to the broker was lost: {error}")
}
