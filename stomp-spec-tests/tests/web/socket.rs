//! A blocking WebSocket client, which answers a ping only if a test tells it to.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::http::*;
use crate::steps::*;

pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;
/// Marks the last fragment of a message.
pub const FINAL: u8 = 0x80;

/// The example of RFC 6455.
const KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

pub struct WebSocket(BufReader<TcpStream>);

impl WebSocket {
    /// Asks for the upgrade, which may be refused.
    #[track_caller]
    pub fn upgrade(http: &Http, path: &str) -> (Self, Response) {
        let http = http.with_all(&[("Connection", "Upgrade"), ("Upgrade", "websocket")]);
        let http = http.with("Sec-WebSocket-Version", 13).with("Sec-WebSocket-Key", KEY);
        let mut reader = http.begin("GET", path, b"");
        let response = Response::read(&mut reader);
        (Self(reader), response)
    }

    #[track_caller]
    pub fn open(http: &Http) -> Self {
        let (socket, response) = Self::upgrade(http, "/ws");
        assert_eq!(&response.expect(101)["sec-websocket-accept"], ACCEPT);
        socket
    }

    /// A STOMP 1.2 connection whose CONNECT has these headers.
    #[track_caller]
    pub fn connect(http: &Http, headers: Headers) -> Self {
        let mut socket = Self::open(http);
        socket.write(Frame::connect(Version::V1_2).with_all(headers));
        socket.reply("CONNECTED");
        socket
    }

    #[allow(dead_code, reason = "for another test binary")]
    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn write_fragment(&mut self, kind: u8, payload: &[u8]) {
        // If the broker has hung up, the next read shows it.
        _ = self.0.get_mut().write_all(&fragment(kind, payload));
    }

    pub fn write_message(&mut self, opcode: u8, payload: &[u8]) {
        self.write_fragment(FINAL | opcode, payload);
    }

    pub fn write(&mut self, frame: Frame) {
        let bytes = frame.encode(Version::V1_2);
        self.write_message(if str::from_utf8(&bytes).is_ok() { TEXT } else { BINARY }, &bytes);
    }

    #[track_caller]
    pub fn request(&mut self, frame: Frame) {
        self.write(frame.with("receipt", "r"));
        self.reply("RECEIPT");
    }

    #[track_caller]
    pub fn refusal_of(&mut self, frame: Frame) -> Frame {
        self.write(frame.with("receipt", "r"));
        self.reply("ERROR")
    }

    /// The opcode and payload of the next message of any kind, or `None` at the end of the stream. Pings and
    /// pongs between its fragments are dropped.
    #[track_caller]
    pub fn read_message(&mut self) -> Option<(u8, Vec<u8>)> {
        let (first, mut payload) = self.read_fragment()?;
        let mut is_whole = first & FINAL != 0;
        while !is_whole {
            let (kind, more) = self.read_fragment()?;
            if !matches!(kind & !FINAL, PING | PONG) {
                assert_eq!(kind & !FINAL, CONTINUATION);
                payload.extend(more);
                is_whole = kind & FINAL != 0;
            }
        }
        Some((first & !FINAL, payload))
    }

    /// The first byte and the payload of the next fragment.
    #[track_caller]
    pub fn read_fragment(&mut self) -> Option<(u8, Vec<u8>)> {
        let head = self.read(2)?;
        let length = match head[1] {
            126 => self.read(2)?,
            127 => self.read(8)?,
            length => vec![length],
        };
        let length = length.into_iter().fold(0, |length, byte| length << 8 | usize::from(byte));
        Some((head[0], self.read(length)?))
    }

    /// The next frame and its opcode, or `None` if the broker closes. Each message must be one whole frame.
    #[track_caller]
    pub fn frame_unless_closed(&mut self) -> Option<(u8, Frame)> {
        loop {
            match self.read_message()? {
                (CLOSE, _) => return None,
                (opcode @ (TEXT | BINARY), payload) if payload != b"\n" => {
                    return Some((opcode, parse(&payload)));
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn reply(&mut self, command: &str) -> Frame {
        let (_, frame) = self.frame_unless_closed().expect("the broker closed the connection");
        assert_eq!(frame.command, command, "got {frame:?}");
        frame
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> Frame {
        let message = self.reply("MESSAGE");
        assert_eq!(message.text(), text);
        message
    }

    /// Reads up to the Close frame, and returns its status code.
    #[track_caller]
    pub fn close_code(&mut self) -> u16 {
        loop {
            if let (CLOSE, payload) = self.read_message().expect("there was no Close frame") {
                return u16::from_be_bytes(*payload.first_chunk().expect("the Close frame has no status"));
            }
        }
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        let frame = self.frame_unless_closed();
        assert!(frame.is_none(), "expected the connection to close, got {frame:?}");
    }

    #[track_caller]
    fn read(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.0.read_exact(&mut bytes).map_err(|error| error.kind()) {
            Ok(()) => Some(bytes),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(kind) => panic!("cannot read from the broker: {kind}"),
        }
    }
}

/// Its bytes on the wire.
pub fn fragment(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![kind];
    match payload.len() {
        length @ ..126 => bytes.push(0x80 | length as u8),
        length @ ..65536 => bytes.extend([0x80 | 126].into_iter().chain((length as u16).to_be_bytes())),
        length => bytes.extend([0x80 | 127].into_iter().chain((length as u64).to_be_bytes())),
    }
    bytes.extend(MASK);
    bytes.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    bytes
}

/// Leaves escapes as they are.
fn parse(message: &[u8]) -> Frame {
    let bytes = message.trim_ascii_end().strip_suffix(b"\0").expect("a message is not a whole frame");
    let gap = bytes.windows(2).position(|pair| pair == b"\n\n").expect("a frame has a blank line");
    let mut lines = str::from_utf8(&bytes[..gap]).unwrap().lines();
    let frame = Frame { body: bytes[gap + 2..].to_vec(), ..Frame::new(lines.next().unwrap()) };
    frame.with_all(&lines.map(|line| line.split_once(':').unwrap()).collect::<Vec<_>>())
}
