//! The tools of an operator, against the broker and the files in `config/`.
//!
//! To run them: `cargo test -p stomp-spec-tests --test tools -- --include-ignored`.

#[path = "tools/curl.rs"]
mod curl;
#[path = "tools/monitoring.rs"]
mod monitoring;
#[path = "tools/tls.rs"]
mod tls;

#[allow(dead_code, reason = "shared with another test binary")]
#[path = "commands/run.rs"]
mod run;
#[allow(dead_code, reason = "shared with another test binary")]
#[path = "behaviour/support.rs"]
mod support;
