//! Instants and durations, and how people write them.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use jiff::fmt::strtime::BrokenDownTime;

use super::parse_number;

/// Microseconds since the Unix epoch. Clients speak milliseconds, but a clock rounded down to
/// those would fire jobs early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

/// An instant below this many milliseconds (March 1973) is refused, since it is probably seconds or a
/// duration.
const FIRST_PLAUSIBLE_MILLIS: f64 = 1e11;
/// A duration below this many milliseconds that has a fraction, such as `1.5`, may well be seconds.
const FIRST_PLAUSIBLE_FRACTION: f64 = 100.0;
pub const LONGEST_DURATION: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// How instants are printed by Ruby and Go, by HTTP and mail, by JavaScript's `Date`, and by Java's.
const PRINTED_INSTANTS: [&str; 4] =
    ["%F %T%.f %z", "%a, %d %b %Y %T %z", "%a %b %d %Y %T %z", "%a %b %d %T %z %Y"];

/// Why a text is not a duration or an instant. Each message continues a sentence that starts with the text.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("is not a duration")]
    NotADuration,
    #[error("could be minutes or months (write min or months)")]
    MinutesOrMonths,
    #[error("is not a duration in whole milliseconds, and could be seconds")]
    SecondsOrMillis,
    #[error("has a comma that could mark thousands or a fraction")]
    ThousandsOrFraction,
    #[error("is longer than 1,000 years")]
    TooLong,
    #[error("is not an instant")]
    NotAnInstant,
    #[error("has more after its time zone, which could change its meaning (give one offset, at the end)")]
    TextAfterZone,
    #[error("is too small for epoch milliseconds, and looks like seconds or a duration")]
    TooSmall,
    #[error("is after the year 9999")]
    TooLate,
}

impl Timestamp {
    pub const ZERO: Self = Self(0);
    /// The start of the year 10000. Additions saturate here.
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

    /// The time since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// Reads epoch milliseconds, or a date and time that has its offset from UTC.
    pub fn parse(text: &str) -> Result<Self, TimeError> {
        let text = text.trim();
        let Some(millis) = parse_number(text).map(f64::ceil) else {
            let instant = text.parse().or_else(|_| printed_instant(text))?;
            // Instants up to 1970 become 1, since an expiry of zero means never.
            return Ok(Self(instant.as_microsecond().max(1).unsigned_abs()));
        };
        match millis {
            ..0.0 => Err(TimeError::NotAnInstant),
            1.0..FIRST_PLAUSIBLE_MILLIS => Err(TimeError::TooSmall),
            _ => Some(Self::from_millis(millis as u64))
                .filter(|&instant| instant < Self::MAX)
                .ok_or(TimeError::TooLate),
        }
    }
}

/// Reads an instant in one of the [`PRINTED_INSTANTS`].
fn printed_instant(text: &str) -> Result<jiff::Timestamp, TimeError> {
    let (local_time, zone, rest) = split_at_zone(text).ok_or(TimeError::NotAnInstant)?;
    let offset = numeric_offset(zone).ok_or(TimeError::NotAnInstant)?;
    let text = format!("{local_time} {offset} {rest}");
    let parsed = PRINTED_INSTANTS.iter().find_map(|format| BrokenDownTime::parse_prefix(format, &text).ok());
    // The year `27` would be read as long past, and so as due at once.
    let (time, length) =
        parsed.filter(|(time, _)| time.year() >= Some(1000)).ok_or(TimeError::NotAnInstant)?;
    let instant = time.to_timestamp().map_err(|_| TimeError::NotAnInstant)?;
    if only_repeats_zone(text[length..].trim(), zone, &offset) {
        Ok(instant)
    } else {
        Err(TimeError::TextAfterZone)
    }
}

