//! `queues`, `jobs` and `dlq`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::client::{Client, Remote};
use super::output::{self, Column, age, body, say, text, time};

const PAGE: usize = 1000;

#[derive(clap::Args)]
struct Common {
    /// Print a line of JSON for each row
    #[arg(long, global = true)]
    json: bool,
    /// List at most this many
    #[arg(long, default_value_t = 100, global = true)]
    limit: usize,
    /// Do not ask before deleting
    #[arg(short, long, global = true)]
    yes: bool,
    #[command(flatten)]
    remote: Remote,
}

struct Admin {
    client: Client,
    json: bool,
    limit: usize,
    yes: bool,
}

type Parameters<'a> = [(&'a str, Option<&'a str>)];

impl Common {
    fn connect(self) -> Result<Admin> {
        Ok(Admin { client: self.remote.client()?, json: self.json, limit: self.limit, yes: self.yes })
    }
}

impl Admin {
    /// Follows `next` until there are `limit` items, or no more.
    async fn collect(&self, path: &str, parameters: &Parameters<'_>, limit: usize) -> Result<Vec<Value>> {
        let (progress, mut items, mut from) = (output::count_so_far("Reading"), Vec::new(), None::<String>);
        loop {
            let size = limit.saturating_sub(items.len()).min(PAGE).to_string();
            let mut page = self
                .client
                .get(path, &[parameters, &[("from", from.as_deref()), ("limit", Some(&size))]].concat())
                .await?;
            items.extend(page["items"].as_array_mut().into_iter().flat_map(std::mem::take));
            progress.set_position(items.len() as u64);
            from = page["next"].as_str().map(Into::into);
            if from.is_none() || items.len() >= limit {
                return Ok(items);
            }
        }
    }

    async fn list(
        &self,
        path: &str,
        parameters: &Parameters<'_>,
        columns: &[Column],
        if_none: &str,
    ) -> Result<()> {
        let whole_bodies = self.json.then(|| u32::MAX.to_string());
        let mut rows = self
            .collect(
                path,
                &[parameters, &[("body_bytes", whole_bodies.as_deref())]].concat(),
                self.limit.saturating_add(1),
            )
            .await?;
        self.show(&mut rows, columns, if_none)
    }

    fn show(&self, rows: &mut Vec<Value>, columns: &[Column], if_none: &str) -> Result<()> {
        let has_more = rows.len() > self.limit;
        rows.truncate(self.limit);
        output::rows(rows, columns, self.json, if_none)?;
        if has_more {
            eprintln!("There are more. --limit raises the number.");
        }
        Ok(())
    }

