//! A broker on the data under test, and the lines of its export that no check has yet accounted for.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stomp_spec_tests::stompede;

use crate::run::{Run, ask};
use crate::steps::*;

pub struct Opened {
    pub broker: Broker,
    /// Of the sample that is being checked.
    pub note: Value,
    /// By kind and name, each with the messages that follow it.
    lines: BTreeMap<String, (Value, Vec<Value>)>,
    highest_epoch: u64,
}

impl Opened {
    /// Also shows that what the first start has made of the data survives a crash.
    pub fn new(mut broker: Broker) -> Self {
        let export = ask(&broker, &["export"]).succeeds();
        broker.crash_and_restart();
        let contents = |export: &str| export.split_once('\n').unwrap().1.to_owned();
        assert!(contents(&ask(&broker, &["export"]).succeeds()) == contents(&export), "a crash changed it");

        let mut sections: Vec<(String, (Value, Vec<Value>))> = Vec::new();
        for line in contents(&export).lines().take_while(|line| !line.starts_with(r#"{"end""#)) {
            let (kind, fields) =
                serde_json::from_str::<BTreeMap<String, Value>>(line).unwrap().pop_first().unwrap();
            match ["name", "id", "broker", "peer"].iter().find_map(|field| fields[field].as_str()) {
                _ if kind == "message" => sections.last_mut().unwrap().1.1.push(fields),
                name => sections.push((format!("{kind} {}", name.unwrap()), (fields, Vec::new()))),
            }
        }
        let (count, lines) = (sections.len(), BTreeMap::from_iter(sections));
        assert_eq!(lines.len(), count, "something is there twice");
        Self { broker, note: Value::Null, lines, highest_epoch: 0 }
    }

    /// What the sample's writer returned, by its position.
    pub fn id(&self, index: usize) -> String {
        self.note["ids"][index].as_str().unwrap().to_owned()
    }

    /// Takes a field out of a line. It must be `later` milliseconds after the sample was written.
    #[track_caller]
    pub fn take_time(&self, line: &mut Value, field: &str, later: u64) {
        let [from, until] = ["from", "until"].map(|end| (self.note[end].as_u64().unwrap() + later) * 1000);
        let time = take(line, field).as_u64().unwrap();
        assert!((from..=until).contains(&time), "{field} {time} is outside {from}..={until}");
    }

    #[track_caller]
    pub fn line(&mut self, kind: &str, name: &str) -> Value {
        let (line, messages) = self.section(kind, name);
        assert_eq!(messages, [Value::Null; 0]);
        line
    }

    /// The line, and its messages as [`Self::as_sent`] leaves them, less their ids.
    #[track_caller]
    pub fn section(&mut self, kind: &str, name: &str) -> (Value, Vec<Value>) {
        let (line, mut messages) = self.section_from_abroad(kind, name);
        messages.iter_mut().for_each(|message| assert!(take(message, "sender").is_string()));
        (line, messages)
    }

    /// A message that has entered the network has no sender.
    #[track_caller]
    pub fn section_from_abroad(&mut self, kind: &str, name: &str) -> (Value, Vec<Value>) {
        let (line, mut messages) =
            self.lines.remove(&format!("{kind} {name}")).unwrap_or_else(|| panic!("no {kind} {name}"));
        for message in &mut messages {
            self.highest_epoch = self.highest_epoch.max(epoch_of(take(message, "id").as_str().unwrap()));
            self.take_time(message, "timestamp_us", 0);
        }
        (line, messages)
    }

    #[track_caller]
    pub fn messages(&mut self, queue: &str) -> Vec<Value> {
        self.section("queue", queue).1
    }

    /// Checks and takes out what the broker has added to every message.
    #[track_caller]
    pub fn as_sent(&self, message: &mut Value) {
        self.take_time(message, "timestamp_us", 0);
        assert!(take(message, "sender").is_string());
    }

    pub fn expect_nothing_else(mut self) {
        assert_eq!(Vec::from_iter(self.lines.keys()), [""; 0]);
        self.broker.publish_texts(QUEUE, &["new"]);
        let [new] = self.broker.expect_queued(QUEUE, ["new"]);
        assert!(epoch_of(&new["message-id"]) > self.highest_epoch, "ids could repeat");
        assert!(self.broker.terminate().success());
        stompede().args(["check", "--data-dir"]).arg(self.broker.data_dir()).succeeds();
    }
}

#[track_caller]
pub fn take(line: &mut Value, field: &str) -> Value {
    line.as_object_mut().unwrap().remove(field).unwrap_or_else(|| panic!("no {field} in {line}"))
}

/// The line of a SEND with no headers, changed by `fields`.
pub fn message(destination: &str, body: &str, fields: Value) -> Value {
    let mut line = json!({ "destinations": [destination], "priority": 4, "headers": [], "body": body });
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    line
}

fn epoch_of(id: &str) -> u64 {
    id.split_once('-').unwrap().0.parse().unwrap()
}
