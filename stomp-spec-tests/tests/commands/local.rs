//! `check-config` and `completions`.

use std::process::Command;

use stomp_spec_tests::stompede;

use crate::run::Run;
use crate::steps::*;

fn check_config(text: &str) -> Command {
    let mut command = stompede();
    command.args(["check-config", "--config", "/dev/stdin"]).input(text);
    command
}

#[test]
fn check_config_accepts_the_example() {
    check_config(include_str!("../../../config/stompede.toml")).prints("The settings are valid.\n");
}

#[test]
fn check_config_finds_what_would_stop_a_start() {
    for (text, words) in [
        ("\n[limits]\nbody = 'much'", &["line 3", "much"][..]),
        ("http = '0.0.0.0:8161'", &["0.0.0.0:8161", "no users"]),
        ("allowed_origins = ['example.com']", &["line 1", "example.com"]),
        ("[[user]]\nname = 'app'", &["app", "password"]),
        ("tls.certificate = 'a.pem'", &["tls.key"]),
        ("tls.certificate = 'missing.pem'\ntls.key = 'missing.pem'", &["missing.pem"]),
        ("tls.require_client_certificate = true", &["tls.client_ca"]),
    ] {
        check_config(text).fails_with(words);
    }
}

#[test]
fn check_config_works_beside_the_broker_whose_settings_it_checks() {
    let broker = Broker::start();
    check_config(&format!("listen = '{}'\ndata_dir = {:?}", broker.address(), broker.data_dir())).succeeds();
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&stompede().args(["completions", shell]).succeeds(), &["dlq", "replay", "data-dir"]);
    }
    Command::new("bash").input(stompede().args(["completions", "bash"]).succeeds()).succeeds();
}
