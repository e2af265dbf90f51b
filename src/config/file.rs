//! The TOML file.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::options::{Jitter, LimitOptions, LogOptions, Multiplier, Text};
use crate::auth::Password;
use crate::model::{Count, DeadLetterQueue, Pattern, Policy, Redelivery, Zone};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub data_dir: Option<PathBuf>,
    pub listen: Option<Text<SocketAddr>>,
    pub timezone: Option<Text<Zone>>,
    pub generate_password: Option<bool>,
    pub log: LogOptions,
    pub limits: LimitOptions,
    #[serde(rename = "user")]
    user_tables: Vec<Spanned<UserTable>>,
    #[serde(skip)]
    pub users: Vec<User>,
    #[serde(rename = "policy")]
    pub policies: Vec<PolicyTable>,
}

pub struct User {
    pub name: String,
    pub password: Password,
}

/// Where in the text a fault is, and what.
type Fault = (usize, String);

impl File {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let document =
            toml::Deserializer::parse(text).map_err(|error| (offset(&error), error.message().to_owned()))?;
        let mut file: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            (offset(error.inner()), format!("{}: {}", error.path(), error.inner().message()))
        })?;

        let mut names = HashSet::new();
        for table in std::mem::take(&mut file.user_tables) {
            let start = table.span().start;
            let user = table.into_inner().into_user(start)?;
            if !names.insert(user.name.clone()) {
                return Err((start, format!("user '{}' is defined twice", user.name)));
            }
            file.users.push(user);
        }
        Ok(file)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserTable {
    name: String,
    // Any type is taken, because serde's own complaint would quote the value.
    password: Option<Spanned<toml::Value>>,
    password_hash: Option<Spanned<String>>,
}

impl UserTable {
    fn into_user(self, start: usize) -> Result<User, Fault> {
        let Self { name, password, password_hash } = self;
        let password = match (password, password_hash) {
            _ if name.is_empty() => Err((start, "has an empty name".into())),
            (Some(password), None) => match password.get_ref().as_str() {
                None | Some("") => {
                    Err((password.span().start, "needs a text in quotes as its password".into()))
                }
                Some(text) => Ok(Password::Plain(text.into())),
            },
            (None, Some(hash)) => Password::from_hash(hash.get_ref())
                .map_err(|problem| (hash.span().start, format!("has a password_hash that {problem}"))),
            _ => Err((start, "needs either password or password_hash".into())),
        };
        match password {
            Ok(password) => Ok(User { name, password }),
            Err((offset, problem)) => Err((offset, format!("user '{name}' {problem}"))),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyTable {
    #[serde(rename = "match")]
    pattern: Text<Pattern>,
    dead_letter: Option<Text<DeadLetterQueue>>,
    #[serde(default)]
    redelivery: RedeliveryTable,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RedeliveryTable {
    delay: Option<Text<Duration>>,
    multiplier: Option<Text<Multiplier>>,
    max_delay: Option<Text<Duration>>,
    limit: Option<Text<Count>>,
    jitter: Option<Text<Jitter>>,
    ordered: Option<bool>,
    on_abort: Option<bool>,
}

impl From<PolicyTable> for Policy {
    fn from(PolicyTable { pattern, dead_letter, redelivery }: PolicyTable) -> Self {
        let RedeliveryTable { delay, multiplier, max_delay, limit, jitter, ordered, on_abort } = redelivery;
        let redelivery = Redelivery {
            delay: delay.map(|Text(delay)| delay),
            multiplier: multiplier.map(|Text(Multiplier(multiplier))| multiplier),
            max_delay: max_delay.map(|Text(delay)| delay),
            limit: limit.map(|Text(limit)| limit),
            jitter: jitter.map(|Text(Jitter(jitter))| jitter),
            ordered,
            on_abort,
            dead_letter: dead_letter.map(|Text(queue)| queue),
        };
        Self { pattern: pattern.0, redelivery }
    }
}