    /// Posts a request, and follows it by a number at `gauge` that falls as it goes.
    async fn work(
        &self,
        path: &str,
        request: Value,
        gauge: (&str, &Parameters<'_>, &str),
        verb: &str,
    ) -> Result<()> {
        let read_gauge =
            async || anyhow::Ok(self.client.get(gauge.0, gauge.1).await?[gauge.2].as_u64().unwrap_or(0));
        let start = read_gauge().await?;
        let progress = output::share_of(start, "Working");
        let follow = async {
            loop {
                tokio::time::sleep(Duration::from_millis(300)).await;
                read_gauge()
                    .await
                    .into_iter()
                    .for_each(|left| progress.set_position(start.saturating_sub(left)));
            }
        };
        let result = tokio::select! {
            result = self.client.post(path, request) => result?,
            never = follow => never,
        };
        drop(progress);
        self.report(&result, verb)
    }

    fn report(&self, result: &Value, verb: &str) -> Result<()> {
        match result["skipped"].as_u64() {
            _ if self.json => output::say_json(result),
            Some(skipped @ 1..) => say(format_args!(
                "{verb} {}. Left {skipped} that have no origin to return to.",
                result["count"]
            )),
            _ => say(format_args!("{verb} {}.", result["count"])),
        }
    }

    async fn dispose(&self, action: &str, selection: Value, verb: &str) -> Result<()> {
        let queue = text(&selection["queue"]);
        self.work(
            &format!("messages/{action}"),
            selection,
            ("queue", &[("queue", Some(&queue))], "size"),
            verb,
        )
        .await
    }
}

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

#[derive(clap::Args)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<JobAction>,
    /// Only jobs for this destination or pattern
    #[arg(long, global = true)]
    destination: Option<String>,
    /// Only jobs that are due from this instant on, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "INSTANT", global = true)]
    start: Option<String>,
    /// Only jobs that are due up to this instant
    #[arg(long, value_name = "INSTANT", global = true)]
    end: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum JobAction {
    /// Cancel one job, or all that match the filters
    Cancel {
        id: Option<String>,
        /// Every job, if there is no id and no filter
        #[arg(long)]
        all: bool,
    },
    /// Fire a job now
    Run { id: String },
    /// Change when a job fires next
    Reschedule {
        id: String,
        /// Such as 2030-01-31T09:00:00Z
        instant: String,
    },
}

const JOB_COLUMNS: [Column; 5] = [
    ("ID", |row| text(&row["id"])),
    ("DUE", |row| time(&row["due"])),
    ("DESTINATION", |row| text(&row["destination"])),
    ("REPEATS", |row| {
        let period =
            humantime::format_duration(Duration::from_millis(row["period_ms"].as_u64().unwrap_or(0)));
        match (row["cron"].as_str(), row["repeat"].as_i64()) {
            (Some(cron), _) => format!("{cron} {}", text(&row["timezone"])),
            (_, Some(-1)) => format!("every {period}"),
            (_, Some(count @ 1..)) => format!("every {period}, {count} more"),
            _ => String::new(),
        }
    }),
    ("BODY", body),
];

impl Jobs {
    pub async fn run(self) -> Result<()> {
        let Self { action, destination, start, end, common } = self;
        let admin = common.connect()?;
        match action {
            None => {
                let filters = [
                    ("destination", destination.as_deref()),
                    ("start", start.as_deref()),
                    ("end", end.as_deref()),
                ];
                admin.list("jobs", &filters, &JOB_COLUMNS, "No jobs.").await
            }
            Some(JobAction::Cancel { id, all }) => {
                let is_filtered = destination.is_some() || start.is_some() || end.is_some();
                ensure!(id.is_some() || is_filtered || all, "say which jobs: an id, a filter, or --all");
                output::confirm(
                    if is_filtered { "Cancel all matching jobs?" } else { "Cancel all jobs?" },
                    admin.yes || id.is_some(),
                )?;
                let request =
                    json!({ "id": id, "destination": destination, "start": start, "end": end, "all": all });
                admin.work("jobs/cancel", request, ("overview", &[], "jobs"), "Cancelled").await
            }
            Some(JobAction::Run { id }) => {
                admin.report(&admin.client.post("jobs/run", json!({ "id": id })).await?, "Fired")
            }
            Some(JobAction::Reschedule { id, instant }) => admin.report(
                &admin.client.post("jobs/reschedule", json!({ "id": id, "due": instant })).await?,
                "Rescheduled",
            ),
        }
    }
}

#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    action: Option<DlqAction>,
    /// The dead-letter queue
    #[arg(long, default_value = "/queue/ActiveMQ.DLQ", global = true)]
    queue: String,
    /// Only letters from this destination, such as /queue/orders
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
                "No dead letters.",
            ),
            Some(DlqAction::List) => {
                admin.list("messages", &filters, &LETTER_COLUMNS, "No dead letters.").await
            }
            Some(DlqAction::Replay(letters)) => {
                admin.dispose("replay", selection(letters)?, "Replayed").await
            }
            Some(DlqAction::Delete(letters)) => {
                let selection = selection(letters)?;
                output::confirm(&format!("Delete these letters from {queue}?"), admin.yes)?;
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
