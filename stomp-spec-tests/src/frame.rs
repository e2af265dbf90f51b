//! A STOMP frame and its form on the wire.

use std::fmt::{self, Debug, Display};
use std::ops::Index;

/// A version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];
    pub const SINCE_1_1: [Self; 2] = [Self::V1_1, Self::V1_2];

    /// Each character that this version escapes in headers, and the letter after its backslash.
    fn escapes(self) -> &'static [(char, char)] {
        match self {
            Self::V1_0 => &[],
            Self::V1_1 => &[('\\', '\\'), ('\n', 'n'), (':', 'c')],
            Self::V1_2 => &[('\\', '\\'), ('\n', 'n'), (':', 'c'), ('\r', 'r')],
        }
    }

    fn escape(self, text: &str) -> String {
        let escape =
            |text: String, (plain, letter): &(char, char)| text.replace(*plain, &format!("\\{letter}"));
        self.escapes().iter().fold(text.to_owned(), escape)
    }

    /// Unknown escapes are kept, so that a test can see them.
    fn unescape(self, text: &str) -> String {
        let mut unescaped = String::new();
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let escape = self.escapes().iter().find(|(_, letter)| characters.peek() == Some(letter));
            match escape {
                Some((plain, _)) if character == '\\' => {
                    unescaped.push(*plain);
                    characters.next();
                }
                _ => unescaped.push(character),
            }
        }
        unescaped
    }
}

impl Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        })
    }
}

/// A frame, with its headers unescaped and in order. `frame["name"]` is a header that must be there.
#[derive(Clone, Default)]
pub struct Frame {
    pub command: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The command and header lines exactly as they arrived. Empty in a frame that a test built.
    pub head: String,
}

impl Frame {
    pub fn new(command: &str) -> Self {
        Self { command: command.to_owned(), ..Self::default() }
    }

    /// A CONNECT with no login. As in 1.0 itself, asking for 1.0 means naming no version.
    pub fn connect(version: Version) -> Self {
        match version {
            Version::V1_0 => Self::new("CONNECT"),
            _ => Self::new("CONNECT").with("accept-version", version).with("host", "/"),
        }
    }

    /// A SEND with no `content-length`, so its body must hold no NUL.
    pub fn send(destination: &str, text: impl Display) -> Self {
        let body = text.to_string().into_bytes();
        Self { body, ..Self::new("SEND").with("destination", destination) }
    }

    /// A SEND with a `content-length`.
    pub fn send_bytes(destination: &str, body: &[u8]) -> Self {
        Self { body: body.to_vec(), ..Self::send(destination, "").with("content-length", body.len()) }
    }

    /// A SUBSCRIBE whose `id` is its destination.
    pub fn subscribe(destination: &str) -> Self {
        Self::subscribe_as(destination, destination)
    }

    pub fn subscribe_as(id: &str, destination: &str) -> Self {
        Self::new("SUBSCRIBE").with("id", id).with("destination", destination)
    }

    pub fn unsubscribe(id: &str) -> Self {
        Self::new("UNSUBSCRIBE").with("id", id)
    }

    pub fn begin(transaction: &str) -> Self {
        Self::new("BEGIN").within(transaction)
    }

    pub fn commit(transaction: &str) -> Self {
        Self::new("COMMIT").within(transaction)
    }

    pub fn abort(transaction: &str) -> Self {
        Self::new("ABORT").within(transaction)
    }

    /// Appends a header, even if the frame has one of that name.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_all(self, headers: &[(&str, &str)]) -> Self {
        headers.iter().fold(self, |frame, (name, value)| frame.with(name, value))
    }

    pub fn with_login(self, login: &str, passcode: &str) -> Self {
        self.with("login", login).with("passcode", passcode)
    }

    pub fn within(self, transaction: &str) -> Self {
        self.with("transaction", transaction)
    }

    /// The first value of a header, which is the one that counts.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(candidate, _)| candidate == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self[name].parse().unwrap_or_else(|_| panic!("`{name}` is no number in {self:?}"))
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is not text")
    }

    pub fn encode(&self, version: Version) -> Vec<u8> {
        let version = escaping_of(&self.command, version);
        let mut head = format!("{}\n", self.command);
        for (name, value) in &self.headers {
            head += &format!("{}:{}\n", version.escape(name), version.escape(value));
        }
        [head.as_bytes(), b"\n", &self.body, b"\0"].concat()
    }

    /// Parses a command line and header lines. The body is left for the caller to fill in.
    pub(crate) fn from_head(head: String, version: Version) -> Self {
        let mut lines = head.split_terminator('\n');
        let mut frame = Self::new(lines.next().expect("a frame has a command"));
        let version = escaping_of(&frame.command, version);
        for line in lines {
            let (name, value) =
                line.split_once(':').unwrap_or_else(|| panic!("a line of {head:?} has no colon"));
            frame = frame.with(&version.unescape(name), version.unescape(value));
        }
        Self { head, ..frame }
    }
}

/// The handshake comes before a version is agreed, so it is never escaped.
fn escaping_of(command: &str, version: Version) -> Version {
    if matches!(command, "CONNECT" | "STOMP" | "CONNECTED") { Version::V1_0 } else { version }
}

impl Index<&str> for Frame {
    type Output = str;

    #[track_caller]
    fn index(&self, name: &str) -> &str {
        let Some(value) = self.header(name) else { panic!("no `{name}` in {self:?}") };
        value
    }
}

/// One line, cut short, since some tests send megabytes.
impl Debug for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.command)?;
        for (name, value) in self.headers.iter().take(30) {
            write!(formatter, " {name}:{:.200}", value.escape_debug().to_string())?;
        }
        write!(formatter, " {:?}", String::from_utf8_lossy(&self.body[..self.body.len().min(200)]))
    }
}
