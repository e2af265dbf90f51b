//! A thread that syncs the log, so that the store's thread can read meanwhile.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

pub struct Syncer {
    files: Sender<Arc<File>>,
    outcomes: Receiver<io::Result<()>>,
    is_busy: bool,
}

impl Syncer {
    pub fn start() -> io::Result<Self> {
        let ((files, inbox), (outbox, outcomes)) = (channel::<Arc<File>>(), channel());
        let serve = move || inbox.iter().try_for_each(|file| outbox.send(file.sync_data()));
        std::thread::Builder::new().name("sync".into()).spawn(serve)?;
        Ok(Self { files, outcomes, is_busy: false })
    }

    pub fn begin(&mut self, file: Arc<File>) -> io::Result<()> {
        self.is_busy = true;
        self.files.send(file).map_err(io::Error::other)
    }

    /// Waits for the sync that was begun and returns its result, or `None` if none was begun.
    pub fn wait(&mut self) -> Option<io::Result<()>> {
        std::mem::take(&mut self.is_busy).then(|| self.outcomes.recv().map_err(io::Error::other)?)
    }
}
