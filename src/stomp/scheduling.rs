//! The headers that make a job, and those of the scheduler's management destination.

use std::sync::Arc;

use super::Translator;
use super::fields::{Field, Fields, OptionalField, missing};
use crate::model::{
    Action, Count, Cron, Headers, JobFilter, JobId, JobKey, Listing, Refusal, Start, Step, Timestamp, Timing,
    TransactionName, Zone,
};

/// With no period the repeats come all at once, so a large number would flood the disk.
const MAX_REPEAT_WITHOUT_PERIOD: u64 = 1000;

/// A job stores each series that is under way.
const MAX_OVERLAPPING_SERIES: usize = 100;

const MANAGEMENT_PREFIXES: [&str; 5] = ["ACTION_", "job", "schedule", "AMQ_", "redelivery-"];

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Browse,
    Remove,
    RemoveAll,
}

impl Translator {
    /// The sender's job id, the timing, and the headers that gave them. `None` if the SEND is no job.
    pub(super) fn scheduling(
        &self,
        fields: &mut Fields,
        now: Timestamp,
    ) -> Result<Option<(Option<JobId>, Timing, Headers)>, Refusal> {
        let mut sent = Headers::default();
        let mut take = |name| fields.option(name).inspect(|field| sent.push(field.name, field.value));
        // The second spellings are RabbitMQ's and Artemis's.
        let delay = take("AMQ_SCHEDULED_DELAY").or(take("x-delay"));
        let time = take("AMQ_SCHEDULED_TIME").or(take("_AMQ_SCHED_DELIVERY"));
        let cron = take("AMQ_SCHEDULED_CRON");
        let (period, repeat) = (take("AMQ_SCHEDULED_PERIOD"), take("AMQ_SCHEDULED_REPEAT"));
        let (zone, id) = (take("schedule-timezone"), take("schedule-id"));
        fields.refuse_unknown(&["AMQ_SCHEDULE"])?;
        if delay.or(time).or(cron).or(period).or(repeat).is_none() {
            let advice =
                "Add AMQ_SCHEDULED_DELAY, AMQ_SCHEDULED_TIME, AMQ_SCHEDULED_PERIOD or AMQ_SCHEDULED_CRON.";
            return id
                .or(zone)
                .map_or(Ok(None), |field| Err(field.refuse("has no schedule to apply to", advice)));
        }
        if let (Some(time), Some(other)) = (time, cron) {
            return Err(
                time.refuse(format_args!("conflicts with {}", other.name), "Give only one of the two.")
            );
        }

        let period = period.duration()?.unwrap_or_default();
        // As in ActiveMQ, a delay of zero is no wait of its own, and leaves the first one to the period.
        let wait = delay.duration()?.filter(|delay| !delay.is_zero()).unwrap_or(period);
        let zone = zone.parse(Zone::parse, "Give a name such as Europe/Berlin or UTC.")?;
        let start = match (cron, time.instant()?) {
            (Some(cron), _) => {
                Start::Cron(parse_cron(cron, zone.unwrap_or_else(|| self.zone.clone()), now)?, wait)
            }
            // As in Artemis, a time wins over a delay unless it is zero.
            (None, Some(instant)) if instant != Timestamp::ZERO || delay.is_none() => Start::At(instant),
            (None, _) => Start::After(wait),
        };
        let count =
            repeat.parse(Count::parse, "Give the number of firings after the first, or -1 for ever.")?;
        let timing = Timing { start, period, repeat: count.unwrap_or(Count::Finite(0)) };
        repeat.map_or(Ok(()), |repeat| check_repeat(repeat, &timing, now))?;
        Ok(Some((job_id(id)?, timing, sent)))
    }

