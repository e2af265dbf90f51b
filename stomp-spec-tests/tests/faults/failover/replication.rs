//! A database that is replicated, physically or by a publication.

use stomp_spec_tests::{Frame, Postgres, poll};

use super::on_database;

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_receipt_waits_for_the_synchronous_replica_even_if_that_wait_is_cancelled() {
    let primary = Postgres::start();
    let replica = primary.start_replica();
    primary.ask("ALTER SYSTEM SET synchronous_standby_names = '*'");
    // It would hide the server's warning.
    primary.ask("ALTER SYSTEM SET client_min_messages = error");
    primary.ask("SELECT pg_reload_conf()");
    poll("the replica", || {
        (primary.ask("SELECT sync_state FROM pg_stat_replication") == "sync").then_some(())
    });
    let mut broker = on_database(&primary.url()).args(&["--store-lease", "1h"]).start();
    let mut sender = broker.connect();
    sender.request(Frame::send("/queue/a", "first"));

    replica.crash();
    sender.write(Frame::send("/queue/a", "second").with("receipt", "r"));
    let mut held = primary.held_commit();
    for _ in 0..3 {
        primary.ask(&format!("SELECT pg_cancel_backend({held})"));
        held = poll("the commit to wait again", || Some(primary.held_commit()).filter(|pid| *pid != held));
    }
    sender.socket().set_nonblocking(true).unwrap();
    assert!(sender.socket().peek(&mut [0]).is_err(), "the broker has answered");
    sender.socket().set_nonblocking(false).unwrap();
    replica.start_again();
    assert_eq!(sender.frame().command, "RECEIPT");

    broker.kill();
    primary.crash();
    replica.ask("SELECT pg_promote()");
    replica.ask("UPDATE stompede_lease SET expires = now()");
    let broker = on_database(&replica.url()).start();
    let mut consumer = broker.subscriber("/queue/a", "auto");
    assert_eq!([(); 2].map(|()| consumer.message().text().to_owned()), ["first", "second"]);
}

/// The tables as the first release made them.
const FIRST_SCHEMA: &str = "
    SET ROLE app;
    CREATE TABLE stompede_lease (holder text NOT NULL, expires timestamptz NOT NULL);
    CREATE TABLE stompede_fence (holder text NOT NULL, epoch bigint NOT NULL, commits bigint NOT NULL);
    CREATE TABLE stompede_data (key bytea PRIMARY KEY, value bytea NOT NULL)";

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_publication_of_all_tables_copies_a_new_or_an_old_store() {
    let (publisher, subscriber) = (Postgres::start(), Postgres::start());
    publisher.configure("wal_level = logical\nwal_writer_delay = 10ms");
    publisher.crash();
    publisher.start_again();
    let mut broker = on_database(&publisher.url()).start();
    publisher.ask("CREATE PUBLICATION everything FOR ALL TABLES");
    broker.connect().request(Frame::send("/queue/a", "first"));
    broker.terminate();

    // The first release set no replica identity.
    publisher.ask("ALTER TABLE stompede_lease REPLICA IDENTITY DEFAULT");
    publisher.ask("ALTER TABLE stompede_fence REPLICA IDENTITY DEFAULT");
    broker.start_again();
    subscriber.ask(FIRST_SCHEMA);
    subscriber.ask(
        "ALTER TABLE stompede_lease REPLICA IDENTITY FULL; ALTER TABLE stompede_fence REPLICA IDENTITY FULL",
    );
    let login = publisher.superuser_login();
    subscriber.ask(&format!("CREATE SUBSCRIPTION copy CONNECTION '{login}' PUBLICATION everything"));
    broker.connect().request(Frame::send("/queue/a", "second"));
    broker.terminate();

    let state = "SELECT l, f, (SELECT count(*) FROM stompede_data) FROM stompede_lease l, stompede_fence f";
    poll("the copy to catch up", || (subscriber.ask(state) == publisher.ask(state)).then_some(()));
    let broker = on_database(&subscriber.url()).start();
    let mut consumer = broker.subscriber("/queue/a", "auto");
    assert_eq!([(); 2].map(|()| consumer.message().text().to_owned()), ["first", "second"]);
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn old_tables_that_the_broker_may_not_alter_still_work() {
    let postgres = Postgres::start();
    postgres.ask(&FIRST_SCHEMA.replace("SET ROLE app;", ""));
    postgres.ask(
        "INSERT INTO stompede_lease VALUES ('', '-infinity'); INSERT INTO stompede_fence VALUES ('', 0, 0)",
    );
    postgres.ask("GRANT ALL ON ALL TABLES IN SCHEMA public TO app");
    let broker = on_database(&postgres.url()).start();
    broker.connect().request(Frame::send("/queue/a", "kept"));
    assert!(broker.log().contains("REPLICA IDENTITY FULL"));
}
