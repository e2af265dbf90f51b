//! Brokers behind PgBouncer.

use stomp_spec_tests::{Frame, Postgres, poll};

use super::{Node, on_database};
use crate::run::{Run, ask};

/// What an application would notice if a broker had left something on its connection.
/// PgBouncer itself sets the name and the encoding for each client.
const STATE: &str = "
    SELECT (SELECT string_agg(name, ',') FROM pg_settings WHERE source = 'session' AND
            name NOT IN ('application_name', 'client_encoding')),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())";

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn brokers_work_behind_a_pooler_in_transaction_mode_and_leave_nothing_on_its_connections() {
    let postgres = Postgres::start();
    let (_pooler, url) = postgres.start_pooler("transaction");
    let mut first = on_database(&url).start();
    let mut second = Node::start(on_database(&url));
    second.await_event("standing by, since another broker is active");
    let (mut sender, large) = (first.connect(), "x".repeat(17 << 20));
    for number in 0..12 {
        sender.request(Frame::send("/queue/a", number));
        postgres.client(&url, STATE).prints("|0|0\n");
    }
    sender.request(Frame::send("/queue/large", &large));
    assert!(!first.log().contains("WARN"), "{}", first.log());

    // The server's own setting would lose the last commits.
    sender.request(Frame::send("/queue/a", 12));
    first.kill();
    postgres.crash();
    postgres.start_again();
    postgres.ask("UPDATE stompede_lease SET expires = now()");
    let mut consumer = second.await_turn();
    consumer.subscribe("/queue/a", "auto");
    (0..=12).for_each(|number| assert_eq!(consumer.message().text(), number.to_string()));
    consumer.subscribe("/queue/large", "auto");
    assert!(consumer.message().text() == large);
}

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn an_import_goes_through_a_pooler_and_a_direct_connection_keeps_its_statements_prepared() {
    let postgres = Postgres::start();
    let (_pooler, url) = postgres.start_pooler("transaction");
    let source = stomp_spec_tests::Broker::start();
    source.connect().request(Frame::send("/queue/a", "moved"));
    let export = ask(&source, &["export"]).bytes();
    stomp_spec_tests::stompede().args(["import", "--store-url", &url]).input(export).succeeds();

    let broker = on_database(&postgres.url()).env("PGAPPNAME", "orders").start();
    assert_eq!(broker.subscriber("/queue/a", "auto").message().text(), "moved");
    // On a direct connection a commit is one statement, and not followed by a COMMIT.
    let commits = "SELECT state FROM pg_stat_activity \
                   WHERE application_name = 'orders' AND query LIKE '%INSERT INTO stompede_data%'";
    poll("a commit", || {
        broker.connect().request(Frame::send("/queue/b", "more"));
        (postgres.ask(commits) == "idle").then_some(())
    });
}

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn what_a_pooler_will_never_allow_stops_the_start() {
    let postgres = Postgres::start();
    let (_pooler, url) = postgres.start_pooler("statement");
    for (url, reason) in [
        (url.replace(Postgres::PASSWORD, "mistyped"), "authentication failed"),
        (format!("{url}s"), "no such database"),
        (format!("{url}?options=-c%20jit%3Doff"), "unsupported startup parameter"),
        (url, "statement pooling mode"),
    ] {
        let log = on_database(&url).failure();
        assert!(log.contains(reason), "{log}");
    }
}
