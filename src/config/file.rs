//! The TOML file.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::options::{
    Jitter, LimitOptions, LogOptions, Multiplier, Origin, Period, Rate, Size, Switchable, Text, TlsOptions,
};
use super::route::{self, RouteTable};
use super::user::{self, User, UserTable};
use crate::model::{Count, DeadLetterQueue, Overflow, Pattern, Policy, Redelivery, Routes, Zone};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub data_dir: Option<PathBuf>,
    pub listen: Option<Text<SocketAddr>>,
    pub http: Option<Text<Switchable>>,
    pub allowed_origins: Option<Vec<Text<Origin>>>,
    pub tls: TlsOptions,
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
    #[serde(rename = "route")]
    route_tables: Vec<Spanned<RouteTable>>,
    #[serde(skip)]
    pub routes: Routes,
}

/// Where in the text a fault is, and what.
pub type Fault = (usize, String);

impl File {
    /// `has_client_ca` if a flag or variable gives one.
    pub fn parse(text: &str, has_client_ca: bool) -> Result<Self, Fault> {
        let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let document =
            toml::Deserializer::parse(text).map_err(|error| (offset(&error), error.message().to_owned()))?;
        let mut file: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            (offset(error.inner()), format!("{}: {}", error.path(), error.inner().message()))
        })?;

        for (start, user) in user::build(std::mem::take(&mut file.user_tables))? {
            if user.password.is_none() && !has_client_ca && file.tls.client_ca.is_none() {
                return Err((
                    start,
                    format!(
                        "user '{}' needs either password or password_hash, or tls.client_ca for a certificate",
                        user.name
                    ),
                ));
            }
            file.users.push(user);
        }
        file.routes = route::build(std::mem::take(&mut file.route_tables))?;
        Ok(file)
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
    max_rate: Option<Text<Rate>>,
    max_length: Option<Text<NonZeroUsize>>,
    max_bytes: Option<Text<Size>>,
    overflow: Option<Text<Overflow>>,
    lifetime: Option<Text<Period>>,
    idle_timeout: Option<Text<Period>>,
    retain: Option<Text<usize>>,
    duplicate_window: Option<Text<Duration>>,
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

impl From<PolicyTable> for (Pattern, Policy) {
    fn from(table: PolicyTable) -> Self {
        let RedeliveryTable { delay, multiplier, max_delay, limit, jitter, ordered, on_abort } =
            table.redelivery;
        let redelivery = Redelivery {
            delay: delay.map(|Text(delay)| delay),
            multiplier: multiplier.map(|Text(Multiplier(multiplier))| multiplier),
            max_delay: max_delay.map(|Text(delay)| delay),
            limit: limit.map(|Text(limit)| limit),
            jitter: jitter.map(|Text(Jitter(jitter))| jitter),
            ordered,
            on_abort,
            dead_letter: table.dead_letter.map(|Text(queue)| queue),
        };
        let policy = Policy {
            redelivery,
            max_rate: table.max_rate.map(|Text(Rate(rate))| rate),
            max_length: table.max_length.map(|Text(length)| length.get() as u64),
            max_bytes: table.max_bytes.map(|Text(size)| usize::from(size) as u64),
            overflow: table.overflow.map(|Text(overflow)| overflow),
            lifetime: table.lifetime.map(|Text(Period(lifetime))| lifetime),
            idle_timeout: table.idle_timeout.map(|Text(Period(timeout))| timeout),
            retain: table.retain.map(|Text(count)| count),
            duplicate_window: table.duplicate_window.map(|Text(window)| window),
        };
        (table.pattern.0, policy)
    }
}
