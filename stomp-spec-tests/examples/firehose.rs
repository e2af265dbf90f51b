//! Sends transient messages as fast as a broker delivers them, in STOMP or in the protocol of core NATS, and
//! prints the deliveries a second. `benchmarks/compare.py nats` runs it, so that both brokers get the same load.
//!
//! Usage: `firehose stomp|nats PORT DESTINATION CONSUMERS SECONDS`

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

const BODY_BYTES: usize = 100;
/// The last byte of each body. Nothing else that a consumer reads has it, so counting it counts the messages.
const MARK: u8 = b'~';
const MESSAGES_PER_WRITE: u64 = 500;
/// How far the sender may be ahead of the slowest consumer. NATS disconnects one that lags far behind.
const LEAD: u64 = 20_000;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Protocol {
    Stomp,
    Nats,
}

impl Protocol {
    fn connect(self, port: u16, subscription: Option<&str>) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (opening, answer) = match (self, subscription) {
            (Self::Stomp, None) => ("CONNECT\n\n\0".into(), "CONNECTED"),
            (Self::Stomp, Some(to)) => {
                (format!("CONNECT\n\n\0SUBSCRIBE\nid:1\ndestination:{to}\nreceipt:1\n\n\0"), "RECEIPT")
            }
            (Self::Nats, None) => ("CONNECT {\"verbose\":false}\r\nPING\r\n".into(), "PONG"),
            (Self::Nats, Some(to)) => {
                (format!("CONNECT {{\"verbose\":false}}\r\nSUB {to} 1\r\nPING\r\n"), "PONG")
            }
        };
        socket.write_all(opening.as_bytes())?;
        let mut heard = Vec::new();
        while !heard.ends_with(answer.as_bytes()) {
            let mut byte = [0];
            socket.read_exact(&mut byte)?;
            heard.extend(byte);
        }
        Ok(socket)
    }

    fn message(self, to: &str) -> String {
        let body = format!("{:x>BODY_BYTES$}", char::from(MARK));
        match self {
            Self::Stomp => {
                format!("SEND\ndestination:{to}\npersistent:false\ncontent-length:{BODY_BYTES}\n\n{body}\0")
            }
            Self::Nats => format!("PUB {to} {BODY_BYTES}\r\n{body}\r\n"),
        }
    }
}

/// Counts messages until the stream ends.
fn consume(mut socket: TcpStream, received: &AtomicU64) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(bytes @ 1..) = socket.read(&mut buffer) {
        // A count that fits in a byte lets the compiler look at many bytes at once.
        let in_chunk = |chunk: &[u8]| u64::from(chunk.iter().map(|&byte| u8::from(byte == MARK)).sum::<u8>());
        received.fetch_add(buffer[..bytes].chunks(128).map(in_chunk).sum(), Relaxed);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [protocol, port, destination, consumers, seconds] = &arguments[..] else {
        return Err("usage: firehose stomp|nats PORT DESTINATION CONSUMERS SECONDS".into());
    };
    let (protocol, port) = (if protocol == "nats" { Protocol::Nats } else { Protocol::Stomp }, port.parse()?);
    let counts: &[AtomicU64] = Vec::from_iter((0..consumers.parse()?).map(|_: u32| AtomicU64::new(0))).leak();
    for received in counts {
        let socket = protocol.connect(port, Some(destination))?;
        thread::spawn(move || consume(socket, received));
    }
    let (mut sender, burst) =
        (protocol.connect(port, None)?, protocol.message(destination).repeat(MESSAGES_PER_WRITE as usize));
    let (began, duration, mut sent) = (Instant::now(), Duration::try_from_secs_f64(seconds.parse()?)?, 0);
    let await_consumers = |count: u64| {
        while counts.iter().any(|received| received.load(Relaxed) < count) {
            if began.elapsed() > duration + PATIENCE {
                return Err("messages were lost");
            }
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    };
    while began.elapsed() < duration {
        sender.write_all(burst.as_bytes())?;
        sent += MESSAGES_PER_WRITE;
        await_consumers(sent.saturating_sub(LEAD))?;
    }
    await_consumers(sent)?;
    let deliveries: u64 = counts.iter().map(|received| received.load(Relaxed)).sum();
    if deliveries != sent * counts.len() as u64 {
        return Err("messages were duplicated".into());
    }
    println!("{:.0}", deliveries as f64 / began.elapsed().as_secs_f64());
    Ok(())
}
