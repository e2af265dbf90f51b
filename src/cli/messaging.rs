//! `stompede send` and `stompede receive`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::client::{Remote, Session};
use super::output::{self, say};
use crate::model::{check_prefix, parse_duration};
use crate::protocol::stomp::{Command, Frame};

/// How many SENDs may be waiting for their receipt.
const WINDOW: u64 = 256;

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once([':', '=']).filter(|(name, _)| !name.is_empty()).ok_or("write NAME:VALUE")?;
    Ok((name.into(), value.into()))
}

fn destination(text: &str) -> Result<String, String> {
    check_prefix("destination", text).map_err(|error| format!("{}. {}", error.message, error.advice))?;
    Ok(text.into())
}

fn with_all<'a>(frame: Frame, headers: impl IntoIterator<Item = &'a (String, String)>) -> Frame {
    headers.into_iter().fold(frame, |frame, (name, value)| frame.with(name, value))
}

#[derive(clap::Args)]
pub struct Send {
    /// Such as /queue/orders
    #[arg(value_parser = destination)]
    destination: String,
    /// [default: standard input]
    body: Option<String>,
    /// A header, such as priority:9. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Deliver it after this long, such as 90s
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Send each line of standard input that is not blank as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Default)]
struct Tally {
    sent: u64,
    confirmed: u64,
    duplicates: u64,
    last_job: Option<String>,
}

impl Tally {
    async fn wait_for_all_but(&mut self, open: u64, session: &mut Session) -> Result<()> {
        while self.sent - self.confirmed > open {
            let receipt = session.read().await.map_err(|error| match self.confirmed {
                0 => error,
                confirmed => error.context(format!("only the first {confirmed} messages are confirmed")),
            })?;
            self.duplicates += u64::from(receipt.headers.get("duplicate").is_some());
            (self.confirmed, self.last_job) =
                (self.confirmed + 1, receipt.headers.get("scheduledJobId").map(Into::into));
        }
        Ok(())
    }
}

impl Send {
    pub async fn run(self) -> Result<()> {
        let head = Frame::new(Command::Send).with("destination", &self.destination).with("receipt", "r");
        let head = self.delay.iter().fold(head, |head, delay| head.with("AMQ_SCHEDULED_DELAY", delay));
        let frame = |body: Vec<u8>| {
            // `content-length` marks the body as binary, so text is sent without it.
            let is_binary = body.contains(&0) || str::from_utf8(&body).is_err();
            let head = if is_binary {
                head.clone().with("content-length", &body.len().to_string())
            } else {
                head.clone()
            };
            Frame { body: body.into(), ..with_all(head, &self.headers) }
        };
        let (mut session, mut tally) = (self.remote.client()?.session().await?, Tally::default());
        let mut input = BufReader::new(tokio::io::stdin());
        if self.lines {
            let (progress, mut line) = (output::count_so_far("Sending"), Vec::new());
            while input.read_until(b'\n', &mut line).await? > 0 {
                let text =
                    line.strip_prefix("\u{feff}".as_bytes()).filter(|_| tally.sent == 0).unwrap_or(&line);
                let text = text.strip_suffix(b"\n").unwrap_or(text);
                if !text.trim_ascii().is_empty() {
                    session.push(&frame(text.strip_suffix(b"\r").unwrap_or(text).into()));
                    tally.sent += 1;
                }
                line.clear();
                // A line that is typed, or that a program prints now and then, goes out at once.
                let open = if input.buffer().contains(&b'\n') { WINDOW } else { 0 };
                tally.wait_for_all_but(open, &mut session).await?;
                progress.set_position(tally.confirmed);
            }
        } else {
            let mut body = self.body.clone().unwrap_or_default().into_bytes();
            if self.body.is_none() {
                input.read_to_end(&mut body).await?;
            }
            session.push(&frame(body));
            tally.sent = 1;
        }
        tally.wait_for_all_but(0, &mut session).await?;
        session.disconnect().await?;
        match (tally.sent, tally.last_job) {
            (sent, job) if self.json => {
                output::say_json(&json!({ "sent": sent, "duplicates": tally.duplicates, "job_id": job }))
            }
            (1, _) if tally.duplicates > 0 => say("Dropped as a duplicate."),
            (sent, _) if tally.duplicates > 0 => {
                say(format_args!("Sent {sent} messages. Dropped as duplicates: {}.", tally.duplicates))
            }
            (1, Some(job)) => say(format_args!("Scheduled as {}.", output::printable(&job))),
            (1, None) => say("Sent."),
            (sent, _) => say(format_args!("Sent {sent} messages.")),
        }
    }
}

#[derive(clap::Args)]
pub struct Receive {
    /// Such as /queue/orders or /topic/prices.>
    #[arg(value_parser = destination)]
    destination: String,
    /// Stop after this many messages
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop when none has come for this long, such as 5s. It is a failure if fewer than --count came
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Only messages that match, such as "colour = 'red'"
    #[arg(long)]
    selector: Option<String>,
    /// A header for the SUBSCRIBE. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Print each message with its headers, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Receive {
    pub async fn run(self) -> Result<()> {
        let mut subscribe = Frame::new(Command::Subscribe)
            .with("destination", &self.destination)
            .with("ack", "client-individual");
        self.count.iter().for_each(|count| subscribe.headers.push("max-messages", &count.to_string()));
        self.selector.iter().for_each(|selector| subscribe.headers.push("selector", selector));
        let mut session = self.remote.client()?.session().await?;
        session.push(&with_all(subscribe, &self.headers));

        let (mut received, mut result) = (0, Ok(()));
        let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
        while self.count != Some(received) && result.is_ok() {
            let message = tokio::select! {
                biased;
                _ = &mut interrupt => break,
                message = session.read() => message?,
                () = tokio::time::sleep(self.timeout.unwrap_or(Duration::MAX)) => break,
            };
            if message.headers.get("browser") == Some("end")
                && self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("browser"))
            {
                break;
            }
            // Only what has been printed is acknowledged.
            result = print(&message, self.json).map(|()| {
                received += 1;
                session.push(
                    &Frame::new(Command::Ack).with("id", message.headers.get("ack").unwrap_or_default()),
                );
            });
        }
        session.disconnect().await?;
        result?;
        ensure!(self.count.is_none_or(|count| count == received), "only {received} messages came");
        Ok(())
    }
}

fn print(Frame { headers, body, .. }: &Frame, as_json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        let headers: BTreeMap<_, _> = headers.iter().filter(|(name, _)| *name != "ack").collect();
        let (body, encoding) = str::from_utf8(body)
            .map_or_else(|_| (BASE64_STANDARD.encode(body), "base64"), |text| (text.into(), "text"));
        output::say_json(&json!({ "headers": headers, "body": body, "encoding": encoding }))?;
    } else if out.is_terminal() {
        String::from_utf8_lossy(body).split('\n').try_for_each(|line| say(output::printable(line)))?;
    } else {
        out.write_all(&[body, &b"\n"[..]].concat())?;
    }
    Ok(out.flush()?)
}
