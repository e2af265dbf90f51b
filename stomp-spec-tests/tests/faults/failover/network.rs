//! A network namespace for the database, with a cable to it for each broker.

use std::process::Command;

use crate::run::Run;

pub struct Network {
    pub namespace: String,
    subnet: u32,
}

fn ip(arguments: &str) {
    Command::new("ip").args(arguments.split(' ')).succeeds();
}

impl Network {
    pub fn new(cables: usize) -> Self {
        let id = std::process::id();
        let network = Self { namespace: format!("stomp{id}"), subnet: id % 256 };
        let namespace = &network.namespace;
        ip(&format!("netns add {namespace}"));
        for cable in 0..cables {
            ip(&format!("link add {namespace}-{cable} type veth peer name far{cable} netns {namespace}"));
            ip(&format!("address add {}/30 dev {namespace}-{cable}", network.address(4 * cable + 1)));
            ip(&format!("-netns {namespace} address add {}/30 dev far{cable}", network.far_end(cable)));
            ip(&format!("link set {namespace}-{cable} up"));
            network.plug(cable, true);
        }
        network
    }

    pub fn far_end(&self, cable: usize) -> String {
        self.address(4 * cable + 2)
    }

    /// At the far end, so that our route stays, and its packets vanish.
    pub fn plug(&self, cable: usize, is_in: bool) {
        ip(&format!("-netns {} link set far{cable} {}", self.namespace, if is_in { "up" } else { "down" }));
    }

    /// From the range that is set aside for tests of networks.
    fn address(&self, host: usize) -> String {
        format!("198.18.{}.{host}", self.subnet)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["netns", "delete", &self.namespace]).status();
    }
}
