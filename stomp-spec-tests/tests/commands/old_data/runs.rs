//! Samples that are large enough for the store to sort them into runs.

use serde_json::{Value, json};

use super::jobs::{remove_job, single_job, take_job};
use super::opened::{Opened, message};
use super::{AGES, FAR_OFF};
use crate::steps::*;

/// With its topic an id takes 700 bytes, and a run takes 1 MiB.
const IDS: usize = 1600;

fn long_topic(name: &str) -> String {
    format!("/topic/{name:x<440}")
}

fn long_id(number: usize) -> String {
    format!("{number:0>250}")
}

fn marked(name: &str, number: usize) -> Frame {
    Frame::send(&long_topic(name), number).with(DUPLICATE_ID, long_id(number))
}

pub fn write_ids(broker: &Broker, name: &str) -> Value {
    broker.publish((0..IDS).map(|number| marked(name, number)));
    Value::Null
}

pub fn check_ids(opened: &mut Opened, name: &str) {
    for id in (0..IDS).map(long_id) {
        let mut seen = opened.line("duplicate_id", &id);
        opened.take_time(&mut seen, "until_us", AGES);
        assert_eq!(seen, json!({ "destination": long_topic(name), "id": id, "job": null }));
    }
    let mut listener = opened.broker.listener(&long_topic(name), &[]);
    opened.broker.publish((0..=IDS).map(|number| marked(name, number)));
    expect_numbers(&mut listener, [IDS]);
}

/// Two fit in a block, and a run takes 4 MiB.
const JOBS: usize = 1300;
const JOB_BYTES: usize = 3500;
/// It goes in the last stage, so that a log deletes what sled still has.
const REMOVED: usize = 7;

/// In another order than the numbers.
fn due(number: usize) -> u64 {
    FAR_OFF + DAY + (number * 7 % JOBS) as u64
}

pub fn write_jobs(broker: &Broker, name: &str) -> Value {
    let mut client = broker.client();
    let job = |number| numbered(name, number, JOB_BYTES).with(TIME, due(number)).with("receipt", number);
    client.write_all((0..JOBS).map(job));
    (0..JOBS).map(|_| client.reply("RECEIPT")[JOB_ID].to_owned()).collect()
}

pub fn check_jobs(opened: &mut Opened, name: &str) {
    let queue = &format!("/queue/{name}");
    let mut numbers = Vec::from_iter((0..JOBS).filter(|&number| number != REMOVED));
    for &number in &numbers {
        let (id, sent) =
            (&opened.id(number), message(queue, numbered(name, number, JOB_BYTES).text(), json!({})));
        assert_eq!(take_job(opened, id), single_job(id, due(number), sent));
    }
    numbers.sort_by_key(|&number| due(number));
    let listed = browse(&opened.broker, &[("job-destination", queue)]);
    assert_eq!(Vec::from_iter(listed.iter().map(number_of)), numbers);
    assert_eq!(
        [0, REMOVED, JOBS - 1].map(|number| remove_job(&opened.broker, &opened.id(number))),
        [1, 0, 1]
    );
}

pub fn write_removal(broker: &Broker, _: &str) -> Value {
    let window = ["ACTION_START_TIME", "ACTION_END_TIME"];
    let request = window.iter().fold(management("REMOVE"), |request, end| request.with(end, due(REMOVED)));
    assert_eq!(broker.publish([request]).number("job-count"), 1);
    Value::Null
}

pub fn check_removal(opened: &mut Opened, _: &str) {
    let instant = &due(REMOVED).to_string();
    assert_eq!(
        browse(&opened.broker, &[("ACTION_START_TIME", instant), ("ACTION_END_TIME", instant)]).len(),
        0
    );
}
