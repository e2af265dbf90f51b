//! Listing, cancelling, running and rescheduling jobs.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Content, DEFAULT_BODY_BYTES, instant, report};
use crate::model::{
    Blame, Count, Destination, Job, JobFilter, JobId, JobKey, Order, Outcome, Pattern, Refusal, Report,
    Timestamp,
};
use crate::web::failure::{Params, Payload, Problem};
use crate::web::visit::Visitor;
use crate::web::{App, Failure};

const LARGEST_PAGE: usize = 1000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list))
        .routes(routes!(cancel))
        .routes(routes!(run))
        .routes(routes!(reschedule))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    id: Option<String>,
    /// A destination or pattern.
    destination: Option<String>,
    /// The earliest due time: epoch milliseconds or RFC 3339.
    start: Option<String>,
    /// The latest.
    end: Option<String>,
    /// The `next` of the last page.
    from: Option<String>,
    /// By default 50, and at most 1,000.
    limit: Option<usize>,
    /// How much of each body to show. By default 1,024.
    body_bytes: Option<usize>,
}

fn filter(
    id: Option<&str>,
    destination: Option<&str>,
    start: Option<&str>,
    end: Option<&str>,
) -> Result<JobFilter, Refusal> {
    let pattern = |text| {
        Destination::parse(text, None).map(Pattern).map_err(|problem| {
            Refusal::header("destination", text, problem, "Give a destination or a pattern.")
        })
    };
    Ok(JobFilter {
        id: id.map(|id| JobId(id.into())),
        due: start.map_or(Ok(Timestamp::ZERO), |text| instant("start", text))?
            ..=end.map_or(Ok(Timestamp::MAX), |text| instant("end", text))?,
        destination: destination.map(pattern).transpose()?,
        permit: None,
    })
}

#[derive(Serialize, ToSchema)]
struct JobPage {
    /// Soonest first.
    items: Vec<JobView>,
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct JobView {
    id: String,
    /// Its next firing.
    due: u64,
    period_ms: u64,
    /// The firings that follow the next in its series. -1 is for ever.
    repeat: i64,
    cron: Option<String>,
    timezone: Option<String>,
    #[serde(flatten)]
    content: Content,
}

impl JobView {
    fn of(job: &Job, body_bytes: usize) -> Self {
        let (timetable, due) = (&job.timetable, job.timetable.due());
        let recurrence = timetable.recurrence.as_deref();
        let next = timetable
            .series
            .iter()
            .chain(recurrence.map(|recurrence| &recurrence.next))
            .find(|series| series.due == due);
        Self {
            id: job.id.0.to_string(),
            due: due.millis(),
            period_ms: timetable.period.as_millis() as u64,
            repeat: if let Some(Count::Finite(count)) = next.map(|series| series.repeat) {
                count.try_into().unwrap_or(i64::MAX)
            } else {
                -1
            },
            cron: recurrence.map(|recurrence| recurrence.cron.text().into()),
            timezone: recurrence.map(|recurrence| recurrence.cron.zone().name().into()),
            content: Content::of(&job.message, body_bytes),
        }
    }
}

/// List jobs
#[utoipa::path(get, path = "/jobs", tag = "jobs", params(Listing), responses((status = OK, body = JobPage), (status = "4XX", body = Problem)))]
async fn list(visitor: Visitor, Params(request): Params<Listing>) -> Result<Json<JobPage>, Failure> {
    let key = |text: &str| {
        JobKey::parse(text).ok_or_else(|| {
            Refusal::header("from", text, "is not a cursor", "Give the next of the last page.")
        })
    };
    let order = Order::ListJobs {
        filter: filter(
            request.id.as_deref(),
            request.destination.as_deref(),
            request.start.as_deref(),
            request.end.as_deref(),
        )?,
        after: request.from.as_deref().map(key).transpose()?,
        limit: request.limit.unwrap_or(50).clamp(1, LARGEST_PAGE),
    };
    let (jobs, next) = report!(visitor.order(order).await?, Report::Jobs(jobs, next) => (jobs, next));
    let items =
        jobs.iter().map(|job| JobView::of(job, request.body_bytes.unwrap_or(DEFAULT_BODY_BYTES))).collect();
    Ok(Json(JobPage { items, next: next.map(|key| key.to_string()) }))
}

/// The jobs that match all that is given.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    id: Option<String>,
    destination: Option<String>,
    start: Option<String>,
    end: Option<String>,
    /// Needed if nothing else is given.
    #[serde(default)]
    all: bool,
}

#[derive(Serialize, ToSchema)]
struct Affected {
    count: u64,
}

impl From<Outcome> for Affected {
    fn from(outcome: Outcome) -> Self {
        Self { count: if let Outcome::Jobs(count) = outcome { count } else { 0 } }
    }
}

/// Cancel jobs
#[utoipa::path(post, path = "/jobs/cancel", tag = "jobs", responses((status = OK, body = Affected), (status = "4XX", body = Problem)))]
async fn cancel(
    visitor: Visitor,
    Payload(request): Payload<Cancellation>,
) -> Result<Json<Affected>, Failure> {
    let filter = filter(
        request.id.as_deref(),
        request.destination.as_deref(),
        request.start.as_deref(),
        request.end.as_deref(),
    )?;
    if filter == JobFilter::default() && !request.all {
        return Err(Refusal::new(
            "the request does not say which jobs",
            "Give an id, a destination, a start or an end, or \"all\": true.",
        )
        .into());
    }
    let outcome = visitor.act("cancel jobs", &request, Order::CancelJobs(filter)).await?;
    match &request.id {
        Some(id) => found(id, outcome),
        None => Ok(Json(outcome.into())),
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OneJob {
    id: String,
}

/// Fire a job now
///
/// If that was to be its last firing, the job ends. Any other keeps its schedule.
#[utoipa::path(post, path = "/jobs/run", tag = "jobs", responses((status = OK, body = Affected), (status = "4XX", body = Problem)))]
async fn run(visitor: Visitor, Payload(job): Payload<OneJob>) -> Result<Json<Affected>, Failure> {
    found(&job.id, visitor.act("run a job", &job, Order::RunJob(JobId(job.id.as_str().into()))).await?)
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTime {
    id: String,
    /// Epoch milliseconds or RFC 3339.
    due: String,
}

/// Change when a job fires next
///
/// Its repeats follow from then, and a cron job goes on with its first match after that.
#[utoipa::path(post, path = "/jobs/reschedule", tag = "jobs", responses((status = OK, body = Affected), (status = "4XX", body = Problem)))]
async fn reschedule(visitor: Visitor, Payload(job): Payload<NewTime>) -> Result<Json<Affected>, Failure> {
    let order = Order::RescheduleJob(JobId(job.id.as_str().into()), instant("due", &job.due)?);
    found(&job.id, visitor.act("reschedule a job", &job, order).await?)
}

fn found(id: &str, outcome: Outcome) -> Result<Json<Affected>, Failure> {
    match Affected::from(outcome) {
        Affected { count: 0 } => {
            Err(Refusal::header("job", id, "does not exist", "It may have fired for the last time.")
                .blaming(Blame::Missing)
                .into())
        }
        affected => Ok(Json(affected)),
    }
}