/// Splits a printed instant into all up to the end of the time of day, the word after that, and the rest.
fn split_at_zone(text: &str) -> Option<(&str, &str, &str)> {
    let colon = text.find(':')?;
    let time_length = text[colon..].find(|next: char| !next.is_ascii_digit() && !":.".contains(next))?;
    let (local_time, rest) = text.split_at(colon + time_length);
    let rest = rest.trim_start();
    let (zone, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    Some((local_time, zone, rest))
}

/// Rewrites a zone such as `UTC`, `+01:00` or `GMT+01:00` in the form `+0100`.
///
/// Other abbreviations are refused, since they can mean several zones. So is `UTC+1`, which POSIX
/// reads as west of Greenwich and most people as east.
fn numeric_offset(zone: &str) -> Option<String> {
    let offset = zone.strip_prefix("UTC").or(zone.strip_prefix("GMT")).unwrap_or(zone).replace(':', "");
    match offset.as_bytes() {
        [] if zone.len() == 3 => Some("+0000".into()),
        [b'+' | b'-', digits @ ..] if [4, 6].contains(&digits.len()) => {
            digits.iter().all(u8::is_ascii_digit).then_some(offset)
        }
        _ => None,
    }
}

/// Whether the text after an instant can be ignored, because it only names the `zone` again.
///
/// JavaScript adds the zone's name in parentheses. Go adds its name, or the offset again if it has
/// none, and then perhaps a reading of the monotonic clock.
fn only_repeats_zone(remark: &str, zone: &str, offset: &str) -> bool {
    let is_same_offset = |word: &str| {
        [word, &format!("{word}00")].into_iter().any(|it| numeric_offset(it).as_deref() == Some(offset))
    };
    let is_name = |word: &str| {
        zone.starts_with(['+', '-'])
            && word.starts_with(char::is_alphabetic)
            && !["AM", "PM"].contains(&word.to_ascii_uppercase().as_str())
    };
    remark.starts_with('(') && remark.ends_with(')')
        || remark.split_whitespace().all(|word| is_same_offset(word) || is_name(word))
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

/// Reads milliseconds (`1500`) or a text with units (`1s 500ms`), rounded up to whole milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let text = text.trim();
    let millis = match parse_number(text) {
        Some(..0.0) => return Err(TimeError::NotADuration),
        Some(millis @ ..FIRST_PLAUSIBLE_FRACTION) if millis.fract() != 0.0 => {
            return Err(TimeError::SecondsOrMillis);
        }
        Some(millis) => millis.ceil() as u128,
        None => duration_with_units(text)?.as_nanos().div_ceil(1_000_000),
    };
    if millis > LONGEST_DURATION.as_millis() {
        return Err(TimeError::TooLong);
    }
    Ok(Duration::from_millis(millis as u64))
}

fn duration_with_units(text: &str) -> Result<Duration, TimeError> {
    // humantime reads the unit `M` as months, though people often mean minutes. In ISO 8601, which starts
    // with `P`, its place says which it is.
    if !text.starts_with('P')
        && text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M")
    {
        return Err(TimeError::MinutesOrMonths);
    }
    // jiff takes the comma in `5,000ms` for a decimal point.
    if text.split(',').skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
        return Err(TimeError::ThousandsOrFraction);
    }
    // humantime panics on a sum of 2^64 seconds, which fewer and shorter numbers cannot reach.
    if text.len() > 60 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 11) {
        return Err(TimeError::NotADuration);
    }
    humantime::parse_duration(text).ok().or_else(|| printed_duration(text)).ok_or(TimeError::NotADuration)
}

