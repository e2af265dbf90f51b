//! The STOMP protocol: bytes to frames, frames to requests, and replies to bytes.
//!
//! `server` and `client` are the two sides of the login, and `session` is the connection after it. `codec`
//! decodes frames, and `request` hands each to the file for its command, such as `send` or `subscribe`.

mod address;
mod client;
mod codec;
mod durable;
mod fields;
mod foreign;
mod frame;
mod handshake;
mod ignored;
mod message;
mod parse;
mod redelivery;
mod reply;
mod request;
mod scheduling;
mod send;
mod server;
mod session;
mod spelling;
mod subscribe;
#[cfg(test)]
mod tests;
mod translator;
mod values;
mod write;

pub use client::{ClientHandshake, ConnectOptions};
pub use codec::Codec;
pub use fields::{Fields, LONGEST_NAME};
pub use foreign::{confirmed_by, delivery_ref_in, reason_of, write_foreign_headers};
pub use frame::{Command, Frame, Version};
pub use handshake::{Connect, Connected, HEALTH_CHECK};
#[cfg(any(test, fuzzing))]
pub use message::MessageWriter;
pub use reply::{error_frame, write_receipt};
pub use send::has_meaning_on_send;
pub use server::{ServerHandler, ServerHandshake};
pub use session::{FrameHandler, StompSession};
pub use translator::Translator;
pub use values::parse_boolean;
pub use write::{FRAME_END, HeadWriter};