    pub(super) fn manage(
        &self,
        mut fields: Fields,
        transaction: Option<TransactionName>,
    ) -> Result<Action, Refusal> {
        let named = fields.option("AMQ_SCHEDULER_ACTION").ok_or_else(|| missing("AMQ_SCHEDULER_ACTION"))?;
        let operation = named.keyword(&[
            ("BROWSE", Operation::Browse),
            ("REMOVE", Operation::Remove),
            ("REMOVEALL", Operation::RemoveAll),
        ])?;
        let start = fields.either("ACTION_START_TIME", "AMQ_SCHEDULER_ACTION_START_TIME")?;
        let end = fields.either("ACTION_END_TIME", "AMQ_SCHEDULER_ACTION_END_TIME")?;
        // Java's Long.MAX_VALUE is how ActiveMQ's users leave a window open.
        let last = end.filter(|field| field.value.trim().parse() != Ok(i64::MAX)).instant()?;
        let filter = Box::new(JobFilter {
            permit: None,
            id: job_id(fields.either("scheduledJobId", "AMQ_SCHEDULED_ID")?)?,
            due: start.instant()?.unwrap_or(Timestamp::ZERO)..=last.unwrap_or(Timestamp::MAX),
            destination: fields
                .option("job-destination")
                .map(|field| field.pattern(self.connection))
                .transpose()?,
        });
        let listing = (operation == Operation::Browse).then(|| self.listing(&mut fields)).transpose()?;
        fields.refuse_unknown(&MANAGEMENT_PREFIXES)?;

        match (listing, filter.id.clone()) {
            (None, Some(id)) => Ok(Action::Step(Step::RemoveJob(id, filter), transaction)),
            (None, None) if operation == Operation::Remove && start.or(end).is_none() => Err(named
                .refuse("needs a scheduledJobId or a window of time", "To remove every job, use REMOVEALL.")),
            _ if transaction.is_some() => Err(named
                .refuse("cannot be part of a transaction", "Only the removal of one job by its id can be.")),
            (Some(listing), _) => Ok(Action::BrowseJobs(filter, Box::new(listing))),
            (None, None) => Ok(Action::RemoveJobs(filter)),
        }
    }

    fn listing(&self, fields: &mut Fields) -> Result<Listing, Refusal> {
        let cursor = |text: &str| JobKey::parse(text).ok_or("is not a cursor");
        let limit = fields.option("job-limit").number("Give a page size of at least 1.")?;
        Ok(Listing {
            reply_to: fields
                .option("reply-to")
                .ok_or_else(|| missing("reply-to"))?
                .target(self.connection)?,
            after: fields
                .option("job-after")
                .parse(cursor, "Give the job-cursor of the last reply that you saw.")?,
            limit: limit.map(std::num::NonZeroU64::get),
            end_marker: fields.option("browse-end").flag()?.unwrap_or(false),
        })
    }
}

fn job_id(field: Option<Field>) -> Result<Option<JobId>, Refusal> {
    let parser = |text: &str| match text.len() {
        1..=JobId::MAX_BYTES => Ok(JobId(text.into())),
        _ => Err(format!("is not 1 to {} bytes long", JobId::MAX_BYTES)),
    };
    field.parse(parser, "Give the job's id.")
}

fn parse_cron(field: Field, zone: Zone, now: Timestamp) -> Result<Arc<Cron>, Refusal> {
    let advice =
        "Give minute, hour, day, month and weekday, perhaps after seconds, such as '30 9 * * MON-FRI'.";
    let cron = Cron::parse(field.value, zone)
        .map_err(|error| field.refuse(format_args!("is not a cron expression ({error})"), advice))?;
    cron.match_after(now)
        .ok_or_else(|| field.refuse("never matches", "Check that the day exists in that month."))?;
    Ok(Arc::new(cron))
}

fn check_repeat(field: Field, timing: &Timing, now: Timestamp) -> Result<(), Refusal> {
    if timing.period.is_zero() && timing.repeat > Count::Finite(MAX_REPEAT_WITHOUT_PERIOD) {
        let advice =
            format!("Add AMQ_SCHEDULED_PERIOD, or repeat at most {MAX_REPEAT_WITHOUT_PERIOD} times.");
        return Err(field.refuse("needs an AMQ_SCHEDULED_PERIOD", advice));
    }
    let Start::Cron(cron, _) = &timing.start else { return Ok(()) };
    let advice =
        "A cron job already goes on for ever. REPEAT is the length of the series that each match starts.";
    let Count::Finite(repeat) = timing.repeat else {
        return Err(field.refuse("would start an endless series at each cron match", advice));
    };
    let mut matches = std::iter::successors(cron.match_after(now), |&last| cron.match_after(last));
    let length = timing.period.saturating_mul(repeat.try_into().unwrap_or(u32::MAX));
    let end = matches.next().unwrap_or(now) + length;
    match matches.take_while(|&start| start <= end).nth(MAX_OVERLAPPING_SERIES) {
        Some(_) => {
            Err(field.refuse(format_args!("makes over {MAX_OVERLAPPING_SERIES} series overlap"), advice))
        }
        None => Ok(()),
    }
}
