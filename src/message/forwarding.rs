//! What a message carries while it is forwarded between linked brokers.
//!
//! The JSON of these types goes into the store and into exports, so their fields are a format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Identifies one run of one broker. It is random, and has 48 bits, which any JSON tool reads exactly.
pub type RunId = u64;

/// The name by which linked brokers know a broker. It is the id of the run in which its store first had a
/// link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct BrokerName(pub RunId);

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl FromStr for BrokerName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| "a broker's name is hexadecimal")
    }
}

/// Identifies a demand, by which a broker advertises that it has consumers for a queue's messages.
pub type DemandId = u64;

/// Identifies the demand that credit is for, and the round in which it was granted. A new round voids all
/// earlier credit, some of which may have been lost with a broken link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CreditId {
    #[serde(rename = "want")]
    pub demand: DemandId,
    pub round: u64,
}

/// The routing state of a message that is forwarded between brokers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForwardingHeader {
    /// The broker that first forwarded this copy. For a queue's message it is the broker whose queue the
    /// message last left, which need not be the one that it was sent to.
    pub origin: BrokerName,
    /// The brokers that this copy is for, none of which is a target of any other copy. It is empty once the
    /// message has arrived.
    pub targets: Vec<BrokerName>,
    /// Each broker that forwards the message gives it a new stamp, from one counter for all its links.
    pub stamp: Stamp,
    /// How many outboxes the message has entered since `origin`, counting that broker's own. At `u8::MAX` it
    /// is forwarded no further, which ends a routing loop.
    pub hops: u8,
    /// The credit that a queue's message has used.
    #[serde(rename = "account")]
    pub credit: Option<CreditId>,
    /// Whether the message had been delivered in the queue that it left.
    pub redelivered: bool,
    /// How many attempts had failed in the queue that the message left.
    pub failures: u32,
}

/// The sequence number that a message gets as it enters an outbox. Within a run, a link carries messages in
/// the order of their stamps, so the receiver can recognise one that is sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub run: RunId,
    pub number: u64,
}

impl Stamp {
    /// Whether the receiving end of a link has had the message with this stamp already. `highest` has the
    /// highest stamp that it has received from each run of the sender.
    pub fn was_received(self, highest: &[Stamp]) -> bool {
        highest.iter().rfind(|last| last.run == self.run).is_some_and(|last| self.number <= last.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forwarding_header_keeps_the_keys_under_which_it_is_stored() {
        let stored = serde_json::json!({
            "origin": "00000000000a",
            "targets": ["00000000000b"],
            "stamp": { "run": 1, "number": 2 },
            "hops": 3,
            "account": { "want": 4, "round": 5 },
            "redelivered": true,
            "failures": 6,
        });
        let header: ForwardingHeader = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(header.credit, Some(CreditId { demand: 4, round: 5 }));
        assert_eq!(serde_json::to_value(header).unwrap(), stored);
    }
}
