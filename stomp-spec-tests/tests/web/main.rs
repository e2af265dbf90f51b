//! All that the broker serves over HTTP, and the rights that hold on every front end. Each test has a
//! broker of its own.

mod admin;
mod http;
mod large_bodies;
mod monitoring;
mod passwords;
mod permissions;
mod reload;
mod rest;
mod safety;
mod socket;
mod websocket;

#[allow(dead_code, reason = "shared with another test binary")]
#[path = "../commands/run.rs"]
mod run;
#[allow(dead_code, reason = "shared with another test binary")]
#[path = "../spec/server.rs"]
mod server;
#[allow(unused, reason = "shared with another test binary")]
#[path = "../messaging/steps.rs"]
mod steps;
#[allow(dead_code, reason = "shared with another test binary")]
#[path = "../behaviour/support.rs"]
mod support;
