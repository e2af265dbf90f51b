//! The headers by which SEND, SUBSCRIBE and NACK set retries and the dead-letter queue.

use super::fields::{Fields, has_prefix};
use super::values::OptionalField;
use crate::model::{DeadLetterQueue, Headers, LONGEST_DURATION, Redelivery, RequestError};

const NAMES: [&str; 8] = [
    "redelivery-delay",
    "redelivery-multiplier",
    "redelivery-max-delay",
    "redelivery-limit",
    "redelivery-jitter",
    "redelivery-ordered",
    "redelivery-on-abort",
    "dead-letter-to",
];

impl Fields<'_> {
    /// Takes the `redelivery-*` headers and `dead-letter-to`, and copies them to `kept`.
    pub fn redelivery(&mut self, kept: &mut Headers) -> Result<Redelivery, RequestError> {
        let [delay, multiplier, max_delay, limit, jitter, ordered, on_abort, dead_letter] =
            NAMES.map(|name| self.option(name).inspect(|field| kept.push(field.name, field.value)));
        // Look for typos only in names with hyphens, since ActiveMQ adds `redeliveryDelay` to its retries.
        self.iter()
            .filter(|field| has_prefix(field.name, "redelivery-") || has_prefix(field.name, "dead-letter-"))
            .try_for_each(|field| field.refuse_near_miss(&NAMES))?;
        Ok(Redelivery {
            delay: delay.given().duration()?,
            multiplier: multiplier.given().parse(Redelivery::parse_multiplier, "1 keeps the wait fixed.")?,
            // In ActiveMQ's redelivery policy, -1 is no cap.
            max_delay: if max_delay.number("") == Ok(Some(-1)) {
                Some(LONGEST_DURATION)
            } else {
                max_delay.given().duration()?
            },
            limit: limit.given().count("Give the number of retries, or -1 for no limit.")?,
            jitter: jitter.given().parse(Redelivery::parse_jitter, "0.2 spreads waits by 20% each way.")?,
            ordered: ordered.flag()?,
            on_abort: on_abort.flag()?,
            dead_letter: dead_letter
                .given()
                .parse(DeadLetterQueue::parse, "Name a queue, such as /queue/DLQ.{name}.")?,
        })
    }

    /// Fills in the dead-letter queue from RabbitMQ's headers, and returns whether it did. They name
    /// a queue only with the default exchange, whose name is empty and whose routing keys are queues.
    pub fn rabbitmq_dead_letter_queue(&mut self, settings: &mut Redelivery, kept: &mut Headers) -> bool {
        let names @ [exchange, key] = ["x-dead-letter-exchange", "x-dead-letter-routing-key"];
        if settings.dead_letter.is_some() || !self.peek(exchange).is_some_and(|field| field.value.is_empty())
        {
            return false;
        }
        let queue = self.peek(key).given().filter(|field| !field.value.contains('{'));
        settings.dead_letter =
            queue.and_then(|field| DeadLetterQueue::parse(&format!("/queue/{}", field.value)).ok());
        if settings.dead_letter.is_some() {
            names
                .iter()
                .filter_map(|name| self.option(name))
                .for_each(|field| kept.push(field.name, field.value));
        }
        settings.dead_letter.is_some()
    }
}
