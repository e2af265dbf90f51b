//! The destinations that the simulation uses, and what its clients know about them.

/// A destination or pattern, as a client writes it.
pub type Name = &'static str;

/// A queue to which a plan may give a delivery rate.
pub const PACED: Name = "/queue/q.paced";
/// A queue to which a plan may give a length limit.
pub const SHORT: Name = "/queue/q.short";
pub const NEWS: Name = "/topic/t.news";
pub const SPORT: Name = "/topic/t.sport";
pub const VIRTUAL_TOPIC: Name = "/topic/VirtualTopic.v";
pub const VIRTUAL_QUEUE: Name = "/queue/Consumer.A.VirtualTopic.v";
/// A queue with routes. They copy each message to [`NEWS`], and then go by its colour: 0 is dropped, 1
/// goes to [`PACED`] and 2 to [`SHORT`].
pub const ROUTED: Name = "/queue/routed";

pub const QUEUES: Name = "/queue/q.*";
pub const TOPICS: Name = "/topic/t.>";

/// The start of each dead-letter queue's name. The rest is `all`, or the request id of a plain topic
/// subscription, each of which has a dead-letter queue of its own.
pub const DEAD_PREFIX: Name = "/queue/dead.";
pub const DEAD_LETTERS: Name = "/queue/dead.>";

/// The value of a message's `colour` property, which selectors and routes look at.
pub type Colour = u8;
pub const COLOURS: Colour = 3;

/// The topics of each durable subscription, and the colour that its selector leaves out.
pub const DURABLES: [(Name, Option<Colour>); 2] = [(NEWS, None), (TOPICS, Some(0))];

pub fn is_topic(name: &str) -> bool {
    name.starts_with("/topic/")
}

/// Whether a subscription to `source`, which may be a pattern, gets the messages of `destination`.
pub fn covers(source: Name, destination: &str) -> bool {
    source.strip_suffix(['*', '>']).map_or(source == destination, |prefix| destination.starts_with(prefix))
}
