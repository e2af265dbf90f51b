//! The table of recent commits, which the log has and the index lacks.

use std::collections::BTreeMap;

use super::encoding::{Change, Value};
use crate::store::Key;

/// What a change takes in memory beside its key and inline value.
const CHANGE_OVERHEAD: u64 = 128;

/// The latest change to each key in a stretch of the log. It holds pointers in place of large values.
#[derive(Default)]
pub struct Table {
    pub changes: BTreeMap<Key, Option<Value>>,
    pub size: Size,
}

/// The two measures of a [`Table`] that decide when a checkpoint is due.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// About how much memory the changes take. It includes those that later ones have replaced, since a start
    /// has to replay them too.
    pub memory: u64,
    /// The length of the stretch of the log.
    pub log: u64,
}

impl Table {
    /// Adds the changes of a record that has `record_bytes`.
    pub fn add(&mut self, changes: Vec<Change>, record_bytes: u64) {
        self.size.log = self.size.log.saturating_add(record_bytes);
        for (key, value) in changes {
            let inline = if let Some(Value::Inline(bytes)) = &value { bytes.len() } else { 0 };
            self.size.memory += CHANGE_OVERHEAD + (key.len() + inline) as u64;
            self.changes.insert(key, value);
        }
    }
}

impl Size {
    /// The size as a fraction of a limit, by whichever measure is nearer to it.
    pub fn fraction_of(self, limit: Self) -> f64 {
        (self.memory as f64 / limit.memory as f64).max(self.log as f64 / limit.log as f64)
    }
}
