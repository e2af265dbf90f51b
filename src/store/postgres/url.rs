//! A connection URL as libpq reads it. No error quotes it, since it may hold a password.

use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::tls::{Identity, Scrutiny};

#[derive(Clone, PartialEq)]
pub struct Url {
    /// One for each host, and at least one.
    pub(super) hosts: Vec<Config>,
    pub(super) scrutiny: Scrutiny,
    /// `None` for the machine's.
    pub(super) authorities: Option<PathBuf>,
    pub(super) identity: Option<Identity>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err("it does not start with postgres://".into());
        }
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        // Part of a password would pass for a host or an option, and so reach the log.
        if address.matches('@').count() > 1 || query.contains('@') {
            return Err("in a name or password, write @ as %40 and ? as %3F".into());
        }
        let mut options: Vec<_> = query.split('&').filter(|option| !option.is_empty()).collect();
        // tokio-postgres leaves these to its caller.
        let [mode, authorities, certificate, key] =
            ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="].map(|name| {
                let given = options.extract_if(.., |option| option.starts_with(name)).last()?;
                Some(percent_decode_str(&given[name.len()..]).decode_utf8_lossy().into_owned())
            });
        let mut hosts: Vec<_> =
            each_host(address).map(|address| parse_one(&address, &options)).try_collect()?;

        let trusts_system = authorities.as_deref() == Some("system");
        let unless_checked = if authorities.is_some() { Scrutiny::Issuer } else { Scrutiny::None };
        let (mode, scrutiny) = match mode.as_deref() {
            None | Some("verify-full") if trusts_system => (SslMode::Require, Scrutiny::IssuerAndName),
            // Anyone can get a certificate from one of those.
            _ if trusts_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            Some("disable") => (SslMode::Disable, Scrutiny::None),
            None | Some("allow" | "prefer") => (SslMode::Prefer, unless_checked),
            Some("require") => (SslMode::Require, unless_checked),
            Some("verify-ca") if authorities.is_none() => {
                return Err("sslmode=verify-ca needs sslrootcert".into());
            }
            Some("verify-ca") => (SslMode::Require, Scrutiny::Issuer),
            Some("verify-full") => (SslMode::Require, Scrutiny::IssuerAndName),
            Some(_) => return Err("sslmode is not disable, prefer, require, verify-ca or verify-full".into()),
        };
        hosts.iter_mut().for_each(|host| _ = host.ssl_mode(mode));
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => {
                Some(Identity { certificate: certificate.into(), key: key.into() })
            }
            (None, None) => None,
            _ => return Err("it needs both sslcert and sslkey, or neither".into()),
        };
        let authorities = authorities.filter(|_| !trusts_system).map(PathBuf::from);
        Ok(Self { hosts, scrutiny, authorities, identity })
    }

    /// It counts if the URL has none of its own.
    pub fn with_password(mut self, password: Option<String>) -> Self {
        for host in self.hosts.iter_mut().filter(|host| host.get_password().is_none()) {
            password.iter().for_each(|password| _ = host.password(password));
        }
        self
    }
}

/// tokio-postgres would wait for ever for a host that accepts and then says nothing, and try no other.
fn each_host(address: &str) -> impl Iterator<Item = String> {
    let start = address.find('@').or(address.find("//").map(|at| at + 1)).map_or(0, |at| at + 1);
    let (login, rest) = address.split_at(start);
    let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    hosts.split(',').map(move |host| format!("{login}{host}{path}"))
}

fn parse_one(address: &str, options: &[&str]) -> Result<Config, String> {
    let config: Config =
        format!("{address}?{}", options.join("&")).parse().map_err(|error| super::explain(&error))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        Err("it names no host".into())
    } else if config.get_dbname().is_some_and(|name| name.contains('=')) {
        Err("its options have to start with ?".into())
    } else {
        Ok(config)
    }
}

/// Only the hosts and the database.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut hosts = self.hosts.iter().flat_map(Config::get_hosts).map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        write!(f, "{}/{}", hosts.join(","), self.hosts[0].get_dbname().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_as_strict_as_the_url_says() {
        for (query, mode, scrutiny) in [
            ("", SslMode::Prefer, Scrutiny::None),
            ("?sslmode=disable", SslMode::Disable, Scrutiny::None),
            ("?sslmode=require&connect_timeout=3", SslMode::Require, Scrutiny::None),
            ("?sslmode=require&sslrootcert=ca.pem", SslMode::Require, Scrutiny::Issuer),
            ("?sslrootcert=ca.pem&sslmode=verify-ca", SslMode::Require, Scrutiny::Issuer),
            ("?sslmode=verify-full", SslMode::Require, Scrutiny::IssuerAndName),
            ("?sslrootcert=system", SslMode::Require, Scrutiny::IssuerAndName),
        ] {
            let url = Url::parse(&format!("postgres://u@h/d{query}")).unwrap();
            assert_eq!((url.hosts[0].get_ssl_mode(), url.scrutiny), (mode, scrutiny), "{query}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown() {
        for (text, expected) in [
            (" postgresql://u:secret@a:1,b/d ", "a,b/d"),
            ("postgres://h/d?password=secret", "h/d"),
            ("postgres://u:x/secret@h/d", "h/d"),
            ("postgres://u:x@secret@h/d", "%40"),
            ("postgres://u:x?secret=@h/d", "%3F"),
            ("postgres://u:secret/d", "port"),
            ("postgres://u:secret@/d", "no host"),
            ("postgres://u:secret@h/d?sslmode=full", "sslmode"),
            ("postgres://u:secret@h/d?colour=red", "colour"),
            ("postgres://h/d&password=secret", "?"),
            ("host=h password=secret", "postgres://"),
        ] {
            let shown = Url::parse(text).map_or_else(|problem| problem, |url| url.to_string());
            assert!(shown.contains(expected) && !shown.contains("secret"), "{text}: {shown}");
        }
    }
}
