//! Where the database is and how to log in there, with the meaning that libpq gives each parameter.

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use itertools::Itertools;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};
use tokio_rustls::rustls::version::{TLS12, TLS13};

use super::parameters::Parameters;
use super::passfile::find_password;
use crate::secret::Variables;
use crate::tls::{ClientSettings, Identity, Verification};

const DEFAULT_PORT: u16 = 5432;

/// Where Linux distributions have the server's socket, and where PostgreSQL itself has it.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A connection URL, completed from libpq's variables and files. Not `Debug`, since it holds a password.
#[derive(Clone, PartialEq)]
pub struct Url {
    /// A configuration for each host, and at least one. Given several hosts in one, tokio-postgres would
    /// wait for ever for a host that accepts and then says nothing, and try no other.
    pub(super) hosts: Vec<Config>,
    pub(super) tls: ClientSettings,
    /// Whether TLS names the host that it wants (SNI).
    pub(super) sends_server_name: bool,
    pub(super) application_name: Option<String>,
    pub(super) keepalive: Keepalive,
}

/// The TCP settings that the user has chosen in place of those that follow from the lease.
#[derive(Clone, PartialEq)]
pub struct Keepalive {
    pub idle: Option<Duration>,
    pub interval: Option<Duration>,
    pub user_timeout: Option<Duration>,
}

impl Url {
    /// Parses and completes a URL. `password` comes from the `password_file` setting. No error quotes the
    /// URL.
    pub fn parse(text: &str, password: Option<&str>, variables: Variables) -> Result<Self, String> {
        let mut parameters = Parameters::from_url(text)?;
        if let Some(password) = password {
            if parameters.get("password").is_some() {
                return Err("it has a password, and there is a password_file too".into());
            }
            parameters.set("password", password)?;
        }
        let parameters = parameters.with_defaults(variables)?;
        check_supported(&parameters)?;
        let (mode, tls) = tls_settings(&parameters)?;
        let time =
            |name, unit: fn(u64) -> Duration| Ok::<_, String>(above_zero(&parameters, name)?.map(unit));
        Ok(Self {
            hosts: hosts(&parameters, &shared_config(&parameters, mode)?)?,
            tls,
            sends_server_name: parameters.number::<i64>("sslsni")? != Some(0),
            application_name: (parameters.get("application_name"))
                .or(parameters.get("fallback_application_name"))
                .map(Into::into),
            keepalive: Keepalive {
                idle: time("keepalives_idle", Duration::from_secs)?,
                interval: time("keepalives_interval", Duration::from_secs)?,
                user_timeout: time("tcp_user_timeout", Duration::from_millis)?,
            },
        })
    }
}

/// A numeric parameter, if it is positive. For libpq, zero and less mean the default.
fn above_zero(parameters: &Parameters, name: &str) -> Result<Option<u64>, String> {
    Ok(parameters
        .number::<i32>(name)?
        .filter(|&number| number > 0)
        .map(|number| number.unsigned_abs().into()))
}

/// Refuses the demands that the broker cannot meet. To ignore one would be less safe than was asked for.
fn check_supported(parameters: &Parameters) -> Result<(), String> {
    if let Some(name) =
        ["require_auth", "requirepeer"].into_iter().find(|name| parameters.get(name).is_some())
    {
        return Err(parameters.fault(name, "is not supported"));
    }
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    let writable = ["any", "read-write", "primary", "prefer-standby"].map(|word| (word, ()));
    parameters.choice("target_session_attrs", &writable).map(drop)
}

/// The settings that are the same for every host.
fn shared_config(parameters: &Parameters, mode: SslMode) -> Result<Config, String> {
    let mut config = Config::new();
    let user = parameters.get("user").map(Into::into).or_else(|| whoami::username().ok());
    let user: String = user.ok_or("it names no user")?;
    config.dbname(parameters.get("dbname").unwrap_or(&user)).user(user).ssl_mode(mode);
    config.keepalives(parameters.number::<i64>("keepalives")? != Some(0));
    if let Some(count) = parameters.number("keepalives_count")?.filter(|&count| count > 0) {
        config.keepalives_retries(count);
    }
    if let Some(seconds) = above_zero(parameters, "connect_timeout")? {
        config.connect_timeout(Duration::from_secs(seconds));
    }
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config
        .channel_binding(parameters.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    if parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true) {
        if mode != SslMode::Require {
            return Err(parameters.fault("sslnegotiation", "can be direct only if sslmode requires TLS"));
        }
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(config)
}

/// A copy of `shared` for each host, with its address, port and password.
fn hosts(parameters: &Parameters, shared: &Config) -> Result<Vec<Config>, String> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
        return Err("host and hostaddr differ in the number of their items".into());
    } else if ![0, 1, count].contains(&ports.len()) {
        return Err(parameters.fault("port", "needs one item, or one for each host"));
    }
    // As for libpq, a password file that cannot be read is one that has no password for us.
    let passfile = parameters.file("passfile", ".pgpass").and_then(|path| fs::read_to_string(path).ok());
    let default_socket = SOCKET_DIRECTORIES.into_iter().find_or_last(|path| Path::new(path).is_dir());

    let host = |index: usize| {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|item| item.copied().filter(|item| !item.is_empty()));
        let name = name.or(address).or(default_socket).unwrap_or_default();
        let port = port.map_or(Ok(DEFAULT_PORT), str::parse);
        let port = port.map_err(|_| parameters.fault("port", "is not a number up to 65535"))?;
        let mut config = shared.clone();
        config.host(name).port(port);
        if let Some(address) = address {
            let address = address.parse::<IpAddr>();
            config.hostaddr(address.map_err(|_| parameters.fault("hostaddr", "is not an IP address"))?);
        } else if name.starts_with('/') {
            // The server offers no TLS on a Unix socket, and libpq asks for none there.
            config.ssl_mode(SslMode::Disable);
        }
        let listed_name = if Some(name) == default_socket { "localhost" } else { name };
        let [dbname, user] = [shared.get_dbname(), shared.get_user()].map(Option::unwrap_or_default);
        let listed = || find_password(passfile.as_ref()?, [listed_name, &port.to_string(), dbname, user]);
        if let Some(password) = parameters.get("password").map(Into::into).or_else(listed) {
            config.password(password);
        }
        Ok(config)
    };
    (0..count).map(host).collect()
}

