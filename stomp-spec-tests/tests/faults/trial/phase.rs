//! What a broker is busy with, according to its debug log.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Recovery,
    Serving,
    /// Moving a log's writes into sled.
    Checkpoint,
    /// Copying sled, to give disk space back.
    Shrinking,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Recovery, Self::Serving, Self::Checkpoint, Self::Shrinking];

    pub fn is_under_way(self, log: &str) -> bool {
        let (start, end) = self.messages();
        log.rfind(start) > log.rfind(end)
    }

    fn messages(self) -> (&'static str, &'static str) {
        match self {
            Self::Recovery => ("opening the store", "listening for STOMP"),
            Self::Serving => ("listening for STOMP", "stopping"),
            Self::Checkpoint => ("checkpoint started", "checkpoint finished"),
            Self::Shrinking => ("shrinking started", "shrinking finished"),
        }
    }

    pub fn starts_in(self, log: &str) -> bool {
        log.contains(self.messages().0)
    }
}
