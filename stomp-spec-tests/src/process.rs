//! One run of a program and its log.

use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::poll;

/// A child process, killed on drop. A failing test prints its log.
pub struct Process {
    child: Child,
    /// A file, because a pipe that nobody drains would in time block the broker.
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The lines that are complete so far.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    /// The same, less the first bytes.
    pub fn log_from(&self, offset: usize) -> String {
        let (mut file, mut log) = (self.log.reopen().unwrap(), Vec::new());
        file.seek(SeekFrom::Start(offset as u64)).unwrap();
        file.read_to_end(&mut log).unwrap();
        let end = log.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        String::from_utf8_lossy(&log[..end]).into_owned()
    }

    /// Where the broker listens, or `None` if it exits instead.
    #[track_caller]
    pub fn await_address(&mut self) -> Option<SocketAddr> {
        poll("the broker to listen", || match self.address_since(0) {
            Some(address) => Some(Some(address)),
            None => self.child.try_wait().unwrap().map(|_| None),
        })
    }

    /// Where it has begun to listen since its log had this length.
    pub fn address_since(&self, offset: usize) -> Option<SocketAddr> {
        self.log_from(offset).lines().find_map(listening_address)
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        poll("the broker to exit", || self.child.try_wait().unwrap())
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// `kill -9`, unless it has exited.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker had already exited");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.await_exit()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the broker's log ---\n{}", self.log());
        }
    }
}

/// Reads the address out of the line that announces it, in either log format.
fn listening_address(line: &str) -> Option<SocketAddr> {
    if !line.contains("listening for STOMP") {
        return None;
    }
    match serde_json::from_str::<Value>(line) {
        Ok(event) => event["address"].as_str()?.parse().ok(),
        Err(_) => line.split_whitespace().find_map(|word| word.strip_prefix("address="))?.parse().ok(),
    }
}
