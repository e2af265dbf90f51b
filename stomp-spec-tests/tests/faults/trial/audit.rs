//! Reads all that a broker holds, and leaves it there.

use std::net::SocketAddr;
use std::thread;

use stomp_spec_tests::poll;

use super::connect;
use super::ledger::{Contents, Effect, Journal};
use super::letters::{Inbox, Letter, Reader, list_jobs, post};
use super::load::{LONGEST_DELAY, SENDERS};

/// A marker shows where each inbox ends. The journal is that of the markers.
pub fn audit(address: SocketAddr, round: u64) -> (Contents, Journal) {
    // Retries and jobs must come ahead of the marker.
    thread::sleep(LONGEST_DELAY);
    poll("the jobs to fire", || (list_jobs(&mut connect(address), Inbox::Tasks) == 0).then_some(()));

    let marker = |inbox| match inbox {
        Inbox::Shipping => Letter { sender: SENDERS + Inbox::Billing as u64, number: round, size: 0 },
        _ => Letter { sender: SENDERS + inbox as u64, number: round, size: 0 },
    };
    let mut clients = Inbox::ALL.map(|inbox| (inbox, connect(address)));
    // A subscription has to exist before its marker is sent, and a listing has to be asked for after.
    let [subscribers @ .., (schedule, browser)] = &mut clients;
    subscribers.iter_mut().for_each(|(inbox, client)| inbox.open(client, 1_000_000));
    let posts = Inbox::ALL.into_iter().filter(|inbox| *inbox != Inbox::Shipping);
    let (frames, items): (Vec<_>, Vec<_>) = posts.map(|inbox| post(inbox, marker(inbox))).unzip();
    browser.request_all(frames);
    schedule.open(browser, 1_000_000);

    let mut found = Contents::new();
    for (inbox, mut client) in clients {
        let mut reader = Reader::new(inbox);
        while !found.contains_key(&(inbox, marker(inbox))) {
            let (item, failures) = reader.read(&client.message());
            assert!(found.insert(item, failures).is_none(), "doubled: {item:?}");
        }
        client.disconnect();
    }
    let markers = items.into_iter().flatten().map(Effect::Add).collect();
    (found, Journal { steps: vec![markers], confirmed: 1 })
}
