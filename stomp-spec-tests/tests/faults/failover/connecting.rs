//! The URL: its password and its TLS.

use std::process::Command;

use stomp_spec_tests::{Frame, Launch, Postgres};

use super::{Node, on_database};
use crate::run::Run;

#[test]
fn settings_that_cannot_work_with_a_shared_database_stop_the_start() {
    let url = "postgres://app:hidden@127.0.0.1:1/app";
    for (launch, expected) in [
        (on_database(url).args(&["--generate-password"]), "need the same users"),
        (on_database(url).args(&["--limits-body", "1GiB"]), "at most 512 MiB"),
        (on_database(&format!("{url}?sslrootcert=absent.pem")), "absent.pem"),
        (on_database("mysql://app:hidden@127.0.0.1:1/app"), "postgres://"),
        (on_database(""), "postgres://"),
    ] {
        let log = launch.failure();
        assert!(log.contains(expected) && !log.contains("hidden"), "{log}");
    }
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_wrong_login_stops_the_start_and_no_password_or_body_is_logged() {
    let postgres = Postgres::start();
    let log = on_database(&postgres.url().replace(Postgres::PASSWORD, "mistyped")).failure();
    assert!(log.contains("password authentication failed") && !log.contains("mistyped"), "{log}");
    assert!(on_database(&format!("{}s", postgres.url())).failure().contains("does not exist"));

    let bare = postgres.url().replace(&format!(":{}", Postgres::PASSWORD), "");
    assert!(on_database(&bare).env("PGPASSWORD", "").failure().contains("password"));
    let with_variable = postgres.url().replace(Postgres::PASSWORD, "${DB_PW}");
    for launch in [
        on_database(&postgres.url()),
        on_database(&bare).env("PGPASSWORD", Postgres::PASSWORD),
        on_database(&bare)
            .file("pgpass", &format!("*:*:app:app:{}", Postgres::PASSWORD))
            .env("PGPASSFILE", "pgpass"),
        on_database(&bare)
            .file("pw", &format!("{}\r\n", Postgres::PASSWORD))
            .config("store.password_file = 'pw'"),
        on_database(&with_variable).env("DB_PW", Postgres::PASSWORD),
        Launch::on_free_port()
            .config(&format!("store.url = '{with_variable}'"))
            .env("DB_PW", Postgres::PASSWORD),
    ] {
        let mut broker = launch.args(&["--log-level", "debug"]).start();
        broker.connect().request(Frame::send("/queue/a", "private"));
        assert!(broker.terminate().success());
        assert!(
            [Postgres::PASSWORD, "private", "stompede_data"].iter().all(|text| !broker.log().contains(text))
        );
    }
}

#[test]
#[ignore = "needs Debian's postgresql, and openssl"]
fn tls_is_used_and_checked_as_the_url_says() {
    let postgres = Postgres::start();
    let url = |host: &str, query: &str| {
        format!("{}?{}", postgres.url_at(host), query.replace("DIR", postgres.directory().to_str().unwrap()))
    };
    let obstacle = |host, query| {
        Node::start(on_database(&url(host, query))).await_event("waiting for the database")["reason"]
            .to_string()
    };
    assert!(obstacle("127.0.0.1", "sslmode=require").contains("does not support TLS"));
    let demanding = Node::start(on_database(&postgres.url()).env("PGSSLMODE", "verify-full"));
    assert!(demanding.await_event("waiting for the database")["reason"].to_string().contains("support TLS"));
    drop(demanding);

    let signed =
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, options) in [("ca", ""), ("other", ""), ("server", signed), ("app", signed)] {
        let request = format!(
            "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -out {name}.pem -keyout {name}.key {options}"
        );
        Command::new("openssl").current_dir(postgres.directory()).args(request.split_whitespace()).succeeds();
    }
    postgres.own(&postgres.directory().join("server.key"));
    postgres.configure("ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\nssl_ca_file = '../ca.pem'");
    postgres.crash();
    postgres.start_again();

    for (host, query, session) in [
        ("127.0.0.1", "sslmode=disable", "f|"),
        ("127.0.0.1", "", "t|"),
        ("localhost", "sslmode=require", "t|"),
        ("localhost", "sslmode=verify-ca&sslrootcert=DIR/ca.pem", "t|"),
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=DIR/ca.pem&sslcert=DIR/app.pem&sslkey=DIR/app.key",
            "t|/CN=app",
        ),
    ] {
        let mut broker = on_database(&url(host, query)).start();
        let newest = "SELECT ssl, client_dn FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                      WHERE usename = 'app' AND state = 'idle' ORDER BY backend_start DESC LIMIT 1";
        assert_eq!(postgres.ask(newest), session, "{query}");
        broker.terminate();
    }
    for (host, query, problem) in [
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/ca.pem", "not valid for name"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=DIR/other.pem", "UnknownIssuer"),
        ("127.0.0.1", "sslmode=require&sslrootcert=DIR/other.pem", "UnknownIssuer"),
        ("127.0.0.1", "sslmode=verify-full", "UnknownIssuer"),
    ] {
        let reason = obstacle(host, query);
        assert!(reason.contains(problem), "{query}: {reason}");
    }
}
