//! The frames that carry the broker's replies.

use bytes::BytesMut;

use super::write::{FRAME_END, HeadWriter};
use super::{Command, Frame, Version};
use crate::model::{AckMode, ConnectionId, Delivery, Destination, Outcome, Refusal, Serial, Timestamp};

pub fn write_receipt(id: &str, outcome: &Outcome, version: Version, out: &mut BytesMut) {
    // Enough for most, so that the buffer grows once.
    out.reserve(64);
    let mut head = HeadWriter::new(out, Command::Receipt, version);
    head.raw("receipt-id:").value(id).end_line();
    match outcome {
        Outcome::Done | Outcome::Sent(_) | Outcome::Report(_) => {}
        Outcome::Scheduled(job) => head.raw("scheduledJobId:").value(&job.0).end_line(),
        Outcome::Jobs(count) => head.raw("job-count:").number(*count).end_line(),
    }
    head.end_line();
    out.extend_from_slice(FRAME_END);
}

pub fn error_frame(refusal: &Refusal, receipt: Option<&str>) -> Frame {
    let body = format!("{}.\n{}\n", refusal.message, refusal.advice);
    let mut frame = Frame::new(Command::Error).with("message", &refusal.message);
    if let Some(id) = receipt {
        frame.headers.push("receipt-id", id);
    }
    let frame = frame.with("content-type", "text/plain").with("content-length", &body.len().to_string());
    Frame { body: body.into(), ..frame }
}

/// Writes a MESSAGE up to its body. It builds no [`Frame`], since this is the busiest path.
pub fn write_message_head(delivery: &Delivery, reader: ConnectionId, version: Version, out: &mut BytesMut) {
    let Delivery { message, subscription, .. } = delivery;
    let mut head = HeadWriter::new(out, Command::Message, version);
    destination(head.raw("destination:"), &message.destination, reader);
    serial(head.raw("message-id:"), message.id.0).end_line();
    if let Some(id) = &subscription.id {
        head.raw("subscription:").value(id).end_line();
    }
    if subscription.ack != AckMode::Auto {
        serial(head.raw("ack:"), message.id.0).raw(".").number(delivery.tag).end_line();
    }
    if message.sized || memchr::memchr(0, &message.body).is_some() {
        head.raw("content-length:").number(message.body.len() as u64).end_line();
    }
    head.raw("expires:").number(message.expires.map_or(0, Timestamp::millis)).end_line();
    head.raw("priority:").number(message.priority.into()).end_line();
    if message.is_persistent() {
        head.raw("persistent:true\n");
    }
    if delivery.redelivered {
        head.raw("redelivered:true\n");
    }
    if delivery.failures > 0 {
        head.raw("JMSXDeliveryCount:").number(u64::from(delivery.failures) + 1).end_line();
    }
    let mut has_timestamp = false;
    for (name, value) in message.headers.iter() {
        has_timestamp |= name == "timestamp";
        if matches!(name, "reply-to" | "original-destination")
            && value.starts_with("/remote-temp-")
            && let Ok(temporary) = Destination::parse(value, None)
        {
            destination(head.raw(name).raw(":"), &temporary, reader);
        } else if version > Version::V1_0 || name.trim() == name {
            head.header(name, value);
        } else {
            // A 1.0 reader trims names, which would let ` redelivered` pass for the broker's header.
            head.header(&name.replace(char::is_whitespace, "_"), value);
        }
    }
    if !has_timestamp {
        head.raw("timestamp:").number(message.timestamp.millis()).end_line();
    }
    head.end_line();
}

fn destination(head: &mut HeadWriter, destination: &Destination, reader: ConnectionId) {
    head.raw(&destination.prefix_for(Some(reader))).value(&destination.name).end_line();
}

fn serial<'h, 'o>(head: &'h mut HeadWriter<'o>, serial: Serial) -> &'h mut HeadWriter<'o> {
    head.number(serial.epoch.into()).raw("-").number(serial.number)
}
