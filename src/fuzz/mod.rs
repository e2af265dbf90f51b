//! What must hold for any input to the parsers. Each target panics where it does not.
//!
//! `fuzz/` runs them under libFuzzer, and `tests` on seeded mutations of the same samples.

mod frames;
mod import;
mod links;
mod options;
mod records;
mod rig;
mod selectors;
#[cfg(test)]
mod tests;

pub use self::frames::frames;
pub use self::import::import;
pub use self::links::links;
pub use self::options::options;
pub use self::records::records;
pub use self::selectors::selectors;
use crate::model::{RequestError, Timestamp};

/// 2027-01-15T08:00:00Z.
const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

/// It goes into a header, and into the log.
fn assert_one_short_line(RequestError { message, advice, .. }: &RequestError) {
    assert!(message.len() <= 1000 && !message.contains(char::is_control) && !advice.is_empty(), "{message}");
}
