//! What several targets share.

use crate::model::{RequestError, Timestamp};

/// The time at which every target starts: 2027-01-15T08:00:00Z.
pub const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

/// Checks that an error has advice, and that its message is fit for a header and for the log.
pub fn assert_one_short_line(RequestError { message, advice, .. }: &RequestError) {
    assert!(message.len() <= 1000 && !message.contains(char::is_control) && !advice.is_empty(), "{message}");
}
