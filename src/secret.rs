//! Keeps passwords out of the settings: `${NAME}` stands for a variable, and a file can hold a password.
//!
//! No error quotes a password.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// The most bytes in a password file. A longer file must have been named by mistake.
const LONGEST_FILE: u64 = 64 << 10;

/// Looks up an environment variable. Tests give their own.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The [`Variables`] of this process.
pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Replaces each `${NAME}` with that variable's value, and each `$${` with `${`.
pub fn expand(text: &str, variables: Variables) -> Result<String, String> {
    expand_with(text, variables, |value, _, _| value)
}

/// Expands a URL as [`expand`] does, and percent-encodes a variable that stands in its password.
pub fn expand_url(url: &str, variables: Variables) -> Result<String, String> {
    expand_with(url, variables, |value, before, after| {
        let login = before.split_once("://").map_or("", |(_, rest)| rest);
        let is_in_login = login.contains(':') && !login.contains('@') && after.contains('@');
        let is_in_option = before.rsplit(['?', '&']).next().is_some_and(|it| it.starts_with("password="));
        if is_in_login || is_in_option {
            utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string()
        } else {
            value
        }
    })
}

/// Expands the variables in `text`. Each value passes through `encode`, which also gets the text before and
/// after it.
fn expand_with(
    text: &str,
    variables: Variables,
    encode: impl Fn(String, &str, &str) -> String,
) -> Result<String, String> {
    // A whole text of `$NAME` may be meant as a variable or literally, and as a literal password it would
    // be easy to guess.
    if let Some(name) = text.strip_prefix('$').filter(|name| is_name(name) && variables(name).is_some()) {
        return Err(format!("write ${{{name}}} for the variable {name}"));
    }
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let reference = after.split_once('}').filter(|(name, _)| is_name(name));
        let (name, after) =
            reference.ok_or("it has a ${ that starts no ${NAME}; write $${ for a literal ${")?;
        let value = variables(name).filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| {
            format!("the variable {name} is not set, or is empty; write $${{ for a literal ${{")
        })?;
        expanded.push_str(before);
        expanded.push_str(&encode(value, &expanded, after));
        rest = after;
    }
    Ok(expanded + rest)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Reads the password in a file. Nothing in it is expanded.
pub fn read_file(path: &Path) -> Result<String, String> {
    read_file_called(path, path.display())
}

/// Reads a password as [`read_file`] does, but an error calls the file `name`. This is for a path from a
/// variable, which may hold the password itself by mistake.
pub fn read_file_called(path: &Path, name: impl Display) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes));
    let password = match read {
        Ok(length) if length as u64 > LONGEST_FILE => Err("it is too long for a password".into()),
        Ok(_) => from_saved(&bytes).map_err(String::from),
        Err(error) => Err(error.to_string()),
    };
    password.map_err(|problem| format!("cannot read a password from {name}: {problem}"))
}

/// A password without the byte-order mark and the line ends that editors and `echo` add. Spaces are kept.
pub fn from_saved(bytes: &[u8]) -> Result<String, &'static str> {
    let text =
        str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not UTF-8 text")?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty"),
        password if password.contains(['\r', '\n']) => Err("it has more than one line"),
        password => Ok(password.into()),
    }
}

/// The password of `STOMPEDE_USER`, from `STOMPEDE_PASSWORD` or `STOMPEDE_PASSWORD_FILE`.
pub fn from_variables(variables: Variables) -> Result<Option<String>, String> {
    let names = ["STOMPEDE_PASSWORD", "STOMPEDE_PASSWORD_FILE"];
    match names.map(|name| variables(name).filter(|value| !value.is_empty())) {
        [Some(_), Some(_)] => Err("STOMPEDE_PASSWORD and STOMPEDE_PASSWORD_FILE are both set".into()),
        [Some(text), None] => {
            expand(&text, variables).map(Some).map_err(|problem| format!("STOMPEDE_PASSWORD: {problem}"))
        }
        [None, path] => {
            path.map(|path| read_file_called(path.as_ref(), "${STOMPEDE_PASSWORD_FILE}")).transpose()
        }
    }
}

