//! Runs a program to its end, and checks how it ended.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use stomp_spec_tests::{Broker, Launch, stompede};

/// A command of the binary, pointed at the broker's HTTP port.
pub fn ask(broker: &Broker, arguments: &[&str]) -> Command {
    ask_at(&format!("http://{}", broker.address_of("HTTP")), arguments)
}

pub fn ask_at(url: &str, arguments: &[&str]) -> Command {
    let mut command = stompede();
    command.args(arguments).args(["--url", url]);
    command
}

pub fn export_from(data_dir: &Path) -> Command {
    let mut command = stompede();
    command.args(["export", "--data-dir"]).arg(data_dir);
    command
}

pub fn import_into(data_dir: &Path, export: impl AsRef<[u8]>) -> Command {
    let mut command = stompede();
    command.args(["import", "--data-dir"]).arg(data_dir).input(export);
    command
}

/// A new broker on what `export` holds.
#[track_caller]
pub fn restore(export: impl AsRef<[u8]>) -> Broker {
    let launch = Launch::on_free_port();
    import_into(&launch.directory().join("stompede-data"), export).succeeds();
    launch.start()
}

pub trait Run {
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;

    /// Its standard output.
    #[track_caller]
    fn bytes(&mut self) -> Vec<u8>;

    /// Its standard error, which must hold `words`.
    #[track_caller]
    fn fails_with(&mut self, words: &[&str]) -> String;

    #[track_caller]
    fn succeeds(&mut self) -> String {
        String::from_utf8(self.bytes()).expect("the output is not UTF-8")
    }

    #[track_caller]
    fn prints(&mut self, expected: &str) {
        assert_eq!(self.succeeds(), expected);
    }

    #[track_caller]
    fn json_lines(&mut self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.succeeds().lines().map(parse).collect()
    }
}

impl Run for Command {
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        // A file, since a pipe would need a thread to fill it.
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.stdin(file)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let Output { status, stdout, stderr } = output_of(self);
        let [printed, complaint] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(status.success(), "{self:?}: {status}\n{complaint}{printed:.4000}");
        stdout
    }

    fn fails_with(&mut self, words: &[&str]) -> String {
        let Output { status, stderr, .. } = output_of(self);
        let complaint = String::from_utf8_lossy(&stderr).into_owned();
        // 101 is a panic.
        assert!(!matches!(status.code(), None | Some(0 | 101)), "{self:?}: {status}\n{complaint}");
        for word in words {
            assert!(complaint.contains(word), "no `{word}` in: {complaint}");
        }
        complaint
    }
}

#[track_caller]
fn output_of(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}
