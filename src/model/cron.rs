//! A cron expression in a time zone.

use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule};
use itertools::Itertools;
use jiff::tz::TimeZone;

use super::Timestamp;

/// The indexes of the fields in an expression that starts with seconds.
const HOUR: usize = 2;
const DAY: usize = 3;
const WEEKDAY: usize = 5;
const YEAR: usize = 6;

/// The least and greatest value of each field up to the weekday, and the names of its values.
const FIELDS: [(usize, usize, &[&str]); 6] = [
    (0, 59, &[]),
    (0, 59, &[]),
    (0, 23, &[]),
    (1, 31, &[]),
    (1, 12, &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]),
    (0, 6, &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]),
];

/// The most candidate days to try for an `L-n` expression. February 29th can be eight years away, and each
/// month has up to four days that `L-n` could mean.
const MAX_DAYS_TRIED: usize = 8 * 12 * 4;

/// A parsed cron expression with its time zone. The syntax is Unix cron's, with the additions of Spring and
/// Quartz.
#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    text: Box<str>,
    zone: Zone,
    parsed: croner::Cron,
    /// The `n` of a day that is written `L-n`, which croner does not support. `parsed` then matches each
    /// day that `L-n` is in a month of any length, and [`Self::match_after`] picks the right one.
    days_before_last: Option<i8>,
}

