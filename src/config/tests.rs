use std::io::Write;
use std::time::Duration;

use super::*;
use crate::model::{Count, Destination};

fn load(text: &str) -> Result<Config, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    // `fs::write` would truncate it, and ext4 then goes to the disk: too slow for a property test.
    file.write_all(text.as_bytes()).unwrap();
    let options = Options { config: Some(file.path().into()), ..Options::default() };
    Config::load(options, |_| None).map_err(|error| error.to_string())
}

pub fn rules_of(text: &str) -> Rules {
    load(text).unwrap().rules
}

const EXAMPLE: &str = include_str!("../../config/stompede.toml");

#[test]
fn the_example_shows_the_defaults() {
    let (example, defaults) = (load(EXAMPLE).unwrap(), load("").unwrap());
    assert_eq!(
        (example.rules.limits, example.listen, example.data_dir),
        (defaults.rules.limits, defaults.listen, defaults.data_dir)
    );
    assert!(example.passwords.is_empty());
}

#[test]
fn the_examples_disabled_lines_work_when_enabled() {
    let is_disabled = |line: &&str| line.starts_with('#') && !line.starts_with("# ") && line.len() > 1;
    let lines: Vec<_> =
        EXAMPLE.lines().map(|line| if is_disabled(&line) { &line[1..] } else { line }).collect();
    let config = load(&lines.join("\n")).unwrap();
    assert_eq!((config.passwords.len(), config.timezone.name()), (2, "Europe/Berlin"));
    assert_eq!(config.rules.policies.of(&Destination::queue("orders.new")).redelivery.ordered, Some(true));
}

#[test]
fn the_most_specific_policy_wins_key_by_key_however_the_file_was_saved() {
    let text = r#"
        [[policy]]
        match = "/queue/a.b"
        redelivery.limit = -1

        [[policy]]
        match = "/queue/>"
        redelivery = { delay = 50, limit = 1, multiplier = 3 }
    "#;
    for text in [text.into(), format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))] {
        let settings = load(&text).unwrap().rules.policies.of(&Destination::queue("a.b")).redelivery;
        let expected = (Some(Count::Unlimited), Some(Duration::from_millis(50)), Some(3.0));
        assert_eq!((settings.limit, settings.delay, settings.multiplier), expected);
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_no_password() {
    for (text, expected) in [
        ("\nlisen = 1", "line 2: lisen: unknown field `lisen`"),
        ("listen = 61613", "line 1: listen: '61613' is not an address with a port"),
        ("[limits]\nbody = 0", "line 2: limits.body: '0' is not a size above zero"),
        (
            "[[policy]]\nmatch = 'a'\nredelivery.delay = 1.5",
            "line 3: policy[0].redelivery.delay: '1.5' is not a duration",
        ),
        (
            "[[policy]]\nmatch = 'a'\ndead_letter = '/topic/t'",
            "line 3: policy[0].dead_letter: '/topic/t' is not a single",
        ),
        ("\n[[user]]\nname = 'a'", "line 2: user 'a' needs either password or password_hash"),
        ("[[user]]\nname = 'a'\npassword = 7654321", "line 3: user 'a' needs a text in quotes"),
        ("[[user]]\nname = 'a'\npassword = '7654321", "line 3: "),
        (
            "[[user]]\nname = 'a'\npassword_hash = '7654321'",
            "line 3: user 'a' has a password_hash that is not",
        ),
        (
            "user = [{ name = 'a', password = 'b' },\n{ name = 'a', password = 'c' }]",
            "line 2: user 'a' is defined twice",
        ),
    ] {
        let error = load(text).err().unwrap();
        assert!(error.contains(expected) && !error.contains("7654321"), "{error}");
    }
}
