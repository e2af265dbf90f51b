//! RECEIPT and ERROR.

use bytes::BytesMut;

use super::write::{FRAME_END, HeadWriter};
use super::{Command, Frame, Version};
use crate::model::{Outcome, Refusal};

pub fn write_receipt(id: &str, outcome: &Outcome, version: Version, out: &mut BytesMut) {
    // Enough for most, so that the buffer grows once.
    out.reserve(64);
    let mut head = HeadWriter::new(out, Command::Receipt, version);
    head.raw("receipt-id:").value(id).end_line();
    write_outcome(outcome, &mut head);
    head.end_line();
    out.extend_from_slice(FRAME_END);
}

fn write_outcome(outcome: &Outcome, head: &mut HeadWriter) {
    match outcome {
        Outcome::Done | Outcome::Sent(_) | Outcome::Report(_) => {}
        Outcome::Scheduled(job) => head.raw("scheduledJobId:").value(&job.0).end_line(),
        Outcome::Jobs(count) => head.raw("job-count:").number(*count).end_line(),
        Outcome::Duplicates(count, rest) => {
            head.raw("duplicate:true\nduplicate-count:").number(*count).end_line();
            write_outcome(rest, head);
        }
    }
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
