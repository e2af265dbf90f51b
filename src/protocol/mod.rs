//! The wire protocols. Each turns bytes into requests and replies into bytes, and touches no socket.

pub mod activemq;
pub mod stomp;
