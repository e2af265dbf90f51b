//! Client libraries that others wrote, and telnet, against the broker.
//!
//! Each script in `clients/` logs in, sends, subscribes, schedules a job, finds it in the schedule,
//! receives it, NACKs it and ACKs the retry. django-stomp's tries its dead letters and topics instead.
//! A script exits with an error if it sees anything else.
//! To run them: `cargo test -p stomp-spec-tests --test clients -- --ignored`.

use std::process::{Command, Output};

use stomp_spec_tests::{Client, Frame, Launch, PATIENCE, Version};

const USER: &str = "app";
/// STOMP escapes a colon and a backslash everywhere but in CONNECT.
const PASSWORD: &str = r"s3:cr\et";
const PYTHON: &str = ".venv/bin/python";

fn run(interpreter: &str, script: &str, port: u16, password: &str) -> Output {
    // Several of the libraries would wait for ever for a frame that does not come.
    Command::new("timeout")
        .args([&PATIENCE.as_secs().to_string(), interpreter, script])
        .args(["127.0.0.1", &port.to_string(), USER, password])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients"))
        .output()
        .expect("cannot run `timeout`")
}

fn works_with(interpreter: &str, script: &str) {
    works_over("STOMP", interpreter, script, 0);
}

fn works_over(protocol: &str, interpreter: &str, script: &str, dead_letters: u64) {
    let mut broker =
        Launch::on_free_port().env("STOMPEDE_USER", USER).env("STOMPEDE_PASSWORD", PASSWORD).start();
    let port = broker.address_of(protocol).port();

    let refused = run(interpreter, script, port, "wrong");
    assert!(!refused.status.success(), "{script} succeeded with a wrong password");

    let Output { status, stdout, stderr } = run(interpreter, script, port, PASSWORD);
    assert!(status.success(), "{script}: {status}\n{}", String::from_utf8_lossy(&[stdout, stderr].concat()));

    // An ACK whose id the client has mangled still gets its receipt, so only the broker can tell.
    assert!(broker.terminate().success());
    let stopped = broker.events().pop().unwrap();
    assert_eq!(stopped["stale_acks"], 0, "{stopped}");
    assert_eq!(stopped["dead_lettered"], dead_letters, "{stopped}");

    broker.start_again();
    let mut client =
        Client::connect(broker.address(), Frame::connect(Version::V1_2).with_login(USER, PASSWORD));
    client.subscribe("/queue/work", "auto");
    client.expect_no_more_from("/queue/work");
}

#[test]
#[ignore = "needs Python, and clients/install.sh to have run"]
fn stomp_py() {
    works_with(PYTHON, "stomp_py.py");
}

#[test]
#[ignore = "needs Python, and clients/install.sh to have run"]
fn django_stomp() {
    works_over("STOMP", ".venv-django/bin/python", "django_client.py", 1);
}

#[test]
#[ignore = "needs Python, and clients/install.sh to have run"]
fn stompman() {
    works_with(PYTHON, "stompman_client.py");
}

#[test]
#[ignore = "needs Node.js, and clients/install.sh to have run"]
fn stompit() {
    works_with("node", "stompit.mjs");
}

#[test]
#[ignore = "needs Node.js, and clients/install.sh to have run"]
fn stompjs_over_websocket() {
    works_over("HTTP", "node", "stompjs.mjs", 0);
}

#[test]
#[ignore = "needs Ruby's stomp gem (Debian: ruby-stomp)"]
fn ruby_stomp() {
    works_with("ruby", "ruby_stomp.rb");
}

#[test]
#[ignore = "needs Perl's Net::Stomp (Debian: libnet-stomp-perl)"]
fn perl_net_stomp() {
    works_with("perl", "net_stomp.pl");
}

#[test]
#[ignore = "needs PHP's stomp extension (Debian: php-cli, php-stomp)"]
fn php_stomp() {
    works_with("php", "php_stomp.php");
}

#[test]
#[ignore = "needs telnet, Python, and clients/install.sh to have run"]
fn telnet() {
    works_with(PYTHON, "telnet.py");
}