/// The flags by which a command logs in. A password has none, since other users can read a command line.
#[derive(clap::Args)]
pub struct Login {
    /// Who to log in as. The password is STOMPEDE_PASSWORD, is in --password-file, or is asked for
    #[arg(long, env = "STOMPEDE_USER", global = true)]
    user: Option<String>,
    /// A file that holds the password [default: STOMPEDE_PASSWORD_FILE]
    #[arg(long, value_name = "FILE", global = true)]
    password_file: Option<PathBuf>,
}

impl Login {
    /// The user and the password, if a user is given.
    pub fn credentials(&self) -> anyhow::Result<Option<(String, String)>> {
        let Some(user) = self.user.clone().filter(|user| !user.is_empty()) else {
            anyhow::ensure!(self.password_file.is_none(), "--password-file needs a --user");
            return Ok(None);
        };
        let given = match &self.password_file {
            Some(path) => read_file(path).map(Some),
            None => from_variables(&environment),
        };
        let password = match given.map_err(anyhow::Error::msg)? {
            Some(password) => password,
            // Another broker's user may have an empty password.
            None if environment("STOMPEDE_PASSWORD").is_some() => String::new(),
            None if io::stdin().is_terminal() => rpassword::prompt_password("Password: ")?,
            None => anyhow::bail!("--user needs a password in STOMPEDE_PASSWORD or --password-file"),
        };
        Ok(Some((user, password)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(name: &str) -> Option<String> {
        let all = [("PW", "a@b/${C}"), ("HOST", "h:1"), ("URL", "postgres://u:p%40@h"), ("EMPTY", "")];
        all.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value.into())
    }

    #[test]
    fn a_variable_is_expanded_once_and_other_dollars_stay() {
        for (text, expected) in [
            ("${PW}", "a@b/${C}"),
            ("x${HOST}${HOST}}", "xh:1h:1}"),
            ("$${PW} $${", "${PW} ${"),
            ("pa$$word$", "pa$$word$"),
            ("$ecret", "$ecret"),
        ] {
            assert_eq!(expand(text, &variables).unwrap(), expected);
        }
    }

    #[test]
    fn what_only_looks_like_a_value_is_refused_and_not_quoted() {
        for (text, expected) in [
            ("hidden${ABSENT}", "ABSENT is not set"),
            ("${EMPTY}", "EMPTY is not set, or is empty"),
            ("${PW:-hidden}", "$${"),
            ("${hidden", "$${"),
            ("${}", "$${"),
            ("$PW", "write ${PW}"),
        ] {
            let problem = expand(text, &variables).unwrap_err();
            assert!(problem.contains(expected) && !problem.contains("hidden"), "{problem}");
        }
    }

    #[test]
    fn in_a_url_only_the_password_is_encoded() {
        for (url, expected) in [
            ("${URL}", "postgres://u:p%40@h"),
            ("postgres://u:${PW}@${HOST}/d", "postgres://u:a%40b%2F%24%7BC%7D@h:1/d"),
            (
                "postgres://${HOST}/d?password=${PW}&host=${HOST}",
                "postgres://h:1/d?password=a%40b%2F%24%7BC%7D&host=h:1",
            ),
        ] {
            assert_eq!(expand_url(url, &variables).unwrap(), expected);
        }
    }

    #[test]
    fn a_password_is_the_same_however_its_file_was_saved() {
        for saved in [" é ", " é \n", " é \r\n", "\u{feff} é \r\n\r\n"] {
            assert_eq!(from_saved(saved.as_bytes()).unwrap(), " é ");
        }
        for (saved, expected) in [
            (&b"\r\n"[..], "empty"),
            (b"a\nb\n", "one line"),
            (b"\xff\xfea\0", "UTF-8"),
            (b"a\0b\0", "UTF-8"),
        ] {
            assert!(from_saved(saved).unwrap_err().contains(expected));
        }
    }
}
