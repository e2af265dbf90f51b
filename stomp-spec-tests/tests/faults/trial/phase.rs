//! What a broker is busy with, according to its debug log.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Recovery,
    Serving,
    /// Moving recent commits into the index.
    Checkpoint,
    /// Moving live values out of sparse segments, to give disk space back.
    Compaction,
    /// Writing commits over a segment that has been used before.
    Reuse,
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::Recovery, Self::Serving, Self::Checkpoint, Self::Compaction, Self::Reuse];

    pub fn is_under_way(self, log: &str) -> bool {
        let (start, end) = self.messages();
        log.rfind(start) > log.rfind(end)
    }

    fn messages(self) -> (&'static str, &'static str) {
        match self {
            Self::Recovery => ("opening the store", "listening for STOMP"),
            Self::Serving => ("listening for STOMP", "stopping"),
            Self::Checkpoint => ("checkpoint started", "checkpoint finished"),
            Self::Compaction => ("compaction started", "compaction finished"),
            Self::Reuse => ("reusing a segment", "adding a segment"),
        }
    }

    pub fn starts_in(self, log: &str) -> bool {
        log.contains(self.messages().0)
    }
}
