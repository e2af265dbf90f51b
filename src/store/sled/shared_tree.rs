//! The tree as the store's thread and the checkpoint thread share it.

use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::tree::Tree;

/// The read lock is enough both to read and to write keys. The write lock is for replacing the tree, or for
/// punching holes in its file.
pub type SharedTree = Arc<RwLock<Tree>>;

pub fn read(tree: &SharedTree) -> RwLockReadGuard<'_, Tree> {
    tree.read().expect("nothing panics with the lock")
}

pub fn write(tree: &SharedTree) -> RwLockWriteGuard<'_, Tree> {
    tree.write().expect("nothing panics with the lock")
}
