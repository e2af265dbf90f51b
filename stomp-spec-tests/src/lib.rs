//! Drives the stompede binary from outside, as its users do.
//!
//! [`Broker`] is a running process, and [`Launch`] says how to start one. [`Client`] is a blocking
//! connection that exchanges [`Frame`]s. None of them shares code with the broker, so a fault in
//! its codec cannot cancel itself out here.
//!
//! Nothing returns an error: whatever goes wrong panics, and so fails the test that caused it.

mod broker;
mod client;
mod frame;
mod launch;
mod process;

use std::time::Duration;

pub use broker::Broker;
pub use client::Client;
pub use frame::{Frame, Version};
pub use launch::{Launch, binary, stompede};

/// How long to wait for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
