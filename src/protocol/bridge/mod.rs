//! A bridge, which is an ordinary STOMP client of another broker. What one broker delivers is sent to the
//! other, and is acknowledged when that one's receipt comes.
//!
//! Each destination has a connection of its own, since an error may end it.

mod backlog;
mod destination;
mod handler;

pub use backlog::BacklogSession;
pub use destination::{Bridge, Direction};
pub use handler::BridgeHandler;
