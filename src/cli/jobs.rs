//! `jobs`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::admin::Common;
use super::output::{self, Column, body, text, time};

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
