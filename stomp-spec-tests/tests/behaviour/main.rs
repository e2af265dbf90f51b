//! What stompede promises beyond the specifications. Each test has a broker of its own.
//!
//! A busy machine can make anything late, so these tests assert order and "never early". To show
//! that a wait is short, they set the alternative to an hour. To show that a message does not
//! come, they send a marker behind it.

mod acknowledgement;
mod configuration;
mod connection;
mod cron;
mod dead_letters;
mod destinations;
mod durability;
mod expiry;
mod heart_beats;
mod limits;
mod lost_consumers;
mod management;
mod messages;
mod ordered;
mod paging;
mod program;
mod rate;
mod redelivery;
mod scheduling;
mod story;
mod support;
mod transactions;

mod users;
mod wire;
