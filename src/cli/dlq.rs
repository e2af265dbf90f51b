//! `stompede dlq`: counts, lists, replays and deletes dead letters.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::admin::{Common, describe, full_name, with_queue_column};
use super::output::{Column, body, plural, text, time};

#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    action: Option<DlqAction>,
    /// The dead-letter queue
    #[arg(long, default_value = "/queue/ActiveMQ.DLQ", global = true)]
    queue: String,
    /// Only letters from this destination or pattern, such as /queue/orders
    #[arg(long, global = true)]
    origin: Option<String>,
    /// Only letters with exactly this cause
    #[arg(long, global = true)]
    cause: Option<String>,
    /// Only letters that match
    #[arg(long, global = true)]
    selector: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum DlqAction {
    /// List the letters. With no action, they are counted by origin and cause
    List,
    /// Move letters back to where they failed
    Replay(Letters),
    /// Delete letters
    Delete(Letters),
}

#[derive(clap::Args)]
struct Letters {
    ids: Vec<String>,
    /// Every letter, if there is no id and no filter
    #[arg(long)]
    all: bool,
}

const GROUP_COLUMNS: [Column; 4] = [
    ("ORIGIN", |row| text(&row["origin"])),
    ("COUNT", |row| text(&row["count"])),
    ("NEWEST", |row| time(&row["newest"])),
    ("CAUSE", |row| text(&row["cause"])),
];

const LETTER_COLUMNS: [Column; 5] = [
    ("ID", |row| text(&row["id"])),
    ("ENTERED", |row| time(&row["entered"])),
    ("ORIGIN", |row| text(&row["headers"][crate::model::ORIGIN_HEADER])),
    ("CAUSE", |row| text(&row["headers"][crate::model::CAUSE_HEADER])),
    ("BODY", body),
];

impl Dlq {
    pub async fn run(self) -> Result<()> {
        let Self { action, queue, origin, cause, selector, common } = self;
        let admin = common.connect()?;
        let filters = [
            ("queue", Some(&*queue)),
            ("origin", origin.as_deref()),
            ("cause", cause.as_deref()),
            ("selector", selector.as_deref()),
        ];
        let which = describe([
            ("from", origin.as_deref().map(full_name)),
            ("with the cause", cause.as_ref().map(|cause| format!("'{cause}'"))),
            ("where", selector.clone()),
        ]);
        let if_none = format!("No dead letters{which}.");
        let selection = |Letters { ids, all }| {
            ensure!(
                all || !ids.is_empty() || filters[1..].iter().any(|(_, value)| value.is_some()),
                "say which letters: ids, a filter, or --all"
            );
            let ids = (!ids.is_empty()).then_some(ids);
            Ok(
                json!({ "queue": queue, "ids": ids, "origin": origin, "cause": cause, "selector": selector, "all": all }),
            )
        };
        match action {
            None => admin.show(
                &mut add_up(admin.collect("dead-letters", &filters, usize::MAX).await?),
                &GROUP_COLUMNS,
                &if_none,
            ),
            Some(DlqAction::List) => {
                admin.list("messages", &filters, &with_queue_column(&queue, &LETTER_COLUMNS), &if_none).await
            }
            Some(DlqAction::Replay(letters)) => {
                admin.dispose("replay", selection(letters)?, "Replayed").await
            }
            Some(DlqAction::Delete(letters)) => {
                let ids =
                    describe([("with the ids", Some(letters.ids.join(" ")).filter(|ids| !ids.is_empty()))]);
                let question = |count: &_| {
                    format!("Delete {} in {}{ids}{which}?", plural(count, "message"), full_name(&queue))
                };
                let selection = admin.confirm("messages/delete", selection(letters)?, question).await?;
                admin.dispose("delete", selection, "Deleted").await
            }
        }
    }
}

/// Merges the groups of several pages, largest first.
fn add_up(groups: Vec<Value>) -> Vec<Value> {
    let mut totals: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for group in groups {
        let (count, newest) = totals.entry((text(&group["origin"]), text(&group["cause"]))).or_default();
        (*count, *newest) = (
            *count + group["count"].as_u64().unwrap_or(0),
            group["newest"].as_u64().unwrap_or(0).max(*newest),
        );
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    totals.into_iter().map(|((origin, cause), (count, newest))| json!({ "origin": origin, "cause": cause, "count": count, "newest": newest })).collect()
}
