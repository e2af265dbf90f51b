//! The broker's rules, on a clock that the test moves and a store that the test runs.

mod chaos;
mod groups;
mod model;
mod queues;
mod rate;
mod redelivery;
mod schedule;
mod sim;
