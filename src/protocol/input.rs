//! Takes a message's body out of a connection's read buffer.

use bytes::{Buf, Bytes, BytesMut};

/// A body below this size is copied out of the read buffer, so that it does not keep that buffer alive while
/// it waits in a queue.
const LARGE_BODY: usize = 256 << 10;

/// Takes the first `length` bytes off `input`. A large body is not copied, if it is at least half of `input`.
pub fn take_body(input: &mut BytesMut, length: usize) -> Bytes {
    if length < LARGE_BODY.max(input.len() / 2) {
        let body = Bytes::copy_from_slice(&input[..length]);
        input.advance(length);
        return body;
    }
    // The body keeps the buffer that grew for it, and what follows moves out.
    let following = BytesMut::from(&input[length..]);
    std::mem::replace(input, following).freeze().slice(..length)
}
