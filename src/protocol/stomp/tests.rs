use bytes::BytesMut;
use proptest::prelude::*;
use tokio_util::codec::{Decoder, Encoder};

use super::*;
use crate::model::{ConnectionId, Limits, Serial, Timestamp, Zone};
use crate::protocol::DecodeError;
use crate::protocol::options::{Fields, Translator};
use crate::seeded;

fn codec(version: Version) -> Codec {
    let mut codec = Codec::new(Limits { body: 64, header_bytes: 400, header_lines: 8, ..Limits::default() });
    codec.log_in(version);
    codec
}

/// The frames, and the refusal that ended them.
fn decode<'a>(version: Version, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, Option<String>) {
    let (mut codec, mut buffer, mut frames) = (codec(version), BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(result) = codec.decode(&mut buffer).transpose() {
            match result {
                Ok(frame) => frames.push(frame),
                Err(DecodeError::Refused(error, _)) => return (frames, Some(error.message.into())),
                Err(DecodeError::Io(error)) => panic!("{error}"),
            }
        }
    }
    (frames, None)
}

fn encode(version: Version, frames: &[Frame]) -> BytesMut {
    let mut bytes = BytesMut::new();
    frames.iter().for_each(|frame| codec(version).encode(frame.clone(), &mut bytes).unwrap());
    bytes
}

