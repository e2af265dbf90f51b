//! Which broker is active, and what the others do.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use stomp_spec_tests::{Frame, Launch, PATIENCE, Postgres, poll, stompede};

use super::{Node, on_database};
use crate::run::Run;

const STANDING_BY: &str = "standing by, since another broker is active";

/// An address that stays free while its broker stands by, since no other test uses this host.
fn spare_address(host: &str) -> String {
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

fn listening_on(address: &str, url: &str) -> Node {
    let arguments =
        ["--listen", address, "--http", "127.0.0.1:0", "--log-format", "json", "--store-url", url];
    Node::start(Launch::bare().args(&arguments))
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_standby_shows_that_it_is_one_and_takes_over_at_a_clean_stop() {
    let postgres = Postgres::start();
    // It would not run out during the test.
    let mut first = on_database(&postgres.url()).args(&["--store-lease", "1h"]).start();
    first.connect().send_all("/queue/a", &["kept"]);
    assert!(!first.data_dir().exists());

    let address = spare_address("127.0.0.71");
    let mut second = listening_on(&address, &postgres.url());
    second.await_event(STANDING_BY);
    let http = second.http();
    assert!(TcpStream::connect(&address).is_err());
    http.get("/healthz").expect(200);
    http.get("/readyz").expect(503);
    http.post("/api/message/a", "lost").expect_problem(503, &["standby"]);
    assert!(http.get("/metrics").expect(200).text().contains("\nstompede_active 0\n"));
    let health = || {
        let settings =
            ["--listen", &address, "--http", &http.address.to_string(), "--store-url", &postgres.url()];
        stompede().arg("health").args(settings).succeeds()
    };
    assert_eq!(health().trim(), "healthy, and standing by");

    assert!(first.terminate().success());
    let mut client = second.await_turn();
    client.subscribe("/queue/a", "auto");
    client.expect(["kept"]);
    http.get("/readyz").expect(200);
    assert!(http.get("/metrics").text().contains("\nstompede_active 1\n"));
    assert_eq!(http.view("overview")["role"], "active");
    assert_eq!(health().trim(), "healthy");
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_standby_reloads_its_settings_and_stops_cleanly() {
    let postgres = Postgres::start();
    let mut first = on_database(&postgres.url()).start();
    let [mut second, mut third] = [(); 2].map(|()| Node::start(on_database(&postgres.url()).config("")));
    third.await_event(STANDING_BY);
    assert!(third.process.stop_with(Signal::TERM).success());

    second.await_event(STANDING_BY);
    let policy = "[[policy]]\nmatch = 'a'\nmax_length = 1";
    std::fs::write(second.launch.directory().join("stompede.toml"), policy).unwrap();
    second.process.signal(Signal::HUP);
    second.await_event("reloaded the settings");
    first.terminate();
    let mut client = second.await_turn();
    client.send_all("/queue/a", &["1"]);
    assert!(client.refusal_of(Frame::send("/queue/a", "2"))["message"].contains("max_length"));
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn receipts_wait_while_the_database_is_away_for_less_than_the_lease() {
    let postgres = Postgres::start();
    let broker = on_database(&postgres.url()).args(&["--store-lease", "1m"]).start();
    let mut client = broker.connect();
    client.send_all("/queue/a", &["before"]);
    postgres.crash();
    client.write(Frame::send("/queue/a", "meanwhile").with("receipt", "r"));
    poll("the broker to notice", || broker.log().contains("connecting to the database again").then_some(()));
    postgres.start_again();
    client.reply("RECEIPT");
    client.subscribe("/queue/a", "auto");
    client.expect(["before", "meanwhile"]);
    client.expect_no_more_from("/queue/a");
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn clients_are_dropped_while_it_is_away_for_longer_and_the_broker_comes_back_unaided() {
    let postgres = Postgres::start();
    postgres.crash();
    let mut node = listening_on(&spare_address("127.0.0.72"), &postgres.url());
    node.await_event("waiting for the database");
    postgres.start_again();
    let (mut sender, http) = (node.await_turn(), node.http());
    sender.send_all("/queue/a", &["confirmed"]);

    postgres.crash();
    sender.write(Frame::send("/queue/a", "unconfirmed").with("receipt", "r"));
    sender.expect_closed();
    // A request that comes as the roles change may be cut off.
    node.await_event("no longer active");
    let is_waiting_again = || node.process.log_from(node.seen).contains("waiting for the database");
    poll("a standby", || is_waiting_again().then_some(()));
    http.get("/readyz").expect(503);
    postgres.start_again();
    let mut consumer = node.await_turn();
    consumer.subscribe("/queue/a", "auto");
    consumer.expect(["confirmed"]);
    consumer.expect_no_more_from("/queue/a");
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_broker_that_can_renew_but_not_commit_steps_down() {
    let postgres = Postgres::start();
    let mut node = Node::start(on_database(&postgres.url()).args(&["--store-lease", "2s"]));
    let mut client = node.await_turn();
    postgres.ask(
        "CREATE FUNCTION stall() RETURNS boolean AS 'SELECT true FROM pg_sleep(60)' LANGUAGE sql; \
         ALTER TABLE stompede_data ADD CHECK (stall()) NOT VALID",
    );
    client.write_unless_closed([Frame::send("/queue/a", "stuck").with("receipt", "r")]);
    client.expect_closed();
    node.await_event("no longer active");
}

#[test]
#[ignore = "needs Debian's postgresql and Python, and clients/install.sh to have run"]
fn stomp_py_with_two_hosts_rides_through_a_failover() {
    let postgres = Postgres::start();
    let addresses = [spare_address("127.0.0.73"), spare_address("127.0.0.74")];
    let mut first = listening_on(&addresses[0], &postgres.url());
    first.await_turn();
    let second = listening_on(&addresses[1], &postgres.url());
    let script = Command::new("timeout")
        .args([&(2 * PATIENCE).as_secs().to_string(), ".venv/bin/python", "stomp_py_failover.py"])
        .args(&addresses)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let http = first.http();
    let enqueued = || http.view("overview")["counters"]["enqueued"].as_u64();
    poll("the script to send", || enqueued().filter(|&count| count >= 20));
    first.process.kill();

    let output = script.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(second.http().view("overview")["counters"]["enqueued"].as_u64() >= Some(20));
}
