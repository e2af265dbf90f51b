//! Server certificates as PostgreSQL's manual makes them, judged by the broker and by `psql` alike.

use std::fs;
use std::process::Command;

use stomp_spec_tests::{Postgres, poll};

use super::{Node, on_database};
use crate::run::Run;

const AUTHORITY: &str = "-extfile /etc/ssl/openssl.cnf -extensions v3_ca";

struct Rig(Postgres);

impl Rig {
    fn openssl(&self, arguments: &str) {
        Command::new("openssl").current_dir(self.0.directory()).args(arguments.split_whitespace()).succeeds();
    }

    /// Makes `FILE.crt` and `FILE.key`. With no extensions among the options, the certificate has version 1.
    fn issue(&self, file: &str, name: &str, issuer: &str, options: &str) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
        self.openssl(&format!("req -new -nodes {key} -out {file}.csr -keyout {file}.key -subj /CN={name}"));
        let signer = match issuer {
            "itself" => format!("-signkey {file}.key"),
            _ => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
        };
        self.openssl(&format!("x509 -req -in {file}.csr -text {signer} -out {file}.crt {options}"));
    }

    /// Has the server present these certificates, of which the first is its own.
    fn present(&self, chain: &[&str], settings: &str) {
        let path = |file: String| self.0.directory().join(file);
        let text: String =
            chain.iter().map(|it| fs::read_to_string(path(format!("{it}.crt"))).unwrap()).collect();
        fs::write(path("chain.crt".into()), text).unwrap();
        self.0.own(&path(format!("{}.key", chain[0])));
        let files = format!("ssl_cert_file = '../chain.crt'\nssl_key_file = '../{}.key'", chain[0]);
        self.0.configure(&format!("ssl = on\n{files}\n{settings}"));
        self.0.crash();
        self.0.start_again();
    }

    /// `expected` is `t|` and the client's name for a session with TLS, `f|` for one without, or else
    /// part of the broker's reason to refuse.
    #[track_caller]
    fn expect(&self, host: &str, query: &str, expected: &str) {
        let url =
            format!("{}?{}", self.0.url_at(host), query.replace("DIR", self.0.directory().to_str().unwrap()));
        let session = "SELECT ssl, client_dn FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                       WHERE usename = 'app' AND pid <> pg_backend_pid() AND state = 'idle' \
                       ORDER BY backend_start DESC LIMIT 1";
        let mut psql =
            self.0.client(&url, "SELECT ssl, client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
        if expected.contains('|') {
            psql.prints(&format!("{expected}\n"));
            let mut broker = on_database(&url).start();
            assert_eq!(
                poll("a session", || Some(self.0.ask(session)).filter(|it| !it.is_empty())),
                expected,
                "{query}"
            );
            broker.terminate();
        } else {
            psql.fails_with(&["connection to server"]);
            let event = Node::start(on_database(&url)).await_event("waiting for the database");
            assert!(event["reason"].to_string().contains(expected), "{query}: {event}");
        }
    }
}

const FULL: &str = "sslmode=verify-full&sslrootcert=DIR/root.crt";

#[test]
#[ignore = "needs Debian's postgresql, and openssl"]
fn the_certificates_of_the_manual_are_accepted() {
    let rig = Rig(Postgres::start());
    rig.openssl("req -new -x509 -days 365 -nodes -text -out own.crt -keyout own.key -subj /CN=localhost");
    rig.present(&["own"], "");
    rig.expect("localhost", "sslmode=verify-full&sslrootcert=DIR/own.crt", "t|");

    rig.issue("root", "root", "itself", AUTHORITY);
    rig.issue("server", "localhost", "root", "");
    rig.issue("client", "app", "root", "");
    rig.present(&["server"], "ssl_ca_file = '../root.crt'");
    rig.expect("localhost", "", "t|");
    rig.expect("localhost", "sslmode=require&ssl_max_protocol_version=TLSv1.2", "t|");
    rig.expect("127.0.0.1", "sslmode=verify-ca&sslrootcert=DIR/root.crt", "t|");
    rig.expect("localhost", &format!("{FULL}&sslcert=DIR/client.crt&sslkey=DIR/client.key"), "t|/CN=app");
    rig.expect("127.0.0.1", FULL, "lacks this host");

    rig.issue("intermediate", "intermediate", "root", AUTHORITY);
    rig.issue("leaf", "localhost", "intermediate", "");
    rig.present(&["leaf", "intermediate"], "");
    rig.expect("localhost", FULL, "t|");

    fs::write(rig.0.directory().join("data/pg_hba.conf"), "local all all trust\nhostnossl all all all trust")
        .unwrap();
    rig.present(&["server"], "");
    rig.expect("localhost", "", "f|");
}

#[test]
#[ignore = "needs Debian's postgresql, and openssl"]
fn a_certificate_that_proves_nothing_is_refused_with_the_reason() {
    let rig = Rig(Postgres::start());
    let file = |name: &str, text: &str| fs::write(rig.0.directory().join(name), text).unwrap();
    file("limited", "basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:example.com");
    file("last", "basicConstraints=CA:TRUE,pathlen:0");
    file("elsewhere", "subjectAltName=DNS:db.example.com");
    rig.issue("root", "root", "itself", AUTHORITY);
    for (name, issuer, options) in [
        ("root2", "itself", AUTHORITY),
        ("plain", "root", ""),
        ("limited", "root", "-extfile limited"),
        ("last", "root", "-extfile last"),
        ("beyond", "last", AUTHORITY),
    ] {
        // The second root has the name of the first.
        rig.issue(name, name.trim_end_matches('2'), issuer, options);
    }
    for (chain, options, reason) in [
        (&["root2"][..], "", "no trusted authority"),
        (&["plain"], "", "no trusted authority"),
        (&["beyond", "last"], "", "no trusted authority"),
        (&["root"], "-days -1", "Expired"),
        (&["root"], "-extfile elsewhere", "lacks this host"),
    ] {
        rig.issue("server", "localhost", chain[0], options);
        rig.present(&[&["server"], chain].concat(), "");
        rig.expect("localhost", FULL, reason);
    }
    rig.issue("server", "db.example.org", "limited", "");
    rig.present(&["server", "limited"], "");
    rig.expect("localhost", "sslmode=verify-ca&sslrootcert=DIR/root.crt", "X.509 v1");

    rig.issue("server", "localhost", "root", "");
    rig.present(&["server"], "");
    file("index", "");
    file("ca.cnf", "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1");
    for (action, expected) in [("-updatedb", "t|"), ("-revoke server.crt", "Revoked")] {
        let authority = "ca -config ca.cnf -cert root.crt -keyfile root.key";
        rig.openssl(&format!("{authority} {action}"));
        rig.openssl(&format!("{authority} -gencrl -out root.crl"));
        rig.expect("localhost", &format!("{FULL}&sslcrl=DIR/root.crl"), expected);
    }
}
