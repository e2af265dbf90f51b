//! Several brokers on one clock, joined by simulated links that the test drives and breaks.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use crate::broker::Input;
use crate::broker::tests::sim::{START, Sim};
use crate::model::{
    Action, ConnectionId, MessageId, Peer, Protocol, Remote, Reply, Request, RequestId, Rights,
};
use crate::protocol::link::LinkHandler;
use crate::protocol::options::Fields;
use crate::protocol::stomp::{Command, Frame, FrameHandler};
use crate::store::put_message_head;

pub struct Mesh {
    pub sims: Vec<Sim>,
    pub wires: Vec<Wire>,
    /// How many messages have been carried, over any wire.
    pub crossings: usize,
}

pub struct Wire {
    pub ends: [End; 2],
    pub is_cut: bool,
}

pub struct End {
    pub broker: usize,
    /// The link's connection at this broker. `None` once the broker has noticed a cut, or gone down.
    connection: Option<ConnectionId>,
    /// The frames that the other end has sent, and this one has yet to receive.
    arriving: VecDeque<Request>,
}

impl Index<usize> for Mesh {
    type Output = Sim;

    fn index(&self, broker: usize) -> &Sim {
        &self.sims[broker]
    }
}

impl IndexMut<usize> for Mesh {
    fn index_mut(&mut self, broker: usize) -> &mut Sim {
        &mut self.sims[broker]
    }
}

impl Mesh {
    pub fn new(links: &[[usize; 2]]) -> Self {
        Self::with_config(links, "")
    }

    pub fn with_config(links: &[[usize; 2]], config: &str) -> Self {
        let last = links.iter().flatten().max().map_or(1, |&last| last as u64);
        let sims = (0..=last).map(|number| Sim::numbered(number + 1, config)).collect();
        let mut mesh = Self { sims, wires: Vec::new(), crossings: 0 };
        links.iter().for_each(|&link| mesh.plug(link));
        mesh.settle();
        mesh
    }

    pub fn plug(&mut self, brokers: [usize; 2]) {
        self.plug_with(brokers, Rights::ALL);
    }

    /// Links two brokers. The first dials the second, and gives it these rights.
    pub fn plug_with(&mut self, brokers: [usize; 2], rights: Rights) {
        let url = format!("stomp://{}", brokers[1]).into();
        let mut remote =
            Some(Arc::new(Remote { protocol: Protocol::Link, url, rights: rights.into(), pushed: None }));
        let ends = brokers.map(|broker| {
            let peer = Peer { protocol: Protocol::Link, remote: remote.take(), ..Peer::default() };
            End { broker, connection: Some(self[broker].connect_as(peer)), arriving: VecDeque::new() }
        });
        self.wires.push(Wire { ends, is_cut: false });
    }

    /// Hands at most `most` frames to one end of a wire. Returns whether there were any.
    pub fn carry(&mut self, wire: usize, side: usize, most: usize) -> bool {
        self.collect(wire, side);
        let end = &mut self.wires[wire].ends[side];
        let (broker, frames) =
            (end.broker, Vec::from_iter(end.arriving.drain(..most.min(end.arriving.len()))));
        let Some(id) = end.connection.filter(|_| !frames.is_empty()) else { return false };
        self.crossings += frames.iter().filter(|frame| matches!(frame.action, Action::Forwarded(_))).count();
        self[broker].input(Input::Requests(id, frames, 0));
        true
    }

    /// Puts on the wire what the other end has written.
    fn collect(&mut self, wire: usize, side: usize) {
        let Wire { ends, is_cut } = &mut self.wires[wire];
        let Some(id) = ends[1 - side].connection else { return };
        let written = self.sims[ends[1 - side].broker].client(id).frames.replace(VecDeque::new());
        ends[side].arriving.extend(written.into_iter().flatten().filter(|_| !*is_cut).filter_map(read));
    }

