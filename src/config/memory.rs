//! The default for `limits.memory`, which fits the broker into its container.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::model::Limits;

/// About what the process takes beside its messages: the program, the store's tables and its buffers.
const FIXED_COST: u64 = 64 << 20;
/// The least default. With less, the broker would work a message at a time, and save nothing.
const SMALLEST: u64 = 16 << 20;

/// The default for this process, by the limit of its control group if it has one.
pub fn default_limit() -> usize {
    container_limit().map_or(Limits::default().memory, fit_into)
}

fn container_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}

/// Messages get half of what the fixed cost leaves. The other half is for the allocator's overhead, and for
/// connections, queues and subscriptions.
fn fit_into(container: u64) -> usize {
    (container.saturating_sub(FIXED_COST) / 2).clamp(SMALLEST, Limits::default().memory as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_shrinks_with_a_small_container_and_never_grows() {
        let defaults = [0, 128, 256, 512, 1 << 20].map(|container: u64| fit_into(container << 20) >> 20);
        assert_eq!(defaults, [16, 32, 96, 224, 256]);
    }
}
