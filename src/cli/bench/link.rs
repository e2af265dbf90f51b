//! A blocking STOMP 1.2 connection that reads and writes many frames at a time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::BytesMut;
use humantime::format_duration;

use super::frame::RawFrame;
use super::options::LARGEST_BODY;
use crate::model::Limits;
use crate::protocol::stomp::{Codec, Command, Frame, Version};
use crate::secret::Login;

/// How long a thread may wait before it looks whether the run is over.
pub const LONGEST_NAP: Duration = Duration::from_millis(50);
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
    /// The generated password is not tried, since the broker may be of any kind.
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
    socket.set_read_timeout(Some(LONGEST_NAP))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

pub fn encode(frame: &Frame) -> BytesMut {
    let (mut codec, mut bytes) = (Codec::new(Limits::default()), BytesMut::new());
    codec.log_in(Version::V1_2);
    codec.write(frame, &mut bytes);
    bytes
}

pub struct Link {
    /// What the broker calls itself.
    pub server: Option<String>,
    socket: TcpStream,
    timeout: Duration,
    input: Vec<u8>,
    filled: usize,
}

impl Link {
    pub fn open(address: &str, connect: &Frame, timeout: Duration) -> Result<Self> {
        let socket = reach(address, timeout)
            .with_context(|| format!("cannot reach a broker at {address}; --address names another"))?;
        let mut link = Self { server: None, socket, timeout, input: vec![0; READ_BUFFER], filled: 0 };
        link.log_in(connect).with_context(|| {
            format!("cannot log in at {address} (see --user, STOMPEDE_PASSWORD and --virtual-host)")
        })?;
        Ok(link)
    }

    fn log_in(&mut self, connect: &Frame) -> Result<()> {
        let mut server = None;
        self.write(&encode(connect))?;
        self.read_until("CONNECTED", |frame| {
            ensure!(frame.header("version") == Some(b"1.2"), "the broker does not speak STOMP 1.2");
            server = frame.header("server").map(|name| String::from_utf8_lossy(name).into_owned());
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
            Err(error) => Err(self.read_until("ERROR", |_| Ok(())).err().unwrap_or_else(|| lost(&error))),
        }
    }

    /// Visits the frames that one read completes, which may be none. An ERROR frame is an error.
    pub fn read(&mut self, mut visit: impl FnMut(&RawFrame) -> Result<()>) -> Result<()> {
        self.fill()?;
        let mut unread = &self.input[..self.filled];
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Some(frame) = RawFrame::take(&mut unread)?
        {
            ensure!(frame.command != b"ERROR", "the broker sent an ERROR: {}", frame.complaint());
            outcome = visit(&frame);
        }
        let taken = self.filled - unread.len();
        if taken > 0 {
            self.input.copy_within(taken..self.filled, 0);
            self.filled -= taken;
        }
        outcome
    }

    /// Reads until a frame with this command has been among those visited.
    pub fn read_until(
        &mut self,
        command: &str,
        mut visit: impl FnMut(&RawFrame) -> Result<()>,
    ) -> Result<()> {
        let (began, mut has_come) = (Instant::now(), false);
        while !has_come {
            if began.elapsed() > self.timeout {
                return Err(self.stall(&format!("sent no {command}")));
            }
            self.read(|frame| {
                has_come |= frame.command == command.as_bytes();
                visit(frame)
            })?;
        }
        Ok(())
    }

    /// Returns once the broker has dealt with all that was written.
    pub fn disconnect(&mut self, visit: impl FnMut(&RawFrame) -> Result<()>) -> Result<()> {
        self.write(&encode(&Frame::new(Command::Disconnect).with("receipt", "bye")))?;
        self.read_until("RECEIPT", visit)
    }

    fn fill(&mut self) -> Result<()> {
        if self.filled == self.input.len() {
            ensure!(self.filled <= LARGEST_BODY, "the broker sent a frame that is too large");
            self.input.resize(2 * self.filled, 0);
        }
        match self.socket.read(&mut self.input[self.filled..]) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(length) => self.filled += length,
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

/// As text, or a broken socket would pass for a closed standard output, which is not reported.
fn lost(error: &io::Error) -> Error {
    anyhow!("the connection to the broker was lost: {error}")
}
