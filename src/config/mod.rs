//! Settings: a TOML file, overridden by `STOMPEDE_*` variables, overridden by flags.

mod file;
mod options;
mod route;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tracing::level_filters::LevelFilter;

use self::file::File;
pub use self::options::{LogFormat, Options};
#[cfg(test)]
pub use self::tests::rules_of;
use crate::auth::Password;
use crate::model::{Limits, Policies, Rules, Zone};

pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub timezone: Zone,
    pub generate_password: bool,
    pub log_format: LogFormat,
    pub log_level: LevelFilter,

    pub users: HashMap<String, Password>,
    pub rules: Rules,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Unreadable(PathBuf, #[source] std::io::Error),
    /// It does not quote the line, which may hold a password.
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error("STOMPEDE_USER and STOMPEDE_PASSWORD make a user together, but only one of them is set")]
    HalfAUser,
}

impl Config {
    /// `options` are the flags and variables. `variable` reads those that have no flag.
    pub fn load(options: Options, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let file = options.config.as_deref().map(read).transpose()?.unwrap_or_default();
        let mut users: HashMap<_, _> =
            file.users.into_iter().map(|user| (user.name, user.password)).collect();
        // Passwords have no flag, since every user of the machine can read a command line.
        match ["STOMPEDE_USER", "STOMPEDE_PASSWORD"]
            .map(|name| variable(name).filter(|value| !value.is_empty()))
        {
            [Some(name), Some(password)] => _ = users.insert(name, Password::Plain(password)),
            [None, None] => {}
            _ => return Err(Error::HalfAUser),
        }
        let system_zone = || Zone::named(jiff::tz::TimeZone::system()).unwrap_or(Zone::UTC);
        Ok(Self {
            data_dir: options.data_dir.or(file.data_dir).unwrap_or_else(|| "stompede-data".into()),
            listen: options
                .listen
                .or(file.listen)
                .map_or(([127, 0, 0, 1], 61613).into(), |address| address.0),
            timezone: options.timezone.or(file.timezone).map_or_else(system_zone, |zone| zone.0),
            generate_password: options.generate_password.or(file.generate_password).unwrap_or(false),
            log_format: options.log.format.or(file.log.format).unwrap_or(LogFormat::Text),
            log_level: options.log.level.or(file.log.level).map_or(LevelFilter::INFO, |level| level.0),

            users,
            rules: Rules {
                limits: options.limits.over(file.limits.over(Limits::default())),
                policies: Policies::new(file.policies.into_iter().map(Into::into).collect()),
                routes: file.routes,
            },
        })
    }
}

fn read(path: &Path) -> Result<File, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::Unreadable(path.into(), error))?;
    File::parse(&text).map_err(|(offset, problem)| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        Error::Invalid { path: path.into(), line, problem }
    })
}
