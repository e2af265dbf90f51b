//! Which frames the broker takes, by the table in `compatibility.txt`, which has ActiveMQ's answers too.
//!
//! With `STOMP_BROKER` set, the test checks those answers instead. Use an ActiveMQ that holds nothing
//! of value: the frames leave queues and jobs behind, and remove all jobs.

use crate::server::as_guest;
use crate::steps::*;

const TABLE: &str = include_str!("compatibility.txt");

/// Why stompede refuses a frame that ActiveMQ takes.
const REASONS: [&str; 6] = ["loses", "misroutes", "early", "near-miss", "ambiguous", "limit"];

#[derive(Debug)]
struct Case {
    verdict: &'static str,
    frames: &'static str,
    name: &'static str,
    value: &'static str,
}

fn cases() -> Vec<Case> {
    let (mut cases, mut frames) = (Vec::new(), "");
    for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(section) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            frames = section;
            continue;
        }
        let (head, values) = line.split_once(" : ").unwrap_or_else(|| panic!("no values in: {line}"));
        let (verdict, names) = head.split_once(' ').unwrap();
        for name in names.split_whitespace() {
            let values = values.split('|').map(|value| if value == "''" { "" } else { value });
            cases.extend(values.map(|value| Case { verdict, frames, name, value }));
        }
    }
    cases
}

impl Case {
    fn is_to_be_taken_by(&self, server: &Server) -> bool {
        let is_activemq = matches!(server, Server::Other(_));
        match self.verdict {
            "both" => true,
            "neither" => false,
            "only-here" => !is_activemq,
            reason if REASONS.contains(&reason) => is_activemq,
            other => panic!("{other} is no verdict"),
        }
    }

    /// The frames from CONNECT on. The last has the header that is tried.
    fn frames(&self) -> Vec<Frame> {
        let (name, long) = (new_name(), "x".repeat(1001));
        let fill = |text: &str| text.replace("$NAME", &name).replace("$LONG", &long);
        let parse = |text: &str| {
            let mut words = text.split(' ');
            let frame = Frame::new(words.next().unwrap());
            words
                .map(|word| word.split_once(':').unwrap())
                .fold(frame, |frame, (name, value)| frame.with(name, fill(value)))
        };
        let mut frames: Vec<_> = self.frames.split(" ; ").map(parse).collect();
        if frames[0].command != "CONNECT" {
            frames.insert(0, parse("CONNECT client-id:$NAME"));
        }
        frames[0].headers.extend(as_guest(Frame::connect(Version::V1_2)).headers);
        frames.last_mut().unwrap().headers.insert(0, (self.name.into(), fill(self.value)));
        frames
    }

    /// The answer to the last frame, or `None` if the broker closes the connection without one.
    fn answer_of(&self, server: &Server) -> Option<Frame> {
        let (mut client, mut frames) = (server.open(), self.frames());
        let mut last = frames.pop().unwrap();
        for frame in frames {
            _ = if frame.command == "CONNECT" { client.handshake(frame) } else { client.request(frame) };
        }
        if last.command.ends_with("ACK") {
            last = last.with("id", &client.message()["ack"]);
        }
        client.write(last.with("receipt", "tried"));
        std::iter::from_fn(|| client.frame_unless_closed()).find(|frame| frame.command != "MESSAGE")
    }
}

#[test]
fn each_frame_is_taken_or_refused_as_the_table_says() {
    let server = Server::start();
    let wrong: Vec<_> = cases()
        .into_iter()
        .filter_map(|case| {
            let answer = case.answer_of(&server);
            let is_taken = answer.as_ref().is_some_and(|answer| answer.command != "ERROR");
            // ActiveMQ refuses some frames by closing the connection. stompede always says why.
            let is_silent = answer.is_none() && matches!(server, Server::Own(_));
            (is_silent || is_taken != case.is_to_be_taken_by(&server))
                .then(|| format!("{case:?} got {answer:?}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_manual_has_the_tables_counts() {
    let manual = include_str!("../../../docs/migrating.md");
    let cases = cases();
    for verdict in REASONS.into_iter().chain(["both", "neither", "only-here"]) {
        let count = cases.iter().filter(|case| case.verdict == verdict).count();
        assert_mentions(manual, &[&format!("| `{verdict}` | {count} |")]);
    }
}
