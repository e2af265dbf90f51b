//! Starts and stops the tasks of links and bridges as the configuration changes.

use std::sync::Arc;

use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn_span};

use super::connector::Connector;
use super::retire;
use crate::model::{Kind, Request};
use crate::net::context::Context;

/// The tasks of all links and bridges. Dropping it ends them.
pub struct Connectors {
    context: Arc<Context>,
    running: Vec<(Connector, AbortOnDropHandle<()>)>,
    /// The latest connector of each bridge that has ever been configured. A retired topic's backlog crosses
    /// with its settings, also when the whole `[[bridge]]` has been removed.
    bridges: Vec<Connector>,
    /// The task that retires the topics which are no longer listed.
    retiring: Option<AbortOnDropHandle<()>>,
}

impl Connectors {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, running: Vec::new(), bridges: Vec::new(), retiring: None }
    }

    /// Makes `connectors` the ones that run. Those that have not changed stay connected.
    pub fn update(&mut self, connectors: &[Connector]) {
        self.retiring = None;
        self.running.retain(|(connector, _)| connectors.contains(connector));
        for connector in connectors {
            if self.running.iter().all(|(running, _)| running != connector) {
                // Make the topic's durable subscription now, so that a pushed topic's messages are kept even
                // while the other broker cannot be reached. A pulled topic's subscription collects nothing,
                // and lets `retire` find the topic once it is no longer listed.
                if let Some(bridge) =
                    connector.bridge.as_ref().filter(|it| it.destination.kind == Kind::Topic)
                {
                    let request = Request::new(bridge.register(), None);
                    self.context.engine.connect(connector.peer()).submit(vec![request], 0);
                }
                let task = connector.clone().run(self.context.clone());
                let task = self.spawn(task.instrument(warn_span!("remote", url = %connector.remote.url)));
                self.running.push((connector.clone(), task));
            }
        }
        let bridges = connectors.iter().filter(|connector| connector.bridge.is_some()).chain(&self.bridges);
        let bridges = bridges
            .unique_by(|connector| (&connector.url, connector.bridge.as_ref().map(|it| &it.client_id)));
        self.bridges = bridges.cloned().collect();
        let retiring =
            retire::unlisted_topics(connectors.to_vec(), self.bridges.clone(), self.context.clone());
        self.retiring = Some(self.spawn(retiring));
    }

    fn spawn(&self, task: impl Future + Send + 'static) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(self.context.connections.spawn(async { _ = task.await }))
    }
}
