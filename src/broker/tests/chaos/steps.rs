//! What may happen next, and how often.

use proptest::option::weighted;
use proptest::prelude::*;

pub const WORKERS: usize = 3;
const COLOURS: u8 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub persistent: bool,
    /// Selectors choose by this. A group has one colour, since a selector may otherwise split it.
    pub colour: u8,
    pub group: Option<u8>,
    pub priority: u8,
    pub last_value: Option<u8>,
    pub lifetime: Option<u64>,
    /// More than a queue that is short of memory keeps of what consumers give back.
    pub is_large: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Taste {
    pub colour: Option<u8>,
    pub exclusive: bool,
    pub prefetch: usize,
}

#[derive(Clone, Debug)]
pub enum Step {
    Send(Letter),
    Schedule {
        delay: u64,
        own_id: bool,
    },
    /// Sends two messages in a transaction.
    SendPair,
    Ack,
    Nack(u64),
    /// Acknowledges in a transaction, and aborts it.
    Abort,
    /// Another worker takes its place.
    HangUp(Taste),
    Browse,
    Sync,
    Wait(u64),
    Crash {
        synced: bool,
    },
}

prop_compose! {
    fn letter()(
        persistent in prop::bool::weighted(0.6),
        colour in 0..COLOURS,
        group in weighted(0.7, 0..5_u8),
        priority in prop::sample::select(&[1, 4, 4, 4, 9]),
        last_value in weighted(0.15, 0..2_u8),
        lifetime in weighted(0.2, 1..80_u64),
        is_large in prop::bool::weighted(0.15),
    ) -> Letter {
        let colour = group.map_or(colour, |group| group % COLOURS);
        Letter { persistent, colour, group, priority, last_value, lifetime, is_large }
    }
}

prop_compose! {
    pub fn taste()(
        colour in weighted(0.4, 0..COLOURS),
        exclusive in prop::bool::weighted(0.1),
        prefetch in 1..6_usize,
    ) -> Taste {
        Taste { colour, exclusive, prefetch }
    }
}

pub fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        18 => letter().prop_map(Step::Send),
        3 => (0..40_u64, any::<bool>()).prop_map(|(delay, own_id)| Step::Schedule { delay, own_id }),
        2 => Just(Step::SendPair),
        10 => Just(Step::Ack),
        8 => (0..20_u64).prop_map(Step::Nack),
        1 => Just(Step::Abort),
        3 => taste().prop_map(Step::HangUp),
        1 => Just(Step::Browse),
        20 => Just(Step::Sync),
        6 => (1..10_u64).prop_map(Step::Wait),
        // Long enough for another sweep for expired messages.
        1 => Just(Step::Wait(1000)),
        1 => any::<bool>().prop_map(|synced| Step::Crash { synced }),
    ]
}
