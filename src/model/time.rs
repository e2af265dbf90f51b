//! Instants and durations, and how people write them.

use std::ops::Add;
use std::time::{Duration, SystemTime};

/// Microseconds since the Unix epoch. Clients speak milliseconds, but a clock rounded down to
/// those would fire jobs early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

/// An instant below this many milliseconds (March 1973) is seconds or a duration by mistake.
const FIRST_PLAUSIBLE_MILLIS: u64 = 100_000_000_000;
const LONGEST_DURATION: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("is not a duration")]
    NotADuration,
    #[error("is longer than 1,000 years")]
    TooLong,
    #[error("is not an instant")]
    NotAnInstant,
    #[error("is too small for epoch milliseconds, and looks like seconds or a duration")]
    TooSmall,
    #[error("is after the year 9999")]
    TooLate,
}

impl Timestamp {
    pub const ZERO: Self = Self(0);
    /// The start of the year 10000, at which sums stop.
    pub const MAX: Self = Self(253_402_300_800_000_000);

    pub fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1000)).min(Self::MAX)
    }

    pub fn millis(self) -> u64 {
        self.0 / 1000
    }

    pub fn ceil_to_millis(self) -> Self {
        Self::from_millis(self.0.div_ceil(1000))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// Reads epoch milliseconds or RFC 3339.
    pub fn parse(text: &str) -> Result<Self, TimeError> {
        let text = text.trim();
        if !is_whole_number(text) {
            let instant: jiff::Timestamp = text.parse().map_err(|_| TimeError::NotAnInstant)?;
            // Not zero, which as an expiry means never.
            return Ok(Self(instant.as_microsecond().max(1).unsigned_abs()));
        }
        match text.parse() {
            Ok(1..FIRST_PLAUSIBLE_MILLIS) => Err(TimeError::TooSmall),
            Ok(millis) if millis < Self::MAX.millis() => Ok(Self::from_millis(millis)),
            _ => Err(TimeError::TooLate),
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration))).min(Self::MAX)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

/// Reads whole milliseconds (`1500`) or a text with units (`1s 500ms`), rounded up to milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let text = text.trim();
    let duration = if is_whole_number(text) {
        Duration::from_millis(text.parse().map_err(|_| TimeError::TooLong)?)
    } else if text.len() > 60 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 11) {
        // humantime panics on a sum of 2^64 seconds, which fewer and shorter numbers cannot reach.
        return Err(TimeError::NotADuration);
    } else {
        humantime::parse_duration(text).map_err(|_| TimeError::NotADuration)?
    };
    if duration > LONGEST_DURATION {
        return Err(TimeError::TooLong);
    }
    Ok(Duration::from_millis(duration.as_nanos().div_ceil(1_000_000) as u64))
}

fn is_whole_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_milliseconds_or_text() {
        for (text, millis) in [("1500", 1500), (" 1s 500ms ", 1500), ("2h", 7_200_000), ("0", 0), ("1us", 1)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "1.5", "soon", "18446744073709551615s 1000000000ns"] {
            assert_eq!(parse_duration(text), Err(TimeError::NotADuration), "{text}");
        }
        for text in ["9223372036854775807", "99999999999999999999999", "1001years"] {
            assert_eq!(parse_duration(text), Err(TimeError::TooLong), "{text}");
        }
    }

    #[test]
    fn instants_are_epoch_milliseconds_or_rfc_3339() {
        let instant = Ok(Timestamp::from_millis(1_800_000_000_000));
        assert_eq!(Timestamp::parse("1800000000000"), instant);
        assert_eq!(Timestamp::parse("2027-01-15T09:00:00+01:00"), instant);
        assert_eq!(Timestamp::parse("0"), Ok(Timestamp::ZERO));
        assert_eq!(Timestamp::parse("1800000000"), Err(TimeError::TooSmall));
        assert_eq!(Timestamp::parse("1800000000000000"), Err(TimeError::TooLate));
        assert_eq!(Timestamp::parse("2027-01-15T09:00:00"), Err(TimeError::NotAnInstant));
    }
}
