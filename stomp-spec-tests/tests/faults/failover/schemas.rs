//! Several groups of brokers in one database.

use stomp_spec_tests::{Frame, Postgres};

use super::on_database;

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_broker_keeps_to_the_first_schema_of_its_search_path() {
    let postgres = Postgres::start();
    let mut theirs = on_database(&postgres.url()).start();
    theirs.connect().request(Frame::send("/queue/a", "theirs"));
    theirs.terminate();

    let launch = || on_database(&postgres.url()).env("PGOPTIONS", "-c search_path=mine,public");
    assert!(launch().failure().contains("first in search_path, does not exist"));
    postgres.ask("CREATE SCHEMA mine AUTHORIZATION app");
    let mine = launch().start();
    mine.connect().request(Frame::send("/queue/a", "mine"));
    assert_eq!(mine.subscriber("/queue/a", "auto").message().text(), "mine");

    // The default path starts with the user's own schema, which must not hide the store that it has.
    postgres.ask("CREATE SCHEMA app AUTHORIZATION app");
    theirs.start_again();
    assert_eq!(theirs.subscriber("/queue/a", "auto").message().text(), "theirs");
}
