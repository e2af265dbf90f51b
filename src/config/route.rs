//! The `[[route]]` tables of the file.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::FileError;
use super::value::Text;
use crate::model::{Cycle, Destination, Pattern, Route, Routes};
use crate::protocol::options::has_meaning_on_send;
use crate::selector::Selector;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTable {
    from: Text<Pattern>,
    when: Option<Text<Selector>>,
    #[serde(default)]
    set: BTreeMap<String, Text<String>>,
    copy_to: Option<Targets>,
    to: Option<Targets>,
    #[serde(default)]
    drop: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a destination in quotes, or a list of them")]
enum Targets {
    One(String),
    Many(Vec<String>),
}

/// Checks the tables, and that the routes form no cycle.
pub fn build(tables: Vec<Spanned<RouteTable>>) -> Result<Routes, FileError> {
    let starts: Vec<_> = tables.iter().map(|table| table.span().start).collect();
    let routes = tables.into_iter().zip(&starts).map(|(table, &start)| {
        table.into_inner().into_route().map_err(|problem| (start, format!("route: {problem}")))
    });
    Routes::new(routes.collect::<Result<_, _>>()?).map_err(|Cycle { route, destinations }| {
        let names: Vec<_> = destinations.iter().map(Destination::to_string).collect();
        (starts[route], format!("the routes form a cycle: {}", names.join(" -> ")))
    })
}

impl RouteTable {
    fn into_route(self) -> Result<Route, String> {
        let Self { from, when, set, copy_to, to, drop } = self;
        let is_unfit = |name: &str, value: &str| {
            name.is_empty() || has_meaning_on_send(name) || [name, value].concat().contains('\0')
        };
        if let Some((name, _)) = set.iter().find(|(name, value)| is_unfit(name, &value.0)) {
            return Err(format!(
                "set cannot change the header {name:?}; it takes only headers that the broker passes through"
            ));
        }
        let to = match (to, drop) {
            (Some(_), true) => return Err("to and drop exclude each other".into()),
            (None, false) if set.is_empty() && copy_to.is_none() => {
                return Err("it needs to, copy_to, set or drop".into());
            }
            (to, _) => to.map(|to| to.parse("to")).transpose()?.or(drop.then(Vec::new)),
        };
        Ok(Route {
            from: from.0,
            when: when.map(|when| when.0),
            set: set.iter().map(|(name, value)| (name.as_str(), value.0.as_str())).collect(),
            copy_to: copy_to.map_or(Ok(Vec::new()), |targets| targets.parse("copy_to"))?,
            to,
        })
    }
}

impl Targets {
    fn parse(self, key: &str) -> Result<Vec<Destination>, String> {
        let texts = match self {
            Self::One(text) => vec![text],
            Self::Many(texts) if texts.is_empty() => return Err(format!("{key} is an empty list")),
            Self::Many(texts) => texts,
        };
        let parse = |text: &str| {
            Destination::parse(text, None).and_then(|target| target.check_target().map(|()| target))
        };
        let members = texts.iter().flat_map(|text| text.split(','));
        members.map(|text| parse(text).map_err(|problem| format!("{key}: '{text}' {problem}"))).collect()
    }
}
