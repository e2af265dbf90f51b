//! A connection's session: it passes requests on, and writes replies when the socket takes them.

use std::collections::VecDeque;

use super::client::Client;
use super::clock::{Micros, Moment};
use super::frames;
use super::history::{Act, Answer, DeliveryId, Link, LinkId, Request, RequestId};
use super::plan::{Dice, Feature};
use super::world::World;
use crate::broker::Input;
use crate::engine::turn::Event;
use crate::model::{self, Action, Reply, Zone};
use crate::protocol::stomp::Translator;

pub struct Socket {
    translator: Translator,
    /// `None` once it has left.
    pub client: Option<Client>,
    /// Requests that the session will read all at once.
    unread: Vec<model::Request>,
    unwritten: VecDeque<DeliveryId>,
    has_hung_up: bool,
    is_closing: bool,
    pub due: Option<Micros>,
}

impl World {
    pub fn connect(&mut self, client: Client) -> LinkId {
        let (link, connection) = (self.history.links.len(), self.node.next_connection());
        let (left, closed) = (Moment::NEVER, Moment::NEVER);
        self.history.links.push(Link { opened: self.clock.now, left, error: None, closed });
        let socket = Socket {
            translator: Translator {
                connection,
                client_id: Some("all".into()),
                max_rate: None,
                zone: Zone::UTC,
            },
            client: Some(client),
            unread: Vec::new(),
            unwritten: VecDeque::new(),
            has_hung_up: false,
            is_closing: false,
            due: None,
        };
        self.sockets.insert(link, socket);
        self.post(Event::Opened(connection, Box::default(), link));
        link
    }

    fn socket(&mut self, link: LinkId) -> &mut Socket {
        self.sockets.get_mut(&link).expect("the link is open")
    }

    pub fn client(&mut self, link: LinkId) -> &mut Client {
        self.socket(link).client.as_mut().expect("it has not left")
    }

    /// The links whose clients have not left.
    pub fn clients(&self) -> impl Iterator<Item = (LinkId, &Client)> {
        self.sockets.iter().filter_map(|(&link, socket)| Some((link, socket.client.as_ref()?)))
    }

    /// It goes out with the next [`Self::flush`].
    pub fn write(&mut self, link: LinkId, act: Act, transaction: Option<RequestId>) -> RequestId {
        let is_optional = matches!(act, Act::Send(_) | Act::Settle(..) | Act::Begin | Act::Subscribe(_));
        let (id, wants_receipt) = (self.history.requests.len(), !is_optional || self.dice.bool());
        let sent = self.clock.now;
        self.history.requests.push(Request { link, act, transaction, wants_receipt, sent, answer: None });
        let request = frames::translate(&self.history, id, &self.sockets[&link].translator);
        self.socket(link).unread.push(request);
        id
    }

    pub fn flush(&mut self, link: LinkId) {
        let Socket { translator, unread, .. } = self.socket(link);
        if !unread.is_empty() {
            let input = Input::Requests(translator.connection, std::mem::take(unread), 0);
            self.post(Event::Input(input));
        }
    }

    pub fn disconnect(&mut self, link: LinkId) {
        self.write(link, Act::Disconnect, None);
        self.leave(link);
    }

    /// The session reads the end of the stream, but may go on writing what it already has.
    pub fn hang_up(&mut self, link: LinkId) {
        let socket = self.socket(link);
        socket.has_hung_up = true;
        socket.unread.push(model::Request { action: Action::Hangup, receipt: None });
        self.leave(link);
    }

    /// The session ends at once.
    pub fn cut(&mut self, link: LinkId) {
        self.leave(link);
        self.end_session(link);
    }

    fn leave(&mut self, link: LinkId) {
        self.flush(link);
        self.socket(link).client = None;
        self.history.links[link].left = self.clock.now;
    }

    fn end_session(&mut self, link: LinkId) {
        let connection = self.socket(link).translator.connection;
        self.post(Event::Input(Input::Closed(connection)));
        self.sockets.remove(&link);
    }

    pub fn receive(&mut self, link: LinkId, reply: Reply) {
        let (now, socket) = (self.clock.now, self.sockets.get_mut(&link));
        match reply {
            Reply::Message(message) => {
                let id = self.history.deliveries.len();
                self.history.deliveries.push(frames::read(&self.history, &message, now));
                socket.into_iter().filter(|it| !it.has_hung_up).for_each(|it| it.unwritten.push_back(id));
            }
            Reply::Receipt(id, result) => self.note_answer(&id, Answer::Receipt(result)),
            Reply::Error(error, id) => {
                self.history.links[link].error = Some(error.message.into());
                id.into_iter().for_each(|id| self.note_answer(&id, Answer::Error));
            }
            Reply::Processed(_) | Reply::Signal(_) => {}
            Reply::Close => {
                self.history.links[link].closed = now;
                socket.into_iter().for_each(|socket| (socket.is_closing, socket.client) = (true, None));
            }
        }
        self.await_socket(link);
    }

    fn note_answer(&mut self, receipt: &str, answer: Answer) {
        let id: RequestId = receipt.parse().unwrap();
        let earlier = self.history.requests[id].answer.replace((self.clock.now, answer));
        assert_eq!(earlier, None, "request {id} was answered twice");
    }

    fn await_socket(&mut self, link: LinkId) {
        let is_stalled = self.strikes(Feature::StalledSockets, 20);
        let due = self.clock.real + self.dice.u64(..if is_stalled { 200_000 } else { 300 });
        if let Some(socket) =
            self.sockets.get_mut(&link).filter(|it| it.is_closing || !it.unwritten.is_empty())
        {
            socket.due.get_or_insert(due);
        }
    }

    /// The socket takes some of what waits for it.
    pub fn run_socket(&mut self, link: LinkId) {
        let most = self.dice.pick(&[1, 3, usize::MAX, usize::MAX]);
        let socket = self.sockets.get_mut(&link).expect("it was due");
        let (connection, count) = (socket.translator.connection, most.min(socket.unwritten.len()));
        socket.due = None;
        for id in socket.unwritten.drain(..count) {
            self.history.deliveries[id].written = Some(self.clock.now);
            socket.client.iter_mut().for_each(|client| client.receive(id, &self.history));
        }
        let is_done = socket.is_closing && socket.unwritten.is_empty();
        if count > 0 {
            self.post(Event::Input(Input::Written(connection, count)));
        }
        if is_done { self.end_session(link) } else { self.await_socket(link) }
    }
}
