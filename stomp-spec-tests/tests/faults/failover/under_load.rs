//! No failover breaks a promise, whatever its cause.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use stomp_spec_tests::{Launch, Postgres, poll};

use super::network::Network;
use super::{Node, on_database};
use crate::trial::{Trial, setting, wait_a_moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    Partition,
    /// The broker may outlast this and the next, so a clean stop follows them.
    DatabaseCrash,
    BrokenConnections,
}

const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Freeze, Fault::Partition, Fault::DatabaseCrash, Fault::BrokenConnections];

struct Pair {
    nodes: [Node; 2],
    active: usize,
    address: SocketAddr,
    postgres: Postgres,
    network: Network,
}

impl Pair {
    fn start() -> Self {
        let network = Network::new(2);
        let postgres = Postgres::start_under(&["ip", "netns", "exec", &network.namespace], "*");
        // With little memory, backlogs are read back from the database.
        let launch = |cable| {
            on_database(&postgres.url_at(&network.far_end(cable))).args(&["--limits-queue-memory", "8MiB"])
        };
        let mut nodes = [0, 1].map(|cable| Node::start(launch(cable)));
        let (active, address) = poll("a broker to be active", || {
            (0..2).find_map(|index| Some((index, nodes[index].new_turn()?)))
        });
        Self { nodes, active, address, postgres, network }
    }

    /// Returns how long the standby took.
    fn fail_over(&mut self, fault: Fault, random: &mut Rng) -> Duration {
        let old = self.active;
        match fault {
            Fault::DatabaseCrash => {
                self.postgres.crash();
                self.postgres.start_again();
                std::thread::sleep(Duration::from_millis(random.u64(..600)));
            }
            Fault::BrokenConnections => (0..10).for_each(|_| {
                self.postgres.ask("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app' AND state = 'active'");
            }),
            _ => {}
        }
        wait_a_moment(random);
        let Node { process, seen, .. } = &self.nodes[1 - old];
        let is_there =
            || process.log_from(*seen).contains("standing by") || process.address_since(*seen).is_some();
        poll("a standby", || is_there().then_some(()));
        let began = Instant::now();
        match fault {
            Fault::Kill => self.nodes[old].process.kill(),
            Fault::Freeze => self.nodes[old].process.signal(Signal::STOP),
            Fault::Partition => self.network.plug(old, false),
            _ => self.nodes[old].process.signal(Signal::TERM),
        }
        self.active = 1 - old;
        self.address = poll("the standby to take over", || self.nodes[self.active].new_turn());
        let took = began.elapsed();
        match fault {
            Fault::Freeze => self.nodes[old].process.signal(Signal::CONT),
            Fault::Partition => self.network.plug(old, true),
            _ => {
                let status = self.nodes[old].process.await_exit();
                assert!(status.success() || fault != Fault::BrokenConnections, "{status}");
                self.nodes[old].start_again();
            }
        }
        took
    }
}

#[test]
#[ignore = "needs Debian's postgresql, and root and iproute2 for a network namespace"]
fn nothing_confirmed_is_lost_in_a_failover() {
    let (mut pair, mut trial) = (Pair::start(), Trial::new(Launch::bare()));
    let mut slowest = BTreeMap::<Fault, Duration>::new();
    for fault in FAULTS.into_iter().cycle().take(setting("FAILOVER_ROUNDS", 5) as usize) {
        trial.round_at(pair.address, |random| {
            let longest = slowest.entry(fault).or_default();
            *longest = pair.fail_over(fault, random).max(*longest);
        });
    }
    trial.finish_at(pair.address);
    println!("the slowest takeovers: {slowest:?}");
}
