//! Plain data that the other modules pass to each other.

mod cron;
mod destination;
mod headers;
mod id;
mod job;
mod limits;
mod message;
mod policy;
mod reply;
mod request;
mod role;
mod route;
mod storage;
mod subscription;
mod time;

pub use cron::*;
pub use destination::*;
pub use headers::*;
pub use id::*;
pub use job::*;
pub use limits::*;
pub use message::*;
pub use policy::*;
pub use reply::*;
pub use request::*;
pub use role::*;
pub use route::*;
pub use storage::*;
pub use subscription::*;
pub use time::*;

/// All that the configuration tells the broker.
#[derive(Debug, Default)]
pub struct Rules {
    pub limits: Limits,
    pub policies: Policies,
    pub routes: Routes,
}
