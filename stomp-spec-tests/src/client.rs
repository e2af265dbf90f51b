//! A blocking STOMP client that does only what a test tells it to.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use crate::{Frame, PATIENCE, Version};

/// One connection. Dropping it closes the socket with no DISCONNECT, as a crash would.
pub struct Client {
    reader: BufReader<TcpStream>,
    version: Version,
    /// Messages that arrived while the client waited for a reply.
    early_messages: VecDeque<Frame>,
    receipts_requested: u64,
}

impl Client {
    /// Opens a socket and sends nothing.
    pub fn open(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).expect("cannot reach the broker"))
    }

    /// Takes a socket that the test has set up itself.
    pub fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            reader: BufReader::new(socket),
            version: Version::V1_0,
            early_messages: VecDeque::new(),
            receipts_requested: 0,
        }
    }

    /// Opens a socket and completes the handshake that `connect` starts.
    #[track_caller]
    pub fn connect(address: SocketAddr, connect: Frame) -> Self {
        let mut client = Self::open(address);
        client.handshake(connect);
        client
    }

    /// Sends a CONNECT and returns its CONNECTED.
    #[track_caller]
    pub fn handshake(&mut self, connect: Frame) -> Frame {
        self.write(connect);
        self.reply("CONNECTED")
    }

    /// The socket, for a test that writes from another thread or half-closes it.
    pub fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    /// Sends a frame and waits for nothing.
    #[track_caller]
    pub fn write(&mut self, frame: Frame) {
        self.write_bytes(frame.encode(self.version));
    }

    /// Sends frames in one write, so that they reach the broker together.
    #[track_caller]
    pub fn write_all(&mut self, frames: impl IntoIterator<Item = Frame>) {
        self.write_unless_closed(frames).expect("the broker closed the connection");
    }

    #[track_caller]
    pub fn write_unless_closed(&mut self, frames: impl IntoIterator<Item = Frame>) -> Option<()> {
        let encoded: Vec<_> = frames.into_iter().map(|frame| frame.encode(self.version)).collect();
        unless_closed(self.socket().write_all(&encoded.concat()))
    }

    #[track_caller]
    pub fn write_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket().write_all(bytes.as_ref()).expect("cannot write to the broker");
    }

    /// Sends a frame and returns its RECEIPT.
    #[track_caller]
    pub fn request(&mut self, frame: Frame) -> Frame {
        let id = self.write_with_receipt(frame);
        let receipt = self.reply("RECEIPT");
        assert_eq!(&receipt["receipt-id"], id);
        receipt
    }

    /// Sends frames back to back and returns the RECEIPT of the last.
    #[track_caller]
    pub fn request_all(&mut self, frames: impl IntoIterator<Item = Frame>) -> Frame {
        let mut frames: Vec<_> = frames.into_iter().collect();
        let last = frames.pop().expect("no frame to send");
        self.write_all(frames);
        self.request(last)
    }

    /// Sends a frame that the broker must refuse, and returns the ERROR.
    #[track_caller]
    pub fn refusal_of(&mut self, frame: Frame) -> Frame {
        // With a receipt requested, a broker that accepts the frame fails the test at once.
        self.write_with_receipt(frame.clone());
        let reply = self.next_reply();
        assert_eq!(reply.command, "ERROR", "the broker accepted {frame:?}");
        reply
    }

    /// Sends each text as a message and waits until the broker has them all.
    #[track_caller]
    pub fn send_all(&mut self, destination: &str, texts: &[&str]) {
        self.request_all(texts.iter().map(|text| Frame::send(destination, text)));
    }

    /// Subscribes in an ack mode, with the destination as the subscription's id.
    #[track_caller]
    pub fn subscribe(&mut self, destination: &str, ack_mode: &str) {
        self.request(Frame::subscribe(destination).with("ack", ack_mode));
    }

    /// The ACK for `message`, in the form of this connection's version.
    pub fn ack_for(&self, message: &Frame) -> Frame {
        self.naming(message, Frame::new("ACK"))
    }

    /// The NACK for `message`, in the form of this connection's version.
    pub fn nack_for(&self, message: &Frame) -> Frame {
        self.naming(message, Frame::new("NACK"))
    }

    #[track_caller]
    pub fn ack(&mut self, message: &Frame) {
        self.request(self.ack_for(message));
    }

    #[track_caller]
    pub fn nack(&mut self, message: &Frame) {
        self.request(self.nack_for(message));
    }

    /// Leaves in good order, and waits until the broker knows.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.request(Frame::new("DISCONNECT"));
    }

    /// The next MESSAGE. Any other frame in its place fails the test.
    #[track_caller]
    pub fn message(&mut self) -> Frame {
        let frame = self.frame();
        assert_eq!(frame.command, "MESSAGE", "got {frame:?}");
        frame
    }

    /// The next messages, which must have these bodies in this order.
    #[track_caller]
    pub fn expect<const N: usize>(&mut self, texts: [&str; N]) -> [Frame; N] {
        let mut messages = Vec::new();
        for text in texts {
            let message = self.message();
            assert_eq!(message.text(), text, "expected {texts:?}, got {message:?} after {messages:?}");
            messages.push(message);
        }
        messages.try_into().unwrap()
    }

    /// Shows that nothing more is on its way from a destination that this client subscribes to:
    /// a marker sent there now has to be the next message. The marker is acknowledged if need be.
    #[track_caller]
    pub fn expect_no_more_from(&mut self, destination: &str) {
        self.request(Frame::send(destination, "marker"));
        let [marker] = self.expect(["marker"]);
        if marker.header("ack").is_some() {
            self.ack(&marker);
        }
    }

    /// Shows that no subscription has a message on its way, even one that could take no marker of
    /// its own: a marker sent through a temporary queue has to be the next message.
    #[track_caller]
    pub fn expect_idle(&mut self) {
        let markers = "/temp-queue/markers";
        self.subscribe(markers, "auto");
        self.expect_no_more_from(markers);
        self.request(Frame::unsubscribe(markers));
    }

    /// The next frame that is no MESSAGE, which must have this command.
    #[track_caller]
    pub fn reply(&mut self, command: &str) -> Frame {
        let reply = self.next_reply();
        assert_eq!(reply.command, command, "got {reply:?}");
        reply
    }

    /// The broker must close the connection with no further frame.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        if let Some(frame) = self.read_frame() {
            panic!("expected the connection to close, got {frame:?}");
        }
    }

    /// The next frame of any kind.
    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        self.frame_unless_closed().expect("the broker closed the connection")
    }

    #[track_caller]
    pub fn frame_unless_closed(&mut self) -> Option<Frame> {
        match self.early_messages.pop_front() {
            None => self.read_frame(),
            message => message,
        }
    }

    /// The next byte as it is on the wire. A frame ends at its NUL, so line ends after it show here.
    #[track_caller]
    pub fn byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        unless_closed(self.reader.read_exact(&mut byte)).map(|()| byte[0])
    }

    fn naming(&self, message: &Frame, frame: Frame) -> Frame {
        match self.version {
            Version::V1_0 => frame.with("message-id", &message["message-id"]),
            Version::V1_1 => frame
                .with("message-id", &message["message-id"])
                .with("subscription", &message["subscription"]),
            Version::V1_2 => frame.with("id", &message["ack"]),
        }
    }

    #[track_caller]
    fn write_with_receipt(&mut self, frame: Frame) -> String {
        self.receipts_requested += 1;
        let id = format!("receipt-{}", self.receipts_requested);
        self.write(frame.with("receipt", &id));
        id
    }

    #[track_caller]
    fn next_reply(&mut self) -> Frame {
        loop {
            let frame = self.read_frame().expect("the broker closed the connection with no reply");
            if frame.command != "MESSAGE" {
                return frame;
            }
            self.early_messages.push_back(frame);
        }
    }

    #[track_caller]
    fn read_frame(&mut self) -> Option<Frame> {
        let frame = unless_closed(self.try_read_frame())?;
        if frame.command == "CONNECTED" {
            let agreed = |version: &Version| frame.header("version") == Some(&version.to_string());
            self.version = Version::ALL.into_iter().find(agreed).unwrap_or(Version::V1_0);
        }
        Some(frame)
    }

    fn try_read_frame(&mut self) -> io::Result<Frame> {
        // Heart-beats would keep the socket's own timeout from ever running out.
        let deadline = Instant::now() + PATIENCE;
        let mut head = String::new();
        loop {
            let line = String::from_utf8(self.read_up_to(b'\n')?).expect("a header is not UTF-8");
            match (line.is_empty(), head.is_empty()) {
                (false, _) => head += &(line + "\n"),
                (true, false) => break,
                (true, true) if Instant::now() > deadline => return Err(ErrorKind::TimedOut.into()),
                (true, true) => {}
            }
        }
        let mut frame = Frame::from_head(head, self.version);
        if frame.header("content-length").is_some() {
            frame.body = vec![0; frame.number("content-length") as usize];
            self.reader.read_exact(&mut frame.body)?;
            assert!(self.read_up_to(0)?.is_empty(), "no NUL follows the body of {frame:?}");
        } else {
            frame.body = self.read_up_to(0)?;
        }
        Ok(frame)
    }

    fn read_up_to(&mut self, delimiter: u8) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader.read_until(delimiter, &mut bytes)?;
        if bytes.pop() == Some(delimiter) { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

#[track_caller]
fn unless_closed<T>(outcome: io::Result<T>) -> Option<T> {
    match outcome.map_err(|error| error.kind()) {
        Ok(value) => Some(value),
        Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => None,
        Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            panic!("the broker did nothing for {PATIENCE:?}")
        }
        Err(kind) => panic!("the connection failed: {kind}"),
    }
}
