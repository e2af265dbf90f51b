//! The `[[link]]` and `[[bridge]]` tables of the file.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::http::uri::Authority;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use toml::Spanned;

use super::file::Fault;
use super::value::Text;
use crate::model::{Destination, Lists, Pattern, Protocol, Remote, Rights};
use crate::tls::Identity;
use crate::transport::{Bridge, Call, CallTls};

type Patterns = Option<Vec<Text<Pattern>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoteTable {
    url: String,
    user: Option<String>,
    // Any type is taken, because serde's own complaint would quote the value.
    password: Option<toml::Value>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    destinations: Patterns,
    pull: Patterns,
    push: Patterns,
    client_id: Option<String>,
}

pub fn build(
    links: Vec<Spanned<RemoteTable>>,
    bridges: Vec<Spanned<RemoteTable>>,
) -> Result<Vec<Call>, Fault> {
    let mut calls: Vec<Call> = Vec::new();
    for (tables, protocol, name) in [(links, Protocol::Link, "link"), (bridges, Protocol::Bridge, "bridge")] {
        for table in tables {
            let start = table.span().start;
            let call = table
                .into_inner()
                .into_call(protocol)
                .map_err(|problem| (start, format!("{name}: {problem}")))?;
            if calls.iter().any(|other| other.remote.url == call.remote.url) {
                return Err((start, format!("{name}: an earlier table has this url; make one of the two")));
            }
            calls.push(call);
        }
    }
    Ok(calls)
}

impl RemoteTable {
    fn into_call(mut self, protocol: Protocol) -> Result<Call, String> {
        let (rights, bridge) = match protocol {
            Protocol::Link => (self.link_rights()?, None),
            _ => (Rights::ALL, Some(self.bridge()?)),
        };
        let Self { url, user, password, ca, certificate, key, .. } = self;
        let url = url.trim();
        let Url { is_secure, hosts, virtual_host } = parse_url(url)?;
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err("it needs both certificate and key, or neither".into()),
        };
        if !is_secure && (ca.is_some() || identity.is_some()) {
            return Err("ca and certificate need a url that starts with stomp+ssl://".into());
        }
        let login = match (user, password) {
            (None, None) => None,
            (Some(user), Some(toml::Value::String(password))) => Some((user, password)),
            _ => return Err("it needs both user and password, in quotes, or neither".into()),
        };
        let texts = login.iter().flat_map(|(user, password)| [user, password]).chain([&virtual_host]);
        if texts.flat_map(|text| text.chars()).any(|character| matches!(character, '\0' | '\r' | '\n')) {
            return Err("STOMP allows no line break or NUL in a user, password or virtual host".into());
        }
        let remote = Arc::new(Remote { protocol, url: url.into(), rights: Arc::new(rights) });
        Ok(Call {
            remote,
            hosts,
            virtual_host,
            login,
            tls: is_secure.then_some(CallTls { ca, identity }),
            bridge,
        })
    }

    fn link_rights(&mut self) -> Result<Rights, &'static str> {
        if self.pull.is_some() || self.push.is_some() || self.client_id.is_some() {
            return Err("pull, push and client_id are for a [[bridge]]; a link has destinations");
        }
        let lists = match self.destinations.take().map(patterns) {
            Some(both) if both.is_empty() => {
                return Err("destinations is an empty list; leave it out for all");
            }
            list => list.map(|both| Lists { send: both.clone(), subscribe: both }),
        };
        Ok(Rights { lists, admin: false, link: true })
    }

    fn bridge(&mut self) -> Result<Bridge, String> {
        let (pull, push) = (named("pull", self.pull.take())?, named("push", self.push.take())?);
        if self.destinations.is_some() || pull.is_empty() && push.is_empty() {
            return Err("it needs pull or push, and has no destinations".into());
        }
        if let Some(both) = pull.iter().find(|source| push.contains(source)) {
            return Err(format!("{both} is in both pull and push, so its messages would go round for ever"));
        }
        let client_id = self.client_id.take().unwrap_or_else(|| "stompede".into());
        if client_id.is_empty() || client_id.contains(char::is_control) {
            return Err("client_id is empty, or has a control character".into());
        }
        Ok(Bridge { pull, push, client_id })
    }
}

fn patterns(list: Vec<Text<Pattern>>) -> Vec<Pattern> {
    list.into_iter().map(|pattern| pattern.0).unique().collect()
}

fn named(key: &str, list: Patterns) -> Result<Vec<Destination>, String> {
    let check = |Pattern(name): Pattern| match name.check_target() {
        Ok(()) if name.owner.is_none() => Ok(name),
        _ => Err(format!("{key}: '{name}' is not one queue or topic that can be sent to")),
    };
    patterns(list.unwrap_or_default()).into_iter().map(check).collect()
}

struct Url {
    is_secure: bool,
    hosts: Vec<(String, u16)>,
    virtual_host: String,
}

/// No error quotes it, since it may hold a password.
fn parse_url(url: &str) -> Result<Url, &'static str> {
    let (is_secure, rest) = match url.split_once("://") {
        _ if url.contains('@') => return Err("the url has a login in it; give that as user and password"),
        Some(("stomp", rest)) => (false, rest),
        Some(("stomp+ssl", rest)) => (true, rest),
        _ => return Err("the url starts with neither stomp:// nor stomp+ssl://"),
    };
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = |text: &str| {
        let authority: Authority = text.trim().parse().ok().filter(|_| !path.contains('?'))?;
        let usual = (authority.as_str() == authority.host()).then_some(if is_secure { 61614 } else { 61613 });
        let name = Some(authority.host().trim_matches(['[', ']'])).filter(|name| !name.is_empty())?;
        Some((name.to_owned(), authority.port_u16().or(usual)?))
    };
    let hosts =
        hosts.split(',').map(host).collect::<Option<_>>().ok_or("the url is not like stomp://HOST:PORT")?;
    let virtual_host =
        if path.is_empty() { "/".into() } else { percent_decode_str(path).decode_utf8_lossy().into() };
    Ok(Url { is_secure, hosts, virtual_host })
}
