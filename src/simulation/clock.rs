//! The simulated clocks: real time, which is monotonic, and a wall clock that can jump.

use crate::model::Timestamp;

pub type Micros = u64;

pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;

/// 2027-01-15T08:00:00Z.
const START: Micros = 1_800_000_000 * SECOND;

/// A step of the simulation. What happens within one step has no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub step: u32,
    /// How many times the broker's process has ended before this step.
    pub incarnation: u32,
    pub wall: Micros,
    /// Real time plus the wall clock's forward jumps, which the broker cannot tell from real time.
    pub elapsed: Micros,
}

impl Moment {
    pub const NEVER: Self =
        Self { step: u32::MAX, incarnation: u32::MAX, wall: Micros::MAX, elapsed: Micros::MAX };
}

pub struct Clock {
    pub real: Micros,
    pub now: Moment,
    /// The latest that the wall clock has shown.
    pub peak: Micros,
}

impl Clock {
    pub fn new() -> Self {
        Self { real: 0, now: Moment { step: 0, incarnation: 0, wall: START, elapsed: 0 }, peak: START }
    }

    pub fn timestamp(&self) -> Timestamp {
        Timestamp(self.now.wall)
    }

    /// Starts the next step, and advances the clocks to the real time `real` if that is still ahead.
    pub fn step_to(&mut self, real: Micros) {
        let passed = real.saturating_sub(self.real);
        self.real += passed;
        self.now.step += 1;
        self.set_forward(passed);
    }

    pub fn set_forward(&mut self, by: Micros) {
        self.now.wall += by;
        self.now.elapsed += by;
        self.peak = self.peak.max(self.now.wall);
    }

    pub fn set_back(&mut self, by: Micros) {
        self.now.wall -= by;
    }
}
