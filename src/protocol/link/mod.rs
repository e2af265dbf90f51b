//! The protocol of a link between two brokers. It logs in as STOMP does and uses STOMP's frames, which are the
//! same in both directions.
//!
//! | Frame | Body |
//! |---|---|
//! | SEND to `message` | The message as the store encodes it |
//! | RECEIPT | None. It confirms that message and all before it |
//! | SEND to `signal` | A [`Signal`](crate::model::Signal) as JSON |

mod accept;
mod handler;
mod message;

pub use accept::ClientOrLink;
pub use handler::LinkHandler;
