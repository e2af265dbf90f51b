//! The `[[user]]` tables of the file.

use serde::Deserialize;
use toml::Spanned;

use super::file::Fault;
use super::value::Text;
use crate::auth::Password;
use crate::model::{Lists, Pattern, Rights};

pub struct User {
    pub name: String,
    /// `None` if only a client certificate logs it in.
    pub password: Option<Password>,
    pub rights: Rights,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserTable {
    name: String,
    // Any type is taken, because serde's own complaint would quote the value.
    password: Option<Spanned<toml::Value>>,
    password_hash: Option<Spanned<String>>,
    send: Option<Vec<Text<Pattern>>>,
    subscribe: Option<Vec<Text<Pattern>>>,
    #[serde(default)]
    admin: bool,
    link: Option<bool>,
}

pub fn build(tables: Vec<Spanned<UserTable>>) -> Result<Vec<(usize, User)>, Fault> {
    let mut users: Vec<(usize, User)> = Vec::new();
    let mut names = std::collections::HashSet::new();
    for table in tables {
        let start = table.span().start;
        let user = table.into_inner().into_user(start)?;
        if !names.insert(user.name.clone()) {
            return Err((start, format!("user '{}' is defined twice", user.name)));
        }
        users.push((start, user));
    }
    Ok(users)
}

impl UserTable {
    fn into_user(self, start: usize) -> Result<User, Fault> {
        let Self { name, password, password_hash, send, subscribe, admin, link } = self;
        let fault = |offset, problem: &str| (offset, format!("user '{name}' {problem}"));
        let password = match (password, password_hash) {
            _ if name.is_empty() => return Err(fault(start, "has an empty name")),
            (Some(password), None) => match password.get_ref().as_str() {
                None | Some("") => {
                    return Err(fault(password.span().start, "needs a text in quotes as its password"));
                }
                Some(text) => Some(Password::Plain(text.into())),
            },
            (None, Some(hash)) => Some(Password::from_hash(hash.get_ref()).map_err(|problem| {
                fault(hash.span().start, &format!("has a password_hash that {problem}"))
            })?),
            (Some(_), Some(_)) => {
                return Err(fault(start, "needs either password or password_hash, and has both"));
            }
            (None, None) => None,
        };
        let patterns =
            |list: Option<Vec<Text<Pattern>>>| list.into_iter().flatten().map(|pattern| pattern.0).collect();
        let lists = (send.is_some() || subscribe.is_some())
            .then(|| Lists { send: patterns(send), subscribe: patterns(subscribe) });
        // A link learns the names of all destinations in use, and is believed about the network.
        let link = link.unwrap_or(lists.is_none());
        Ok(User { name, password, rights: Rights { lists, admin, link } })
    }
}