#[test]
fn escapes_depend_on_the_version_and_unknown_ones_are_kept() {
    let text = b"SEND\r\nh\\c: a\\n\\r\\\\\\c:\\t\\\r\n\r\n\0";
    for (version, name, value) in [
        (Version::V1_0, r"h\c", r"a\n\r\\\c:\t\"),
        (Version::V1_1, "h:", " a\n\\r\\::\\t\\"),
        (Version::V1_2, "h:", " a\n\r\\::\\t\\"),
    ] {
        assert_eq!(decode(version, [&text[..]]), (vec![Frame::new(Command::Send).with(name, value)], None));
    }
}

#[test]
fn each_fault_is_named_before_the_frame_ends() {
    let long = "x".repeat(500);
    for (text, expected) in [
        ("GET / HTTP/1.1\r\n", "command 'GET / HTTP/1.1' is unknown"),
        ("SEND\na:b\0", "the frame ends within its headers"),
        ("SEND\ncontent-length:-1\n\n", "content-length '-1' is not a length"),
        ("SEND\ncontent-length:1\n\nab", "content-length '1' is not where the frame ends"),
        ("SEND\ncontent-length:65\n\n", "content-length '65' is over limits.body (64 bytes)"),
        (&format!("SEND\n\n{long}"), "the body is over limits.body (64 bytes)"),
        (&format!("SEND\n{long}"), "the frame's headers are over limits.header_bytes (400 bytes)"),
        (&format!("SEND\n{}", "a:b\n".repeat(9)), "the frame's headers are over limits.header_lines (8)"),
    ] {
        assert_eq!(decode(Version::V1_2, [text.as_bytes()]).1.as_deref(), Some(expected));
    }
}

#[test]
fn the_part_that_is_not_utf_8_is_named() {
    for (bytes, expected) in [
        (&b"S\xc9ND\na:b\n\n\0"[..], "command 'S\u{fffd}ND' is not UTF-8"),
        (b"SEND\na:\xe9\n\n\0", "header 'a' is not UTF-8"),
    ] {
        assert_eq!(decode(Version::V1_2, [bytes]).1.as_deref(), Some(expected));
    }
}

fn frames() -> impl Strategy<Value = Vec<Frame>> {
    let text = "[ab:\\\\\n\r é]{0,6}";
    let parts = (
        prop::collection::vec((text, text), 0..6),
        prop::collection::vec(any::<u8>(), 0..=64),
        any::<bool>(),
    );
    let frame = parts.prop_map(|(headers, body, sized)| {
        let mut frame = Frame { body: body.into(), ..Frame::new(Command::Send) };
        if sized || frame.body.contains(&0) {
            frame.headers.push("content-length", &frame.body.len().to_string());
        }
        headers.iter().fold(frame, |frame, (name, value)| frame.with(name, value))
    });
    prop::collection::vec(frame, 1..4)
}

/// Frames of any command, from headers and values that mean something somewhere.
fn nonsense() -> impl Strategy<Value = Vec<u8>> {
    let names = "destination id ack message-id transaction reply-to expires priority content-length consumerMaxRate \
        AMQ_SCHEDULED_DELAY AMQ_SCHEDULED_PERIOD AMQ_SCHEDULED_REPEAT AMQ_SCHEDULED_TIME AMQ_SCHEDULED_CRON schedule-timezone \
        AMQ_SCHEDULER_ACTION job-after job-destination redelivery-delay redelivery-multiplier dead-letter-to heart-beat";
    let values = "|-1|0|1|NaN|1e400|18446744073709551615|18446744073709551615s 1000000000ns|é|\\|\0|1-1.1|1-1-1|BROWSE|UTC|\
        /|/queue/|/temp-queue/a|/remote-temp-queue/1-|a.>|{name}|ActiveMQ.Scheduler.Management|* * * * *|é é é é é|9999-12-30T00:00:00Z";
    let header = (
        prop::sample::select(Vec::from_iter(names.split(' '))),
        prop::sample::select(Vec::from_iter(values.split('|'))),
    );
    let frame = (prop::sample::select(&Command::ALL[..]), prop::collection::vec(header, 0..6)).prop_map(
        |(command, headers)| {
            let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
            format!("{}\n{lines}destination:a\n\nx\0", command.name())
        },
    );
    prop::collection::vec(frame, 1..20).prop_map(|frames| frames.concat().into_bytes())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn frames_survive_a_round_trip_in_pieces_of_any_size(frames in frames(), piece in 1..80_usize) {
        let bytes = encode(Version::V1_2, &frames);
        prop_assert_eq!(decode(Version::V1_2, bytes.chunks(piece)), (frames, None));
    }

    #[test]
    fn no_value_becomes_a_second_header(frames in frames(), version in prop::sample::select(&Version::ALL[..])) {
        let count = |frames: &[Frame]| frames.iter().map(|frame| frame.headers.iter().count()).collect::<Vec<_>>();
        let (decoded, _) = decode(version, [&encode(version, &frames)[..]]);
        prop_assert_eq!(count(&decoded), count(&frames));
    }

    #[test]
    fn any_split_gives_the_frames_that_the_whole_gives(bytes in nonsense(), at: prop::sample::Index) {
        let (first, second) = bytes.split_at(at.index(bytes.len()));
        prop_assert_eq!(decode(Version::V1_2, [first, second]), decode(Version::V1_2, [&bytes[..]]));
    }

    #[test]
    fn nonsense_is_refused_in_one_short_line(bytes in nonsense()) {
        let translator = Translator { connection: ConnectionId(Serial::default()), client_id: None, max_rate: None, zone: Zone::UTC };
        for frame in decode(Version::V1_2, [&bytes[..]]).0 {
            _ = Connect::parse(&frame);
            if let crate::model::Action::Refuse(error) = action_of(&translator, frame.command, Fields::new(&frame.headers), frame.body.into(), Timestamp::from_millis(1 << 41)) {
                prop_assert!(error.message.len() < 1000 && !error.message.contains('\n'));
            }
        }
    }
}

#[test]
fn a_client_that_has_offered_no_heart_beats_expects_none() {
    use std::time::Duration;

    let frame = Frame::new(Command::Connected).with("version", "1.2").with("heart-beat", "1000,5000");
    let agreed = |seconds| {
        let heartbeats = Connected::parse(&frame, Duration::from_secs(seconds)).unwrap().heartbeats;
        [heartbeats.incoming, heartbeats.outgoing].map(|beat| beat.map(|beat| beat.as_secs()))
    };
    assert_eq!((agreed(0), agreed(2)), ([None, None], [Some(2), Some(5)]));
}