impl Cron {
    pub fn parse(text: &str, zone: Zone) -> Result<Self, CronError> {
        let text = text.trim();
        let mut fields = fields_with_seconds(text);
        if fields.len() > YEAR && has_numbered_weekday(&fields[WEEKDAY]) {
            let problem = "Quartz counts weekdays from Sunday and others from Monday, so with a year write names such as MON.";
            return Err(CronError::InvalidPattern(problem.into()));
        }
        let days_before_last = match fields.get_mut(DAY..=WEEKDAY) {
            Some([day, _, weekday]) if matches!(weekday.as_str(), "*" | "?") => take_days_before_last(day),
            _ => None,
        };
        for (field, values) in fields.iter_mut().zip(FIELDS) {
            // Empty list items are dropped, since ActiveMQ accepts `1,,2`.
            *field = field
                .split(',')
                .filter(|part| !part.is_empty() || field.chars().all(|character| character == ','))
                .map(|part| unwrap_range(part, values).unwrap_or_else(|| part.into()))
                .join(",");
        }
        // An expression that names hours means local times, each of which fires once when the clocks change.
        // An expression for every hour has to fire in both passes of an hour that repeats.
        let every_hour =
            fields.get(HOUR).is_some_and(|hours| matches!(hours.as_str(), "*" | "*/1" | "0/1" | "/1"));
        let rule = if every_hour || text.eq_ignore_ascii_case("@hourly") {
            FixedTimeRule::SingleValue
        } else {
            FixedTimeRule::All
        };
        let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(rule).build();
        Ok(Self { text: text.into(), zone, parsed: parser.parse(&fields.join(" "))?, days_before_last })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The first match strictly after `instant`.
    pub fn match_after(&self, instant: Timestamp) -> Option<Timestamp> {
        let second = jiff::Timestamp::from_second((instant.millis() / 1000).try_into().ok()?).ok()?;
        let mut after = second.to_zoned_datetime(self.zone.0.clone());
        for _ in 0..MAX_DAYS_TRIED {
            let next = self.parsed.find_next_occurrence(&after, false).ok()?;
            if self.days_before_last.is_none_or(|days| next.day() + days == next.days_in_month()) {
                return Some(Timestamp::from_millis(next.timestamp().as_millisecond().try_into().ok()?));
            }
            after = next.end_of_day().ok()?.with().subsec_nanosecond(0).build().ok()?;
        }
        None
    }
}

/// Splits an expression into its fields, in upper case. If there are five, it adds the seconds in front.
fn fields_with_seconds(text: &str) -> Vec<String> {
    let fields: Vec<_> = text.split_whitespace().map(str::to_uppercase).collect();
    if fields.len() != 5 {
        return fields;
    }
    // ActiveMQ accepts `?` in any of five fields. With six fields a misplaced `?` stays an error, because
    // it shows that the writer has started with the minutes.
    std::iter::once("0".into()).chain(fields.iter().map(|field| field.replace('?', "*"))).collect()
}

/// Whether a weekday is given by number. The numbers after `#` and `/` are no weekdays.
fn has_numbered_weekday(field: &str) -> bool {
    let mut days = field.split(',').filter_map(|part| part.split(['#', '/']).next());
    days.any(|day| day.contains(|character: char| character.is_ascii_digit()))
}

/// Replaces `L-n` by the days that it is in months of any length, and returns `n`.
fn take_days_before_last(day: &mut String) -> Option<i8> {
    let days: i8 = day.strip_prefix("L-")?.parse().ok().filter(|days| (0..=30).contains(days))?;
    *day = format!("{}-{}", (28 - days).max(1), 31 - days);
    Some(days)
}

/// Rewrites a range that runs past the field's end, such as `22-2`, `FRI-MON` or `0-60`.
fn unwrap_range(part: &str, (least, greatest, names): (usize, usize, &[&str])) -> Option<String> {
    let (range, step) = part.split_once('/').unwrap_or((part, "1"));
    if least == 0 && names.is_empty() && range == format!("0-{}", greatest + 1) {
        return Some(format!("0-{greatest}/{step}"));
    }
    let value = |text: &str| {
        let named = names.iter().position(|name| *name == text).map(|index| least + index);
        named.or_else(|| text.parse().ok()).filter(|value| (least..=greatest).contains(value))
    };
    let (first, last) = range.split_once('-').and_then(|(first, last)| value(first).zip(value(last)))?;
    let step = step.parse().ok().filter(|&step| step > 0 && first > last)?;
    Some((first..=greatest).chain(least..=last).step_by(step).join(","))
}

/// A time zone that has an IANA name, by which a job stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone(TimeZone);

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    pub fn parse(name: &str) -> Result<Self, &'static str> {
        TimeZone::get(name.trim()).ok().and_then(Self::named).ok_or("is not an IANA time zone")
    }

    pub fn named(zone: TimeZone) -> Option<Self> {
        zone.iana_name().is_some().then_some(Self(zone))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().expect("checked when it was made")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_matches(text: &str, after: &str, expected: &[&str]) {
        let cron = Cron::parse(text, Zone::parse("Europe/Berlin").unwrap()).unwrap();
        let mut instant = Timestamp::parse(after).unwrap();
        for expected in expected {
            instant = cron.match_after(instant).unwrap();
            assert_eq!(instant, Timestamp::parse(expected).unwrap(), "{text}: expected {expected}");
        }
    }

    #[test]
    fn a_skipped_local_time_fires_once() {
        let expected = ["2027-03-28T03:00:00+02:00", "2027-03-29T02:00:00+02:00"];
        assert_matches("0,30 2 * * *", "2027-03-28T00:00:00+01:00", &expected);
    }

    #[test]
    fn a_doubled_local_time_fires_once() {
        let expected = ["2027-10-31T02:30:00+02:00", "2027-10-31T14:30:00+01:00"];
        assert_matches("30 2,14 * * *", "2027-10-31T00:00:00+02:00", &expected);
    }

    #[test]
    fn an_expression_for_every_hour_goes_on_through_a_doubled_one() {
        let expected =
            ["2027-10-31T02:00:00+02:00", "2027-10-31T02:00:00+01:00", "2027-10-31T03:00:00+01:00"];
        for text in ["0 * * * *", "0 0 * * * *", "@hourly", "0 0 0/1 * * ? *", "0 ? * * *"] {
            assert_matches(text, "2027-10-31T01:30:00+02:00", &expected);
        }
    }

    #[test]
    fn steps_and_day_fields_are_unix_crons() {
        let start = "2027-01-04T00:00:00.5+01:00";
        assert_matches("5-59/20 * * * *", start, &["2027-01-04T00:05:00+01:00", "2027-01-04T00:25:00+01:00"]);
        assert_matches("0 0 10 * FRI", start, &["2027-01-08T00:00:00+01:00", "2027-01-10T00:00:00+01:00"]);
    }

    #[test]
    fn the_forms_of_spring_and_quartz_are_taken() {
        // From a Monday.
        for (text, expected) in [
            ("0/5 * * * *", ["2027-01-04T00:05", "2027-01-04T00:10"]),
            ("0-60/5 0-24 * * *", ["2027-01-04T00:05", "2027-01-04T00:10"]),
            ("1,,2, * * * *", ["2027-01-04T00:01", "2027-01-04T00:02"]),
            ("0 3/20 * * * ?", ["2027-01-04T00:03", "2027-01-04T00:23"]),
            ("0 /20 * * * ?", ["2027-01-04T00:20", "2027-01-04T00:40"]),
            ("0 0 9 1/10 * ? *", ["2027-01-11T09:00", "2027-01-21T09:00"]),
            ("0 0 9 1 JAN ? 2029-2031", ["2029-01-01T09:00", "2030-01-01T09:00"]),
            ("0 0 23-0 * * ?", ["2027-01-04T23:00", "2027-01-05T00:00"]),
            ("0 0 22-3/3 * * ?", ["2027-01-04T01:00", "2027-01-04T22:00"]),
            ("0 0 0 ? * sat-mon", ["2027-01-09T00:00", "2027-01-10T00:00"]),
            ("0 0 0 1 DEC-JAN ?", ["2027-12-01T00:00", "2028-01-01T00:00"]),
            ("0 0 9 L * ?", ["2027-01-31T09:00", "2027-02-28T09:00"]),
            ("0 0 9 L-2 * ?", ["2027-01-29T09:00", "2027-02-26T09:00"]),
            ("0 0 0 L-28 2 ?", ["2028-02-01T00:00", "2032-02-01T00:00"]),
            ("0 0 9 LW * ?", ["2027-01-29T09:00", "2027-02-26T09:00"]),
            ("0 0 9 ? * FRI#3 *", ["2027-01-15T09:00", "2027-02-19T09:00"]),
            ("0 0 9 ? * FRIL *", ["2027-01-29T09:00", "2027-02-26T09:00"]),
            ("0 0 9 ? * 2", ["2027-01-05T09:00", "2027-01-12T09:00"]),
        ] {
            let [first, second] = expected.map(|time| format!("{time}+01:00"));
            assert_matches(text, "2027-01-04T00:00:00+01:00", &[&first, &second]);
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in [
            "0 0 9 ? * 2 *",
            "0 0 9 ? * 6#3 2030",
            "0 12 * * ? *",
            "0 0 9 ? * L",
            "0 0 9 L-2 * MON",
            "60 * * * *",
        ] {
            assert!(Cron::parse(text, Zone::UTC).is_err(), "{text}");
        }
    }

    #[test]
    fn an_impossible_or_past_date_never_matches() {
        for text in ["0 0 31 2 *", "0 0 L-30 2 *", "0 0 0 * * ? 2020"] {
            let cron = Cron::parse(text, Zone::UTC).unwrap();
            assert_eq!(cron.match_after(Timestamp::from_millis(1_800_000_000_000)), None, "{text}");
        }
    }
}
