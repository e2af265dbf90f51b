//! Chooses the schema in which a group of brokers keeps its tables, from the connection's search path.

use itertools::Itertools;
use tokio_postgres::Client;

use crate::store::{Error, Result};

/// The search path, the user, and for each schema of the path that the user can use, its name and who
/// owns a store in it.
const PATH: &str = "
    SELECT current_setting('search_path'), current_user::text, name::text, (
        SELECT pg_get_userbyid(relowner)::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = name AND relname = 'stompede_data'
    )
    FROM (SELECT) AS always LEFT JOIN unnest(current_schemas(false)) AS name ON true";

/// A schema of the search path that exists.
struct Usable {
    name: String,
    /// The owner of the store's tables in it, or `None` if it has no store.
    store_owner: Option<String>,
}

/// The schema for a connection that still has the search path which the user gave it.
pub async fn choose(client: &Client) -> Result<String> {
    let (mut path, mut user, mut usable) = (String::new(), String::new(), Vec::new());
    for row in client.query_typed(PATH, &[]).await? {
        (path, user) = (row.try_get(0)?, row.try_get(1)?);
        if let Some(name) = row.try_get(2)? {
            usable.push(Usable { name, store_owner: row.try_get(3)? });
        }
    }
    first_of_path(&path, &user, &usable).map_err(Error::Refused)
}

/// The first schema of the path. It must exist: the server would pass over it, to a schema that may
/// hold the store of other brokers.
///
/// `$user`, with which the default path starts, is passed over if it does not exist. It is also passed
/// over if the user has a store only in the next schema, so that creating the user's schema later does not
/// hide that store.
fn first_of_path(path: &str, user: &str, usable: &[Usable]) -> std::result::Result<String, String> {
    let find = |name: &str| usable.iter().find(|schema| schema.name == name);
    let names = names_in(path).filter(|name| !["", "pg_catalog", "pg_temp"].contains(&&**name)).collect_vec();
    let named = names.iter().find(|name| *name != "$user");
    let has_own_store = named.and_then(|name| find(name)?.store_owner.as_deref()) == Some(user);
    let personal = find(user).filter(|_| names.first().is_some_and(|first| first == "$user"));
    match (personal.filter(|schema| schema.store_owner.is_some() || !has_own_store), named) {
        (Some(schema), _) => Ok(schema.name.clone()),
        (None, Some(name)) => find(name).map(|schema| schema.name.clone()).ok_or_else(|| {
            format!("the schema {name:?}, which is first in search_path, does not exist or {user:?} may not use it")
        }),
        (None, None) => Err("search_path names no schema that exists".into()),
    }
}

/// The names in a search path. Those in double quotes keep their case, and may have commas.
fn names_in(path: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let is_separator = move |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    };
    path.split(is_separator).map(str::trim).map(|name| {
        let quoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        quoted.map_or_else(|| name.to_ascii_lowercase(), |name| name.replace("\"\"", "\""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_schema_of_the_path_is_chosen() {
        let default = "\"$user\", public";
        // The user is `app`. A schema is followed by the owner of its store.
        for (path, schemas, expected) in [
            (default, "public", Some("public")),
            (default, "app public", Some("app")),
            (default, "app public=other", Some("app")),
            (default, "app public=app", Some("public")),
            (default, "app=app public=app", Some("app")),
            ("mine,public", "mine public=app", Some("mine")),
            ("pg_catalog, Mine", "pg_catalog mine", Some("mine")),
            ("\"A,\"\"b\" , public", "A,\"b public", Some("A,\"b")),
            ("public, \"$user\"", "public app", Some("public")),
            ("mine,public", "public=app", None),
            ("\"\"", "", None),
        ] {
            let usable = schemas.split_whitespace().map(|schema| {
                let mut parts = schema.split('=').map(String::from);
                Usable { name: parts.next().unwrap(), store_owner: parts.next() }
            });
            let chosen = first_of_path(path, "app", &usable.collect_vec());
            assert_eq!(chosen.ok().as_deref(), expected, "{path} with {schemas}");
        }
    }
}
