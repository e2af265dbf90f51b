//! `queues`.

use anyhow::Result;
use serde_json::json;

use super::admin::{Common, PAGE};
use super::output::{self, Column, age, body, text, time};

#[derive(clap::Args)]
pub struct Queues {
    #[command(subcommand)]
    action: Option<QueueAction>,
    /// Only names that contain this
    #[arg(long)]
    search: Option<String>,
    #[arg(long, default_value = "trouble", value_parser = ["name", "size", "age", "trouble"])]
    sort: String,
    /// List the queues behind topic subscriptions
    #[arg(long)]
    subscriptions: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum QueueAction {
    /// List a queue's messages, and leave them there
    Browse {
        queue: String,
        #[arg(long)]
        selector: Option<String>,
    },
    /// Delete the messages that wait in a queue
    Purge {
        queue: String,
        /// Only those that match
        #[arg(long)]
        selector: Option<String>,
    },
}

const QUEUE_COLUMNS: [Column; 7] = [
    ("QUEUE", |row| {
        let subscription = ["topics", "client_id", "name"].map(|key| text(&row["subscription"][key]));
        format!("{} {}", text(&row["queue"]), subscription.join(" ")).trim_end().into()
    }),
    ("SIZE", |row| text(&row["size"])),
    ("IN FLIGHT", |row| text(&row["in_flight"])),
    ("RETRIES", |row| text(&row["retries"])),
    ("CONSUMERS", |row| text(&row["consumers"])),
    ("OLDEST", |row| age(&row["oldest_age_ms"])),
    ("HELD UP BY", |row| text(&row["held_up_by"]).replace('_', " ")),
];

const MESSAGE_COLUMNS: [Column; 5] = [
    ("ID", |row| text(&row["id"])),
    ("ENTERED", |row| time(&row["entered"])),
    ("FAILURES", |row| text(&row["failures"])),
    ("RETRY DUE", |row| time(&row["due"])),
    ("BODY", body),
];

impl Queues {
    pub async fn run(self) -> Result<()> {
        let admin = self.common.connect()?;
        match self.action {
            None => {
                let (path, mut rows) =
                    (if self.subscriptions { "subscriptions" } else { "queues" }, Vec::new());
                while rows.len() <= admin.limit && rows.len().is_multiple_of(PAGE) {
                    let (offset, limit) = (rows.len().to_string(), PAGE.to_string());
                    let parameters = [
                        ("search", self.search.as_deref()),
                        ("sort", Some(&self.sort)),
                        ("offset", Some(&offset)),
                        ("limit", Some(&limit)),
                    ];
                    match admin.client.get(path, &parameters).await?["items"].as_array_mut() {
                        Some(page) if !page.is_empty() => rows.append(page),
                        _ => break,
                    }
                }
                admin.show(&mut rows, &QUEUE_COLUMNS, &format!("No {path}."))
            }
            Some(QueueAction::Browse { queue, selector }) => {
                admin
                    .list(
                        "messages",
                        &[("queue", Some(&queue)), ("selector", selector.as_deref())],
                        &MESSAGE_COLUMNS,
                        "No messages.",
                    )
                    .await
            }
            Some(QueueAction::Purge { queue, selector }) => {
                output::confirm(
                    &format!(
                        "Delete {} messages of {queue}?",
                        if selector.is_some() { "the matching" } else { "all" }
                    ),
                    admin.yes,
                )?;
                admin
                    .dispose(
                        "delete",
                        json!({ "queue": queue, "selector": selector, "all": true }),
                        "Deleted",
                    )
                    .await
            }
        }
    }
}
