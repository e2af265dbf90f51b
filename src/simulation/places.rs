//! The destinations of the simulation, and what clients know of them.

pub type Name = &'static str;

/// It may have a rate.
pub const PACED: Name = "/queue/q.paced";
/// It may have a length limit.
pub const SHORT: Name = "/queue/q.short";
pub const NEWS: Name = "/topic/t.news";
pub const SPORT: Name = "/topic/t.sport";
pub const VIRTUAL_TOPIC: Name = "/topic/VirtualTopic.v";
pub const VIRTUAL_QUEUE: Name = "/queue/Consumer.A.VirtualTopic.v";
/// Copies to [`NEWS`], and then by colour: 0 is dropped, 1 goes to [`PACED`] and 2 to [`SHORT`].
pub const ROUTED: Name = "/queue/routed";

pub const QUEUES: Name = "/queue/q.*";
pub const TOPICS: Name = "/topic/t.>";

/// Followed by `all`, or by the number of the plain topic subscription that has it to itself.
pub const DEAD_PREFIX: Name = "/queue/dead.";
pub const DEAD_LETTERS: Name = "/queue/dead.>";

pub type Colour = u8;
pub const COLOURS: Colour = 3;

/// The topics of each durable subscription, and the colour that its selector leaves out.
pub const DURABLES: [(Name, Option<Colour>); 2] = [(NEWS, None), (TOPICS, Some(0))];

pub fn is_topic(name: &str) -> bool {
    name.starts_with("/topic/")
}

/// Whether a subscription to `source` hears of `destination`.
pub fn covers(source: Name, destination: &str) -> bool {
    source.strip_suffix(['*', '>']).map_or(source == destination, |prefix| destination.starts_with(prefix))
}
