//! `stompede links`: lists links and bridges.

use anyhow::Result;
use serde_json::Value;

use super::admin::{Admin, Common};
use super::output::{Column, plural, text};

#[derive(clap::Args)]
pub struct Links {
    #[command(flatten)]
    common: Common,
}

const LINK_COLUMNS: [Column; 6] = [
    ("ADDRESS", |row| text(&row["address"])),
    ("KIND", |row| text(&row["kind"])),
    ("STATE", |row| if row["up"] == true { "up" } else { "down" }.into()),
    ("WAITING", |row| text(&row["waiting"])),
    ("SENT", |row| text(&row["sent"])),
    ("RECEIVED", |row| text(&row["received"])),
];

impl Links {
    pub async fn run(self) -> Result<()> {
        let admin = self.common.connect()?;
        let mut links = fetch(&admin).await?;
        admin.show(&mut links, &LINK_COLUMNS, "No links.")?;
        admin.note(links.iter().filter_map(problem))
    }
}

pub async fn fetch(admin: &Admin) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(admin.client.get("links", &[]).await?)?)
}

/// Returns a sentence that says what is wrong with a link or bridge. It has the whole reason, which a table
/// would cut short.
pub fn problem(link: &Value) -> Option<String> {
    let (is_up, reason) = (link["up"] == true, link["error"].as_str());
    (!is_up || reason.is_some()).then(|| {
        format!(
            "The {} to {} is {}, with {} waiting{}",
            text(&link["kind"]),
            text(&link["address"]),
            if is_up { "held up" } else { "down" },
            plural(&link["waiting"], "message"),
            reason.map_or(".".into(), |reason| format!(": {reason}")),
        )
    })
}