/// Whether TLS is used, and how.
fn tls_settings(parameters: &Parameters) -> Result<(SslMode, ClientSettings), String> {
    let modes = [
        ("disable", (SslMode::Disable, Verification::None)),
        ("allow", (SslMode::Prefer, Verification::None)),
        ("prefer", (SslMode::Prefer, Verification::None)),
        ("require", (SslMode::Require, Verification::None)),
        ("verify-ca", (SslMode::Require, Verification::Issuer)),
        ("verify-full", (SslMode::Require, Verification::IssuerAndName)),
    ];
    let trusts_system = parameters.get("sslrootcert") == Some("system");
    let (mode, verification) = match parameters.choice("sslmode", &modes)? {
        Some(chosen) => chosen,
        None if trusts_system => (SslMode::Require, Verification::IssuerAndName),
        None if parameters.get("requiressl") == Some("1") => (SslMode::Require, Verification::None),
        None => (SslMode::Prefer, Verification::None),
    };
    let authorities = match mode {
        _ if trusts_system => None,
        SslMode::Disable => None,
        // libpq goes on without TLS if the default file does not fit the server, so that file ensures nothing.
        SslMode::Prefer => parameters.get("sslrootcert").map(Into::into),
        _ => parameters.file("sslrootcert", ".postgresql/root.crt"),
    };
    let verification = match (verification, &authorities) {
        (Verification::IssuerAndName, _) => verification,
        // Anyone can get a certificate from one of the machine's authorities.
        _ if trusts_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        (_, Some(_)) => Verification::Issuer,
        (Verification::Issuer, None) => return Err("sslmode=verify-ca needs sslrootcert".into()),
        (Verification::None, None) => verification,
    };
    let revocation_lists =
        if verification == Verification::None { Vec::new() } else { revocation_lists(parameters)? };
    let identity = if mode == SslMode::Disable { None } else { identity(parameters)? };

    let numbers = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = parameters.choice("ssl_min_protocol_version", &numbers)?.unwrap_or(0);
    let newest = parameters.choice("ssl_max_protocol_version", &numbers)?.unwrap_or(3);
    let allowed =
        [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(number, _)| (oldest..=newest).contains(number));
    let versions = allowed.map(|(_, version)| version).collect_vec();
    if versions.is_empty() {
        return Err(parameters.fault("ssl_max_protocol_version", "leaves neither TLSv1.2 nor TLSv1.3"));
    }
    Ok((
        mode,
        ClientSettings {
            verification,
            authorities,
            accepts_legacy_chains: true,
            revocation_lists,
            identity,
            versions,
        },
    ))
}

fn revocation_lists(parameters: &Parameters) -> Result<Vec<PathBuf>, String> {
    let Some(directory) = parameters.get("sslcrldir") else {
        return Ok(Vec::from_iter(parameters.file("sslcrl", ".postgresql/root.crl")));
    };
    let paths =
        fs::read_dir(directory).and_then(|entries| entries.map_ok(|entry| entry.path()).try_collect());
    let mut paths: Vec<PathBuf> =
        paths.map_err(|error| parameters.fault("sslcrldir", &format!("cannot be read: {error}")))?;
    // `openssl rehash` gives the lists names that end in .r0, .r1 and so on.
    let is_list =
        |path: &PathBuf| Some(path.extension()?.to_str()?.strip_prefix('r')?.parse::<u32>().is_ok());
    paths.retain(|path| is_list(path) == Some(true));
    Ok(paths.into_iter().sorted().chain(parameters.get("sslcrl").map(Into::into)).collect())
}

/// The broker's own certificate and key, if it has any.
fn identity(parameters: &Parameters) -> Result<Option<Identity>, String> {
    if parameters.choice("sslcertmode", &[("disable", false), ("allow", true)])? == Some(false) {
        return Ok(None);
    }
    let certificate = parameters.file("sslcert", ".postgresql/postgresql.crt");
    match (certificate, parameters.file("sslkey", ".postgresql/postgresql.key")) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (None, _) if parameters.get("sslkey").is_none() => Ok(None),
        _ => Err("it needs both sslcert and sslkey, or neither".into()),
    }
}

/// Shows only the hosts and the database.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut hosts = self.hosts.iter().flat_map(Config::get_hosts).map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        write!(f, "{}/{}", hosts.join(","), self.hosts[0].get_dbname().unwrap_or_default())
    }
}
