//! Tables for people, JSON lines for scripts, and progress on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

const WIDEST_CELL: usize = 70;

/// A heading, and how to get its cell from a row.
pub type Column = (&'static str, fn(&Value) -> String);

pub fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Returns whether a terminal would act on the character instead of showing it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.chars()
        .map(|character| {
            if is_active(character) { character.escape_default().collect() } else { String::from(character) }
        })
        .collect()
}

/// Prints a line of JSON that is safe for a terminal. JSON itself does not escape the control characters from
/// 0x7f on.
pub fn say_json(value: &Value) -> Result<()> {
    let escape = |character: char| {
        if is_active(character) { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
    };
    say(value.to_string().chars().map(escape).collect::<String>())
}

pub fn rows(rows: &[Value], columns: &[Column], as_json: bool, if_none: &str) -> Result<()> {
    if as_json {
        return rows.iter().try_for_each(say_json);
    }
    if rows.is_empty() {
        return say(if_none);
    }
    let cell = |text: String| match printable(&text) {
        long if long.chars().count() > WIDEST_CELL => {
            long.chars().take(WIDEST_CELL - 3).chain("...".chars()).collect()
        }
        short => short,
    };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    // The first column names the row, and is needed whole.
    table.add_rows(rows.iter().map(|row| {
        columns
            .iter()
            .enumerate()
            .map(move |(index, (_, get))| if index == 0 { printable(&get(row)) } else { cell(get(row)) })
    }));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say(table.trim_fmt())
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Formats a count with its noun, such as `1 job` or `2 jobs`.
pub fn plural(count: &Value, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a duration in its two largest units.
pub fn age(millis: &Value) -> String {
    let exact = millis
        .as_u64()
        .map(|millis| humantime::format_duration(Duration::from_secs(millis / 1000)).to_string());
    exact.unwrap_or_default().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn time(millis: &Value) -> String {
    let instant = millis.as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    instant.map(|instant| format!("{instant:.0}")).unwrap_or_default()
}

pub fn body(message: &Value) -> String {
    if message["encoding"] == "text" {
        text(&message["body"])
    } else {
        format!("({} bytes of binary)", message["body_bytes"])
    }
}

/// Asks before something is destroyed. With no terminal to ask on, it fails.
pub fn confirm(question: &str) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "{question} Add --yes to confirm");
    eprint!("{} [y/N] ", printable(question));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

/// Styles a progress bar, which shows only on a terminal.
fn progress(bar: ProgressBar, template: &str, label: &'static str) -> ProgressBar {
    let bar = bar
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

pub fn bytes_so_far(label: &'static str) -> ProgressBar {
    progress(ProgressBar::no_length(), "{spinner} {msg} {bytes} ({bytes_per_sec})", label)
}

pub fn count_so_far(label: &'static str) -> ProgressBar {
    progress(ProgressBar::no_length(), "{spinner} {msg} {human_pos}", label)
}

pub fn share_of(total: u64, label: &'static str) -> ProgressBar {
    progress(ProgressBar::new(total), "{msg} {wide_bar} {human_pos} of at most {human_len}", label)
}
