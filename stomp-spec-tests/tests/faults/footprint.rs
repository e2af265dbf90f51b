//! What a running broker takes of its machine, as Linux tells it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stomp_spec_tests::Broker;

pub const MIB: u64 = 1 << 20;

/// Resident memory, in bytes.
pub fn memory(broker: &Broker) -> u64 {
    status_bytes(broker, "VmRSS:")
}

fn status_bytes(broker: &Broker, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(key)).expect("the broker has exited");
    value.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// The bytes that it has caused to be written to a disk. Writes to a file system in memory do not count.
pub fn written(broker: &Broker) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", broker.pid())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
}

pub fn descriptors(broker: &Broker) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count() as u64
}

/// The bytes that the data directory has been allotted, without the reserve, which has a bound of its own.
pub fn disk(broker: &Broker) -> u64 {
    allotted(&broker.data_dir()).saturating_sub(allotted(&broker.data_dir().join("db/reserve")))
}

/// A file that the broker deletes meanwhile counts for nothing.
fn allotted(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let own = fs::metadata(path).map_or(0, |metadata| metadata.blocks() * 512);
    own + entries.map(|entry| allotted(&entry.path())).sum::<u64>()
}
