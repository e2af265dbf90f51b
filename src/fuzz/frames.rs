//! Any split of a stream gives the same frames, and a frame that is written reads the same.

use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::common::assert_one_short_line;
use crate::model::{ConnectionId, Limits, RequestError, Serial};
use crate::protocol::DecodeError;
use crate::protocol::stomp::{Codec, Connect, Frame, Version};

/// The error that ended a stream, and the receipt that its frame asked for.
type End = Option<(RequestError, Option<Box<str>>)>;

pub fn frames(input: &[u8]) {
    let limits =
        Limits { body: 100, header_bytes: 200, header_lines: 8, connect_bytes: 120, ..Limits::default() };
    for version in Version::ALL.map(Some).into_iter().chain([None]) {
        let (frames, end) = decode(codec(limits, version), [input]);
        end.iter().for_each(|(error, _)| assert_one_short_line(error));
        for size in [1, 2 + input.len() % 29] {
            let (split_frames, split_end) = decode(codec(limits, version), input.chunks(size));
            assert_eq!(split_frames, frames, "{version:?} in pieces of {size}");
            let is_early = |end: &End| end.as_ref().is_some_and(|(error, _)| blames_command(error));
            assert!(split_end == end || is_early(&split_end), "{split_end:?} in pieces, and {end:?} whole");
        }
        frames.iter().for_each(check_frame);
    }
}

/// Returns whether an error is about the command. A frame that arrives in pieces is refused for that before
/// the rest of it, which may be wrong too, has come.
fn blames_command(error: &RequestError) -> bool {
    error.message.starts_with("command '")
}

fn check_frame(frame: &Frame) {
    let answer = Connect::parse(frame).map(|connect| connect.connected(ConnectionId(Serial::default())));
    let (Ok(answer) | Err(answer)) = answer;
    for version in Version::ALL {
        let read = written_and_read(&answer, version);
        assert_eq!((read.headers.iter().count(), &read.body), (answer.headers.iter().count(), &answer.body));
    }
    // The handshake's frames have no escapes, so not every header survives them.
    if !frame.command.is_handshake() {
        assert_eq!(written_and_read(frame, Version::V1_2), *frame);
    }
}

fn written_and_read(frame: &Frame, version: Version) -> Frame {
    let mut bytes = BytesMut::new();
    codec(Limits::default(), Some(version)).write(frame, &mut bytes);
    only_frame(&bytes, version)
}

pub fn only_frame(bytes: &[u8], version: Version) -> Frame {
    let (frames, end) = decode(codec(Limits::default(), Some(version)), [bytes]);
    assert_eq!(end, None);
    let [frame] = frames.try_into().unwrap();
    frame
}

/// Makes a codec, which has logged in if there is a `version`.
pub fn codec(limits: Limits, version: Option<Version>) -> Codec {
    let mut codec = Codec::new(limits);
    version.into_iter().for_each(|version| codec.log_in(version));
    codec
}

pub fn decode<'a>(mut codec: Codec, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, End) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(result) = codec.decode(&mut buffer).transpose() {
            match result {
                Ok(frame) => frames.push(frame),
                Err(DecodeError::Refused(error, receipt)) => return (frames, Some((error, receipt))),
                Err(DecodeError::Io(error)) => panic!("{error}"),
            }
        }
    }
    (frames, None)
}
