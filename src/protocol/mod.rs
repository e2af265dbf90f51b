//! The wire protocols. Each turns bytes into requests and replies into bytes, and touches no socket.
//!
//! A protocol implements [`Handshake`] for a connection's login, and [`Session`] for all that follows.
//! `net` drives both. To serve a new protocol, give it a folder here and a line in `server/listeners.rs`.

pub mod activemq;
pub mod bridge;
mod errors;
mod handshake;
mod input;
pub mod link;
pub mod options;
mod output;
mod session;
pub mod stomp;

pub use errors::describe;
pub use handshake::{Handshake, HeartbeatIntervals, Login, LoginError, Opening};
use input::take_body;
pub use output::Output;
pub use session::{DecodeError, Session};
