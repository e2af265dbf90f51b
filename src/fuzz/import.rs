//! An export is refused by its line, or it imports the same however it was saved, and a broker
//! can work from it.

use serde_json::Value;

use super::rig::Rig;
use crate::archive::{self, Error};
use crate::model::Timestamp;
use crate::protocol::stomp::{Command, Frame};
use crate::store::Database;
use crate::store::memory::MemoryStore;

pub fn import(input: &[u8]) {
    let lines = Vec::from_iter(input.split(|&byte| byte == b'\n'));
    let from_an_editor = ["\u{feff}\r\n".as_bytes(), &lines.join(&b"\r\n \r\n"[..])].concat();
    match (imported(input), imported(&from_an_editor)) {
        (Ok(store), Ok(same)) => {
            assert_eq!(exported(&store), exported(&same));
            assert_restorable(&store);
            consume(&store);
        }
        (Err(Error::Line(number, fault)), Err(Error::Line(doubled, _))) => {
            assert!(doubled == 2 * number && !fault.contains(char::is_control), "{number}: {fault}");
        }
        (Err(Error::Incomplete(_)), Err(Error::Incomplete(_))) | (Err(Error::Empty), Err(Error::Empty)) => {}
        (plain, saved) => panic!("{:?}, but from an editor {:?}", plain.err(), saved.err()),
    }
}

/// Checks that the store's export can be imported, and that the imported store exports the same.
pub fn assert_restorable(store: &MemoryStore) {
    let export = exported(store);
    let restored = imported(export.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{export}"));
    let essence = |export: &str| -> Vec<Value> {
        export.lines().skip(1).map(|line| essence(serde_json::from_str(line).unwrap())).collect()
    };
    assert_eq!(essence(&exported(&restored)), essence(&export));
}

/// Removes from an export what an import may change: it marks all that is ahead of a delivered message, and
/// may round a fraction's last digit.
fn essence(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| name != "redelivered");
            kept.map(|(name, value)| (name, essence(value))).collect()
        }
        Value::Number(number) if number.is_f64() => number.as_f64().map(|exact| exact as f32).into(),
        other => other,
    }
}

fn consume(store: &MemoryStore) {
    let mut rig = Rig::on(store);
    let subscribe =
        |id, destination| Frame::new(Command::Subscribe).with("id", id).with("destination", destination);
    rig.submit(subscribe("queues", "/queue/>"));
    rig.submit(subscribe("topics", "/topic/news").with("activemq.subscriptionName", "archive"));
    rig.run_timers();
}

fn imported(input: &[u8]) -> Result<MemoryStore, Error> {
    let store = MemoryStore::default();
    archive::import_at(Box::new(store.clone()), input, Timestamp::MAX).map(|()| store)
}

fn exported(store: &MemoryStore) -> String {
    let ((database, recovered), mut export) = (Database::open(Box::new(store.clone())).unwrap(), Vec::new());
    archive::export(database, recovered, &mut export).unwrap();
    String::from_utf8(export).unwrap()
}