/// Reads ISO 8601, as Java prints it (`PT5M`), or hours, minutes and seconds, as Python and .NET do
/// (`0:05:00`).
fn printed_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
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
        for text in
            ["", "-1", "NaN", "5:00", "P5M", "-PT5S", "5m ago", "soon", "18446744073709551615s 1000000000ns"]
        {
            assert_eq!(parse_duration(text), Err(TimeError::NotADuration), "{text}");
        }
        for text in ["9223372036854775807", "99999999999999999999999", "1001years", "Infinity"] {
            assert_eq!(parse_duration(text), Err(TimeError::TooLong), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_languages_print_them() {
        for text in [
            "300000.0",
            "+300000",
            "3e5",
            "3.0E+5",
            "300000L",
            "299999.01",
            "PT5M",
            "5m0s",
            "0:05:00",
            "00:05:00.000",
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(300)), "{text}");
        }
        for text in ["PT25H", "P1DT1H", "1 day, 1:00:00"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(25 * 3600)), "{text}");
        }
    }

    #[test]
    fn a_duration_that_could_mean_two_things_is_refused() {
        for text in ["5M", "5 M", "1h 30M", "1H30M"] {
            assert_eq!(parse_duration(text), Err(TimeError::MinutesOrMonths), "{text}");
        }
        for text in ["1.5", "0.25", "90.5"] {
            assert_eq!(parse_duration(text), Err(TimeError::SecondsOrMillis), "{text}");
        }
        for text in ["5,000", "5,000ms", "1,500 s"] {
            assert_eq!(parse_duration(text), Err(TimeError::ThousandsOrFraction), "{text}");
        }
    }

    #[test]
    fn instants_are_read_as_languages_print_them() {
        for text in [
            "1800000000000.0",
            "1799999999999.2",
            "1.8E12",
            "1.8e+12",
            "2027-01-15 08:00:00+00:00",
            "2027-01-15T09:00+01:00[Europe/Paris]",
            "2027-01-15 09:00:00 +0100",
            "2027-01-15 08:00:00 UTC",
            "2027-01-15 09:00:00.000 +0100 CET m=+0.1",
            "Fri, 15 Jan 2027 08:00:00 GMT",
            "Fri Jan 15 2027 03:00:00 GMT-0500 (Eastern Standard Time)",
            "Fri Jan 15 08:00:00 UTC 2027",
            "Fri Jan 15 09:00:00 GMT+01:00 2027",
            "Fri Jan 15 2027 09:00:00 GMT+0100 (GMT+01:00)",
            "2027-01-15 09:00:00 GMT+01:00",
            "2027-01-15 04:30:00 UTC-03:30",
            "2027-01-15 09:00:00.0000000 +01:00",
            "2027-01-15 08:00:00 UTC +00:00",
            "2027-01-15 08:00:00 +0000 UTC",
            "2027-01-15 12:00:00 +0400 +04",
            "2027-01-15 13:45:00 +0545 +0545 m=+0.1",
            "2027-01-15 16:00:00 +0800 UTC+8",
        ] {
            assert_eq!(Timestamp::parse(text), Ok(Timestamp::from_millis(1_800_000_000_000)), "{text}");
        }
        for text in [
            "Fri Jan 15 02:00:00 CST 2027",
            "2027-01-15 08:00:00",
            "2027-01-15 09:00:00 UTC+1",
            "27-01-15 08:00:00 +0000",
            "Fri, 15 Jan 27 08:00:00 GMT",
            "-1",
            "NaN",
        ] {
            assert_eq!(Timestamp::parse(text), Err(TimeError::NotAnInstant), "{text}");
        }
    }

    #[test]
    fn what_follows_the_zone_is_not_ignored_if_it_could_change_the_instant() {
        for text in [
            "2027-01-15 09:00:00 UTC +01:00",
            "2027-01-15 09:00:00 GMT -0500",
            "2027-01-15 09:00:00 UTC + 1",
            "2027-01-15 09:00:00 UTC Europe/Paris",
            "2027-01-15 09:00:00 +0100 +0200",
            "2027-01-15 09:00:00 +0100 pm",
            "Fri, 15 Jan 2027 09:00:00 GMT +1",
            "Fri Jan 15 09:00:00 UTC 2027 +01:00",
        ] {
            assert_eq!(Timestamp::parse(text), Err(TimeError::TextAfterZone), "{text}");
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
