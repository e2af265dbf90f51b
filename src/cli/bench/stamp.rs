//! The start of each body, which tells a consumer whose message it is, which one, and how late.

use bytes::BytesMut;

const MARK: &[u8] = b"[bench] ";
const RUN_DIGITS: usize = 8;
const NUMBER_DIGITS: usize = 10;
const DUE_DIGITS: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// The random id of the `bench` run that sent the message.
    pub run: u32,
    /// The message's number. They count from 0 with no gaps, across all senders.
    pub number: u64,
    /// When a broker that took no time would deliver it, in epoch microseconds.
    pub due: u64,
}

impl Stamp {
    pub const LENGTH: usize = MARK.len() + RUN_DIGITS + NUMBER_DIGITS + DUE_DIGITS;
    pub const MOST_MESSAGES: u64 = 1 << (4 * NUMBER_DIGITS);

    pub fn write(self, out: &mut BytesMut) {
        out.extend_from_slice(MARK);
        out.extend_from_slice(&to_hex::<RUN_DIGITS>(self.run.into()));
        out.extend_from_slice(&to_hex::<NUMBER_DIGITS>(self.number));
        out.extend_from_slice(&to_hex::<DUE_DIGITS>(self.due));
    }

    pub fn read(body: &[u8]) -> Option<Self> {
        let (run, rest) = body.strip_prefix(MARK)?.split_first_chunk::<RUN_DIGITS>()?;
        let (number, rest) = rest.split_first_chunk::<NUMBER_DIGITS>()?;
        let due = rest.first_chunk::<DUE_DIGITS>()?;
        Some(Self { run: from_hex(run)?.try_into().ok()?, number: from_hex(number)?, due: from_hex(due)? })
    }
}

/// Formats a number as hexadecimal digits, several times as fast as `write!` does.
fn to_hex<const DIGITS: usize>(value: u64) -> [u8; DIGITS] {
    std::array::from_fn(|index| b"0123456789abcdef"[(value >> (4 * (DIGITS - 1 - index))) as usize % 16])
}

fn from_hex(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stamp_is_read_back() {
        let stamp = Stamp { run: u32::MAX, number: Stamp::MOST_MESSAGES - 1, due: 0x12_3456_789a_bcde };
        let mut body = BytesMut::new();
        stamp.write(&mut body);
        assert_eq!((Stamp::read(&body), body.len()), (Some(stamp), Stamp::LENGTH));
        assert_eq!(Stamp::read(&body[..Stamp::LENGTH - 1]), None);
        body[MARK.len()] = b'x';
        assert_eq!(Stamp::read(&body), None);
    }
}
