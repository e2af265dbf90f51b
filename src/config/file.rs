//! The TOML file.

use std::net::SocketAddr;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::options::{LimitOptions, LogOptions, StoreOptions, TlsOptions};
use super::policy::{self, PolicyTable};
use super::remote::{self, RemoteTable};
use super::route::{self, RouteTable};
use super::user::{self, User, UserTable};
use super::value::{Origin, Switchable, Text};
use crate::model::{Policies, Routes, Zone};
use crate::net::Connector;
use crate::secret::{self, Variables};
use crate::store::postgres::Url;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub data_dir: Option<Spanned<PathBuf>>,
    pub store: StoreOptions,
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
    policy_tables: Vec<Spanned<PolicyTable>>,
    #[serde(skip)]
    pub policies: Policies,
    #[serde(rename = "route")]
    route_tables: Vec<Spanned<RouteTable>>,
    #[serde(skip)]
    pub routes: Routes,
    #[serde(rename = "link")]
    link_tables: Vec<Spanned<RemoteTable>>,
    #[serde(rename = "bridge")]
    bridge_tables: Vec<Spanned<RemoteTable>>,
    #[serde(skip)]
    pub connectors: Vec<Connector>,
}

/// Where in the text a fault is, and what.
pub type Fault = (usize, String);

impl File {
    /// `has_client_ca` if a flag or variable gives one.
    pub fn parse(text: &str, has_client_ca: bool, variables: Variables) -> Result<Self, Fault> {
        let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let mut document =
            DeTable::parse(text).map_err(|error| (offset(&error), error.message().to_owned()))?;
        // Policies and routes hold no settings of the machine, and their texts may be meant for messages.
        for (key, value) in document.get_mut().iter_mut() {
            if !["policy", "route"].contains(&key.get_ref().as_ref()) {
                expand_variables(key.get_ref(), value, variables)?;
            }
        }
        let document = toml::Deserializer::from(document);
        let mut file: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            let problem = match key_of(error.path()).as_str() {
                key @ ("user" | "policy" | "route" | "link" | "bridge") => {
                    format!("each {key} starts with [[{key}]], in double brackets")
                }
                // The parser would quote the text, password and all.
                "store" if error.inner().message().starts_with("invalid type") => {
                    "write store.url = \"postgres://...\"".into()
                }
                key => format!("{key}: {}", error.inner().message()),
            };
            (offset(error.inner()), problem)
        })?;

        if let Some(path) = file.data_dir.as_ref().filter(|path| path.get_ref().starts_with("~")) {
            let problem = "data_dir: only a shell takes ~ for the home directory; write the whole path";
            return Err((path.span().start, problem.into()));
        }

        for (start, user) in user::build(std::mem::take(&mut file.user_tables))? {
            if user.password.is_none() && !has_client_ca && file.tls.client_ca.is_none() {
                return Err((
                    start,
                    format!(
                        "user '{}' needs either password or password_hash, or a password_file, or tls.client_ca for a certificate",
                        user.name
                    ),
                ));
            }
            file.users.push(user);
        }
        file.policies = policy::build(std::mem::take(&mut file.policy_tables))?;
        file.routes = route::build(std::mem::take(&mut file.route_tables))?;
        file.connectors =
            remote::build(std::mem::take(&mut file.link_tables), std::mem::take(&mut file.bridge_tables))?;
        Ok(file)
    }
}

/// Expands the variables in every text in `value`, whose dotted name is `key`.
fn expand_variables(key: &str, value: &mut Spanned<DeValue>, variables: Variables) -> Result<(), Fault> {
    let start = value.span().start;
    let fault = |problem| (start, format!("{key}: {problem}"));
    match value.get_mut() {
        DeValue::String(url) if key == "store.url" => {
            *url = secret::expand_url(url, variables).map_err(fault)?.into();
            // It is read again later, when its line is no longer known.
            Url::parse(url, None, variables).map_err(fault)?;
        }
        DeValue::String(text) => *text = secret::expand(text, variables).map_err(fault)?.into(),
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| expand_variables(key, item, variables))?
        }
        DeValue::Table(table) => {
            for (name, item) in table.iter_mut() {
                expand_variables(&format!("{key}.{}", name.get_ref()), item, variables)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Without the steps by which the parser passes on a table's position.
fn key_of(path: &serde_path_to_error::Path) -> String {
    path.to_string().split('.').filter(|step| !step.starts_with("$__")).join(".")
}
