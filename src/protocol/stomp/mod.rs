//! The STOMP protocol: bytes to frames, frames to requests, and replies to bytes.

mod address;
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
mod spelling;
mod subscribe;
#[cfg(test)]
mod tests;
mod values;
mod write;

pub use codec::{Codec, DecodeError};
pub use fields::{Fields, LONGEST_NAME};
pub use foreign::{confirmed_by, delivery_ref_in, reason_of, write_foreign_headers};
pub use frame::{Command, Frame, Version};
pub use handshake::{HEALTH_CHECK, Hello, LINK, Welcome};
pub use message::MessageWriter;
pub use reply::{error_frame, write_receipt};
pub use request::Translator;
pub use send::has_meaning_on_send;
pub use values::parse_boolean;
pub use write::{FRAME_END, HeadWriter};
