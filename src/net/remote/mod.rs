//! Dials the links and bridges of the configuration, and keeps them connected.

mod backlog;
mod connector;
mod connectors;
mod retire;

pub use connector::{Connector, ConnectorTls};
pub use connectors::Connectors;
