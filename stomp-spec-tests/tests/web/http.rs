//! A blocking HTTP/1.1 client, with a connection for each request.

use std::fmt::{self, Debug, Display};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Index;

use serde_json::Value;
use stomp_spec_tests::{PATIENCE, poll};

use crate::steps::*;

/// The password of every user in these tests.
pub const PASSWORD: &str = "secret";

/// A `[[user]]` table with these further keys.
pub fn user(name: &str, keys: &str) -> String {
    format!("[[user]]\nname = '{name}'\npassword = '{PASSWORD}'\n{keys}\n")
}

#[track_caller]
pub fn log_in(broker: &Broker, name: &str) -> Client {
    broker.connect_with(&[("login", name), ("passcode", PASSWORD)])
}

/// Where requests go, and the headers that each has.
#[derive(Clone)]
pub struct Http {
    pub address: SocketAddr,
    headers: Vec<(String, String)>,
}

impl Http {
    #[track_caller]
    pub fn of(broker: &Broker) -> Self {
        Self::at(broker.address_of("HTTP"))
    }

    pub fn at(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }.with("Host", address)
    }

    /// Replaces any header of that name.
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let others = self.headers.iter().filter(|(other, _)| other != name).cloned();
        Self { headers: others.chain([(name.into(), value.to_string())]).collect(), ..*self }
    }

    pub fn with_all(&self, headers: Headers) -> Self {
        headers.iter().fold(self.clone(), |http, (name, value)| http.with(name, value))
    }

    pub fn with_login(&self, name: &str, password: &str) -> Self {
        self.with("Authorization", format!("Basic {}", base64(format!("{name}:{password}").as_bytes())))
    }

    pub fn by(&self, name: &str) -> Self {
        self.with_login(name, PASSWORD)
    }

    /// Sends the request line and the headers, then `rest` as it is, and reads nothing.
    pub fn begin(&self, method: &str, path: &str, rest: &[u8]) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(self.address).expect("cannot reach the broker");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        // The broker may refuse a request before it has read all of it.
        _ = socket
            .write_all(&[format!("{method} {path} HTTP/1.1\r\n{headers}\r\n").as_bytes(), rest].concat());
        BufReader::new(socket)
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &[u8]) -> Response {
        Response::read(&mut self.with("Content-Length", body.len()).begin(method, path, body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, b"")
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.request("DELETE", path, b"")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Response {
        self.request("POST", path, body.as_ref())
    }

    /// The answer to a GET of the admin API, which must succeed.
    #[track_caller]
    pub fn view(&self, path: &str) -> Value {
        self.get(&format!("/api/admin/{path}")).expect(200).json()
    }

    /// A POST to the admin API.
    #[track_caller]
    pub fn order(&self, path: &str, request: Value) -> Response {
        self.with("Content-Type", "application/json").post(&format!("/api/admin/{path}"), request.to_string())
    }

    /// Waits until the admin API shows `expected` at a JSON pointer, and returns the whole answer.
    #[track_caller]
    pub fn await_view(&self, path: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        poll(&format!("{pointer} of {path} to be {expected}"), || {
            Some(self.view(path)).filter(|view| view.pointer(pointer) == Some(&expected))
        })
    }
}

/// One field of each item of a page.
#[track_caller]
pub fn column<'a>(page: &'a Value, field: &str) -> Vec<&'a str> {
    let items = page["items"].as_array().expect("a page has items");
    items.iter().map(|item| item[field].as_str().unwrap_or_else(|| panic!("no {field} in {item}"))).collect()
}

/// Percent-encodes a part of a URL.
pub fn encode(text: impl AsRef<[u8]>) -> String {
    text.as_ref().iter().map(|byte| format!("%{byte:02X}")).collect()
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digit = |group: &[u8], place: usize| {
        let bits = (0..3).fold(0, |bits, index| bits << 8 | usize::from(*group.get(index).unwrap_or(&0)));
        if place > group.len() { '=' } else { DIGITS[bits >> (18 - 6 * place) & 63].into() }
    };
    bytes.chunks(3).flat_map(|group| (0..4).map(move |place| digit(group, place))).collect()
}

/// `response["name"]` is a header that must be there.
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    #[track_caller]
    pub fn read(reader: &mut impl BufRead) -> Self {
        let mut response = Self::read_head(reader);
        let length = response.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_end(&mut response.body).unwrap();
        assert_eq!(response.body.len() as u64, length, "cut short: {response:?}");
        response
    }

    #[track_caller]
    pub fn read_head(reader: &mut impl BufRead) -> Self {
        let mut lines =
            reader.lines().map(|line| line.expect("no answer")).take_while(|line| !line.is_empty());
        let status = lines.next().expect("closed with no answer").split(' ').nth(1).unwrap().parse().unwrap();
        let header =
            |line: String| line.split_once(':').map(|(name, value)| (name.into(), value.trim().into()));
        Self { status, headers: lines.filter_map(header).collect(), body: Vec::new() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// It must be a 200 with this body.
    #[track_caller]
    pub fn expect_text(self, text: &str) -> Self {
        assert_eq!((self.status, self.text()), (200, text), "{self:?}");
        self
    }

    /// It must be a refusal that holds `words`, and gives advice.
    #[track_caller]
    pub fn expect_problem(self, status: u16, words: &[&str]) {
        let problem = self.expect(status).json();
        assert_mentions(problem["error"].as_str().unwrap(), words);
        assert!(!problem["advice"].as_str().unwrap().is_empty(), "no advice: {problem}");
    }

    #[track_caller]
    pub fn expect_count(self, count: usize) {
        let answer = self.expect(200).json();
        assert_eq!(answer["count"], count, "{answer}");
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is not text")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Index<&str> for Response {
    type Output = str;

    #[track_caller]
    fn index(&self, name: &str) -> &str {
        let Some(value) = self.header(name) else { panic!("no `{name}` in {self:?}") };
        value
    }
}

impl Debug for Response {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {:?} {:.400}", self.status, self.headers, String::from_utf8_lossy(&self.body))
    }
}
