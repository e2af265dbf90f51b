//! A cron expression in a time zone.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;

use super::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    text: Box<str>,
    zone: Zone,
    parsed: croner::Cron,
}

impl Cron {
    pub fn parse(text: &str, zone: Zone) -> Result<Self, croner::errors::CronError> {
        let text = text.trim();
        // An expression that names hours means local times, each of which fires once when the
        // clocks change. One for every hour must not fall silent while an hour repeats.
        let every_hour =
            text.split_whitespace().nth_back(3).is_some_and(|hours| matches!(hours, "*" | "*/1"));
        let rule = if every_hour || text.eq_ignore_ascii_case("@hourly") {
            FixedTimeRule::SingleValue
        } else {
            FixedTimeRule::All
        };
        let parser =
            CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).fixed_time_rule(rule);
        Ok(Self { text: text.into(), zone, parsed: parser.build().parse(text)? })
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
        let next =
            self.parsed.find_next_occurrence(&second.to_zoned_datetime(self.zone.0.clone()), false).ok()?;
        Some(Timestamp::from_millis(next.timestamp().as_millisecond().try_into().ok()?))
    }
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
        for text in ["0 * * * *", "0 0 * * * *", "@hourly"] {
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
    fn an_impossible_date_never_matches() {
        let cron = Cron::parse("0 0 31 2 *", Zone::UTC).unwrap();
        assert_eq!(cron.match_after(Timestamp::from_millis(1_800_000_000_000)), None);
    }
}