    /// Cuts a wire. The frames on it are lost, and neither end knows yet.
    pub fn cut(&mut self, wire: usize) {
        self.wires[wire].is_cut = true;
        self.wires[wire].ends.iter_mut().for_each(|end| end.arriving.clear());
    }

    /// Lets one end of a wire notice that its connection is lost.
    pub fn notice(&mut self, wire: usize, side: usize) {
        let end = &mut self.wires[wire].ends[side];
        if let Some(id) = end.connection.take() {
            self.sims[end.broker].hang_up(id);
        }
    }

    pub fn unplug(&mut self, wire: usize) {
        self.cut(wire);
        self.notice(wire, 0);
        self.notice(wire, 1);
    }

    /// Whether a wire is uncut, and both brokers still have its connection open.
    pub fn is_whole(&self, wire: usize) -> bool {
        let is_open = |end: &End| {
            end.connection.is_some_and(|id| self[end.broker].broker.sessions.connection(id).is_some())
        };
        !self.wires[wire].is_cut && self.wires[wire].ends.iter().all(is_open)
    }

    /// Stops a broker by calling `end`. What it has written before then can still arrive.
    pub fn take_down(&mut self, broker: usize, end: impl FnOnce(&mut Sim)) {
        for (wire, side) in self.sides() {
            if self.wires[wire].ends[side].broker == broker {
                self.collect(wire, 1 - side);
                self.wires[wire].ends[side].connection = None;
            }
        }
        end(&mut self[broker]);
    }

    pub fn sides(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.wires.len()).flat_map(|wire| [(wire, 0), (wire, 1)])
    }

    pub fn pass(&mut self, millis: u64) {
        for sim in &mut self.sims {
            sim.now = sim.now + Duration::from_millis(millis);
            sim.turn();
        }
    }

    /// Runs the stores and wires, and lets time pass for adverts, until nothing more is sent.
    pub fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..100_000 {
            self.pass(5);
            self.sims.iter_mut().for_each(Sim::settle);
            let busy = self.sides().filter(|&(wire, side)| self.carry(wire, side, usize::MAX)).count();
            quiet = if busy == 0 { quiet + 1 } else { 0 };
            if quiet == 3 {
                return;
            }
        }
        panic!("the brokers never fall silent");
    }

    /// For each broker, how many messages its queues hold.
    pub fn held(&self) -> Vec<u64> {
        self.sims.iter().map(|sim| sim.broker.queues.all().map(|queue| queue.counts().held).sum()).collect()
    }
}

/// Turns one broker's reply into the request that the other receives, by way of the link's own encoding.
fn read(reply: Reply) -> Option<Request> {
    thread_local!(static SENT: std::cell::RefCell<Vec<(MessageId, u64)>> = Default::default());
    let mut id = None;
    let frame = match reply {
        Reply::Message(delivery) => {
            let mut record = Vec::new();
            put_message_head(&delivery.message, &mut record);
            record.extend_from_slice(&delivery.message.body.bytes);
            SENT.with_borrow_mut(|sent| sent.push((delivery.message.id, delivery.tag)));
            id = Some(RequestId(SENT.with_borrow(Vec::len) as u64 - 1));
            send("message", record)
        }
        Reply::Signal(signal) => send("signal", serde_json::to_vec(&signal).unwrap()),
        Reply::Result(RequestId(id), _) => {
            let (message, tag) = SENT.with_borrow(|sent| sent[id as usize]);
            Frame::new(Command::Receipt).with("receipt-id", &format!("{}.{tag}", message.0))
        }
        Reply::Close => Frame::new(Command::Error),
        Reply::Error(..) | Reply::Processed(_) => return None,
    };
    let request = LinkHandler::default().read(frame.command, Fields::new(&frame.headers), frame.body, START);
    assert!(!matches!(request.action, Action::Refuse(_)), "{request:?}");
    Some(Request { id, ..request })
}

fn send(kind: &str, body: Vec<u8>) -> Frame {
    Frame { body: body.into(), ..Frame::new(Command::Send).with("destination", kind) }
}
