//! The head of a MESSAGE. It builds no [`super::Frame`], since this is the busiest path.

use std::sync::Arc;

use bytes::BytesMut;

use super::write::HeadWriter;
use super::{Command, Version};
use crate::model::{AckMode, Body, ConnectionId, Delivery, Destination, Timestamp};

/// Writes the MESSAGEs of one burst. Lines that one has in common with the last are not encoded again.
pub struct MessageWriter<'a> {
    reader: ConnectionId,
    version: Version,
    last: Option<&'a Delivery>,
    /// The encoded lines that deliveries can share: those that open the head, and then the broker's
    /// `timestamp`.
    common: BytesMut,
    /// Where the `timestamp` line starts in `common`.
    timestamp_at: usize,
}

impl<'a> MessageWriter<'a> {
    pub fn new(reader: ConnectionId, version: Version) -> Self {
        Self { reader, version, last: None, common: BytesMut::new(), timestamp_at: 0 }
    }

    /// Writes a MESSAGE up to its body.
    pub fn write_head(&mut self, delivery: &'a Delivery, out: &mut BytesMut) {
        if !self.last.replace(delivery).is_some_and(|last| have_common_lines(last, delivery)) {
            self.encode_common_lines(delivery);
        }
        let Delivery { message, subscription, .. } = delivery;
        let (opening, timestamp) = self.common.split_at(self.timestamp_at);
        out.extend_from_slice(opening);
        let mut head = HeadWriter::resume(out, self.version);
        head.raw("message-id:").serial(message.id.0).end_line();
        if subscription.ack != AckMode::Auto {
            head.raw("ack:").delivery_ref(delivery).end_line();
        }
        if needs_content_length(&message.body) {
            head.raw("content-length:").number(message.body.len() as u64).end_line();
        }
        let mut has_timestamp = false;
        for (name, value) in message.properties.as_text().iter() {
            has_timestamp |= name == "timestamp";
            self.pass_on(name, value, &mut head);
        }
        if !has_timestamp {
            out.extend_from_slice(timestamp);
        }
        out.extend_from_slice(b"\n");
    }

    /// Fills `common` from a delivery. It must read no more of the delivery than [`have_common_lines`]
    /// compares.
    fn encode_common_lines(
        &mut self,
        Delivery { message, subscription, redelivered, failures, .. }: &Delivery,
    ) {
        self.common.clear();
        // Reserve enough for most frames, so that the buffer grows only once.
        self.common.reserve(256);
        let mut head = HeadWriter::new(&mut self.common, Command::Message, self.version);
        destination(head.raw("destination:"), &message.destination, self.reader);
        if let Some(id) = &subscription.id {
            head.raw("subscription:").value(id).end_line();
        }
        head.raw("expires:").number(message.expires.map_or(0, Timestamp::millis)).end_line();
        head.raw("priority:").number(message.priority.into()).end_line();
        if message.is_persistent() {
            head.raw("persistent:true\n");
        }
        if *redelivered {
            head.raw("redelivered:true\n");
        }
        if *failures > 0 {
            head.raw("JMSXDeliveryCount:").number(u64::from(*failures) + 1).end_line();
        }
        self.timestamp_at = self.common.len();
        let mut head = HeadWriter::resume(&mut self.common, self.version);
        head.raw("timestamp:").number(message.timestamp.millis()).end_line();
    }

    /// Writes one of the sender's headers.
    fn pass_on(&self, name: &str, value: &str, head: &mut HeadWriter) {
        if matches!(name, "reply-to" | "original-destination")
            && value.starts_with("/remote-temp-")
            && let Ok(temporary) = Destination::parse(value, None)
        {
            destination(head.raw(name).raw(":"), &temporary, self.reader);
        } else if self.version > Version::V1_0 || name.trim() == name {
            head.header(name, value);
        } else {
            // A 1.0 reader trims names, which would let ` redelivered` pass for the broker's header.
            head.header(&name.replace(char::is_whitespace, "_"), value);
        }
    }
}

/// Whether a frame with this body has to say how long it is. STOMP's clients tell bytes from text by that, and
/// without it a NUL would end the frame.
pub fn needs_content_length(body: &Body) -> bool {
    body.is_binary() || body.content.has_nul()
}

fn have_common_lines(one: &Delivery, other: &Delivery) -> bool {
    let traits = |Delivery { message, redelivered, failures, .. }: &Delivery| {
        (message.timestamp, message.expires, message.priority, message.persistence, *redelivered, *failures)
    };
    traits(one) == traits(other)
        && Arc::ptr_eq(&one.subscription, &other.subscription)
        && one.message.destination == other.message.destination
}

fn destination(head: &mut HeadWriter, destination: &Destination, reader: ConnectionId) {
    head.raw(&destination.prefix_for(Some(reader))).value(&destination.name).end_line();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BodyKind, Headers, Message, Persistence, Serial, Subscription, Zone};
    use crate::protocol::options::{Fields, Translator};

    const READER: ConnectionId = ConnectionId(Serial { epoch: 1, number: 1 });

    fn subscription(id: &str) -> Arc<Subscription> {
        let translator = Translator { connection: READER, client_id: None, max_rate: None, zone: Zone::UTC };
        let headers = Headers::from_iter([("id", id), ("destination", "/queue/>"), ("ack", "client")]);
        translator.subscribe(Fields::new(&headers)).unwrap().into()
    }

    fn heads(burst: &[&Delivery]) -> BytesMut {
        let (mut writer, mut out) = (MessageWriter::new(READER, Version::V1_2), BytesMut::new());
        burst.iter().for_each(|delivery| writer.write_head(delivery, &mut out));
        out
    }

    #[test]
    fn a_head_takes_nothing_from_a_neighbour_that_differs() {
        let message = Arc::new(Message::new(Destination::queue("a"), Timestamp::from_millis(1)));
        let plain =
            Delivery { message, subscription: subscription("s"), tag: 1, redelivered: false, failures: 0 };
        let changes: [fn(&mut Delivery); _] = [
            |it| it.subscription = subscription("other"),
            |it| it.tag = 2,
            |it| it.redelivered = true,
            |it| it.failures = 1,
            |it| Arc::make_mut(&mut it.message).id.0.number = 2,
            |it| Arc::make_mut(&mut it.message).destination = Destination::queue("b"),
            |it| Arc::make_mut(&mut it.message).timestamp = Timestamp::from_millis(2),
            |it| Arc::make_mut(&mut it.message).expires = Some(Timestamp::from_millis(3)),
            |it| Arc::make_mut(&mut it.message).priority = 9,
            |it| Arc::make_mut(&mut it.message).persistence = Persistence::Transient,
            |it| Arc::make_mut(&mut it.message).body.kind = BodyKind::Bytes,
            |it| Arc::make_mut(&mut it.message).properties.set("timestamp", "own"),
        ];
        for change in changes {
            let mut changed = plain.clone();
            change(&mut changed);
            assert_ne!(heads(&[&plain]), heads(&[&changed]));
            let burst = [&plain, &changed, &changed, &plain];
            assert_eq!(heads(&burst), burst.map(|delivery| heads(&[delivery])).concat());
        }
    }
}
