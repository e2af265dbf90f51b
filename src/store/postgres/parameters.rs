//! libpq's connection parameters, gathered from a URL, a service file and the `PG*` variables.
//!
//! No error quotes a value other than the service's name and its file's path, since a value may be part of a
//! password that was not escaped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fs, io};

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::secret::Variables;

/// Every parameter that libpq knows, with the variable that gives its default.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// The parameters that have been given. An empty value means the default, and so is not kept.
#[derive(Default)]
pub struct Parameters {
    values: BTreeMap<&'static str, String>,
    /// The variable that a value has come from, for an error to name.
    variables: BTreeMap<&'static str, &'static str>,
    home: Option<PathBuf>,
}

impl Parameters {
    /// Reads `postgres://[user[:password]@][host[:port][,...]][/dbname][?name=value[&...]]`.
    pub fn from_url(url: &str) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| url.trim().strip_prefix(scheme));
        let rest = rest.ok_or("it does not start with postgres://")?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Part of a password would pass for a host or an option, and so reach the log.
        if address.matches('@').count() > 1 || query.contains('@') {
            return Err("in a name or password, write @ as %40 and ? as %3F".into());
        }
        let (login, address) = address.split_once('@').unwrap_or(("", address));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, dbname) = address.split_once('/').unwrap_or((address, ""));
        if dbname.contains('=') {
            return Err("its options have to start with ?".into());
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        let (host, port) = (hosts.join(","), ports.join(","));
        let parts =
            [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];

        let mut parameters = Self::default();
        for (name, value) in parts {
            parameters.set(name, &decode(value)?)?;
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').ok_or("one of its options lacks a = and a value")?;
            parameters.set(&decode(name)?, &decode(value)?)?;
        }
        Ok(parameters)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (name, value) = match (name, value) {
            // JDBC's spelling, and libpq's old one.
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            // tokio-postgres's spelling.
            ("keepalives_retries", _) => ("keepalives_count", value),
            other => other,
        };
        let known = KNOWN.iter().find(|(known, _)| *known == name);
        let (name, _) = known.ok_or_else(|| format!("'{}' is not a known option", name.escape_debug()))?;
        match value {
            "" => self.values.remove(name),
            _ => self.values.insert(name, value.into()),
        };
        Ok(())
    }

    /// Fills in what is missing as libpq does: first from the service, and then from the variables.
    pub fn with_defaults(mut self, variables: Variables) -> Result<Self, String> {
        let variable = |name: &str| variables(name).filter(|value| !value.is_empty());
        self.home = variable("HOME").map(Into::into);
        if let Some(service) = self.get("service").map(Into::into).or_else(|| variable("PGSERVICE")) {
            let own = variable("PGSERVICEFILE").map(Into::into).or(self.in_home(".pg_service.conf"));
            let shared = variable("PGSYSCONFDIR").map(|path| PathBuf::from(path).join("pg_service.conf"));
            for (name, value) in Self::of_service(&service, own.into_iter().chain(shared))?.values {
                self.values.entry(name).or_insert(value);
            }
        }
        for &(name, source) in KNOWN {
            if let Some((source, value)) = source.zip(source.and_then(variable))
                && !self.values.contains_key(name)
            {
                self.values.insert(name, value);
                self.variables.insert(name, source);
            }
        }
        Ok(self)
    }

    /// The section `[service]` of the first of these files that has one.
    fn of_service(service: &str, files: impl Iterator<Item = PathBuf>) -> Result<Self, String> {
        for path in files {
            let text = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                text => text.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
            };
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line == format!("[{service}]")) {
                continue;
            }
            let fault = |problem| format!("in {}, {problem}", path.display());
            let mut parameters = Self::default();
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let (name, value) = line.split_once('=').ok_or_else(|| fault("a line lacks its =".into()))?;
                parameters.set(name.trim(), value.trim()).map_err(fault)?;
            }
            return Ok(parameters);
        }
        Err(format!(
            "the service '{}' is not in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR",
            service.escape_debug()
        ))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The items of a comma-separated value, of which some may be empty.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).into_iter().flat_map(|list| list.split(',')).map(str::trim).collect()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let parsed = self.get(name).map(|text| text.trim().parse()).transpose();
        parsed.map_err(|_| self.fault(name, "is not a whole number"))
    }

    /// What the parameter's value stands for among `choices`, if it has a value.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let words = || choices.iter().map(|(word, _)| word).join(", ");
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
        let (_, meaning) =
            chosen.ok_or_else(|| self.fault(name, &format!("has to be one of {}", words())))?;
        Ok(Some(*meaning))
    }

    /// The file that a parameter names, or else libpq's default in the home directory, if that exists.
    pub fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.get(name).map(Into::into).or_else(|| self.in_home(default).filter(|path| path.exists()))
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }

    /// An error about a parameter, which names its variable if the value has come from there.
    pub fn fault(&self, name: &str, problem: &str) -> String {
        match self.variables.get(name) {
            Some(variable) => format!("{name}, from {variable}, {problem}"),
            None => format!("{name} {problem}"),
        }
    }
}

/// Splits `host:port` or `[address]:port`. The port may be empty.
fn split_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(Into::into).ok_or("it has a % that does not encode text; write % as %25")
}
