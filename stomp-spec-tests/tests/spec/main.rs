//! What STOMP 1.0, 1.1 and 1.2 ask of a server. Nothing here is particular to stompede, so
//! `STOMP_BROKER=host:port` can point these tests at another broker.

mod acknowledgement;
mod connecting;
mod errors;
mod frames;
mod heart_beats;
mod messages;
mod receipts;
mod server;
mod subscriptions;
mod transactions;
