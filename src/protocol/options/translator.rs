//! The settings that a connection's options are read with.

use std::sync::Arc;

use crate::model::{ConnectionId, Zone};

/// Turns one client's options into actions. Its methods are in the files for each subject, such as `send.rs`.
pub struct Translator {
    pub connection: ConnectionId,
    pub client_id: Option<Arc<str>>,
    /// The rate limit for subscriptions that give no `consumerMaxRate` of their own.
    pub max_rate: Option<f64>,
    /// The time zone for cron expressions that give no `schedule-timezone`.
    pub zone: Zone,
}
