//! TLS, with certificates that `openssl` makes, and `openssl s_client`, `curl` and our commands as clients.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, thread};

use stomp_spec_tests::{Broker, Client, Frame, Launch, Version};

use crate::curl::curl;
use crate::run::{Run, ask_at};
use crate::support::*;

const TLS: &str = "
[tls]
listen = '127.0.0.1:0'
http = '127.0.0.1:0'
certificate = 'broker.pem'
key = 'broker.key'
";

const USERS: &str = "
client_ca = 'ca.pem'

[[user]]
name = 'app'
send = ['/queue/work']

[[user]]
name = 'admin'
password = 'secret'
admin = true
";

const ELLIPTIC_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// No argument may hold a space.
fn openssl(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command.current_dir(directory).args(arguments.split_whitespace());
    command
}

/// Makes `FILE.pem` and `FILE.key`.
fn certify(directory: &Path, file: &str, name: &str, options: &str) {
    let request = format!("req -x509 -noenc -subj /CN={name} -out {file}.pem -keyout {file}.key {options}");
    openssl(directory, &request).succeeds();
}

fn signed_by(authority: &str) -> String {
    format!(
        "{ELLIPTIC_KEY} -CA {authority}.pem -CAkey {authority}.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    )
}

/// `ca` has signed `broker`, `app` and `visitor`. `other-ca` has signed `other-app`, also named "app".
fn with_certificates(more_config: &str) -> Launch {
    let launch = Launch::on_free_port().config(&format!("{TLS}{more_config}"));
    for authority in ["ca", "other-ca"] {
        certify(launch.directory(), authority, authority, ELLIPTIC_KEY);
    }
    for name in ["broker", "app", "visitor"] {
        certify(launch.directory(), name, name, &signed_by("ca"));
    }
    certify(launch.directory(), "other-app", "app", &signed_by("other-ca"));
    launch
}

/// A connection whose bytes `openssl s_client` carries. That ends when the broker closes its side.
fn s_client(broker: &Broker, options: &str) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let theirs = OwnedFd::from(listener.accept().unwrap().0);
    let address = broker.address_of("STOMP over TLS");
    let arguments =
        format!("s_client -quiet -connect {address} -CAfile ca.pem -verify_return_error {options}");
    let mut command = openssl(broker.working_dir(), &arguments);
    command.stdin(theirs.try_clone().unwrap()).stdout(theirs).stderr(Stdio::null());
    thread::spawn(move || command.status());
    Client::over(ours)
}

fn connect() -> Frame {
    Frame::connect(Version::V1_2)
}

#[track_caller]
fn connected(broker: &Broker, options: &str) -> Client {
    let mut client = s_client(broker, options);
    client.handshake(connect());
    client
}

fn https(broker: &Broker, path: &str) -> Command {
    let mut command = curl(&format!("https://{}{path}", broker.address_of("HTTPS")));
    command.current_dir(broker.working_dir()).args(["--cacert", "ca.pem"]);
    command
}

/// No argument may hold a space.
fn ask_securely(broker: &Broker, arguments: &str) -> Command {
    let url = format!("https://{}", broker.address_of("HTTPS"));
    let mut command = ask_at(&url, &Vec::from_iter(arguments.split(' ')));
    command.current_dir(broker.working_dir());
    command
}

/// The certificate that each of the two listeners shows has this common name.
#[track_caller]
fn assert_presents(broker: &Broker, name: &str) {
    for protocol in ["STOMP over TLS", "HTTPS"] {
        let arguments = format!("s_client -nameopt compat -connect {}", broker.address_of(protocol));
        let report = openssl(broker.working_dir(), &arguments).succeeds();
        assert_mentions(&report, &[&format!("subject=/CN={name}\n")]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn s_client_speaks_stomp_in_both_versions_of_tls() {
    let broker = with_certificates("").start();
    for version in ["-tls1_2", "-tls1_3"] {
        let mut client = connected(&broker, version);
        client.send_all(QUEUE, &["hello"]);
        client.subscribe(QUEUE, "auto");
        client.expect(["hello"]);
        client.request(Frame::new("DISCONNECT"));
        client.expect_closed();
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_large_message_passes_over_tls_and_wss() {
    let broker = with_certificates("").start();
    let body: Vec<u8> = (0..=250).cycle().take(5 << 20).collect();
    let mut client = connected(&broker, "");
    client.request(Frame::send_bytes(QUEUE, &body));
    let received = ask_securely(&broker, "receive /queue/work -n 1 --ca ca.pem").bytes();
    ask_securely(&broker, "send /queue/work --ca ca.pem").input(&received[..received.len() - 1]).succeeds();
    client.subscribe(QUEUE, "auto");
    assert!(client.message().body == body);
}

#[test]
#[ignore = "needs openssl and curl"]
fn curl_uses_https_and_upgrades_to_wss() {
    let broker = with_certificates("").start();
    https(&broker, "/api/message/work").args(["--data", "body=hello"]).succeeds();
    https(&broker, "/api/message/work").prints("hello");

    let upgrade = "connection: upgrade\nupgrade: websocket\nsec-websocket-version: 13\n\
                   sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
    let mut curl = https(&broker, "/ws");
    curl.args(["--header", "@-", "--verbose"]).input(upgrade).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut curl = curl.spawn().unwrap();
    let trace = BufReader::new(curl.stderr.take().unwrap());
    let status = trace.lines().map(Result::unwrap).find(|line| line.starts_with("< HTTP"));
    curl.kill().unwrap();
    curl.wait().unwrap();
    assert_mentions(&status.unwrap(), &["101"]);
}

#[test]
#[ignore = "needs openssl"]
fn commands_trust_only_the_authority_that_they_are_given() {
    let broker = with_certificates("").start();
    ask_securely(&broker, "queues --ca ca.pem").prints("No queues.\n");
    ask_securely(&broker, "queues --ca other-ca.pem").fails_with(&["certificate"]);
    ask_securely(&broker, "queues").fails_with(&["certificate", "--ca"]);
    ask_securely(&broker, "queues --ca ca.key").fails_with(&["ca.key", "no certificate"]);
}

#[test]
#[ignore = "needs openssl and curl"]
fn a_certificate_logs_in_the_user_that_it_names_with_that_users_rights() {
    let broker = with_certificates(USERS).start();
    let mut client = connected(&broker, "-cert app.pem -key app.key");
    client.send_all(QUEUE, &["by STOMP"]);
    assert_refused(client, Frame::send(OTHER_QUEUE, ""), &[OTHER_QUEUE]);

    let as_app = ["--cert", "app.pem", "--key", "app.key"];
    https(&broker, "/api/message/work").args(as_app).args(["--data", "body=REST"]).succeeds();
    https(&broker, "/api/admin/queues").args(as_app).fails_with(&["403"]);

    let as_app = "--ca ca.pem --certificate app.pem --key app.key";
    ask_securely(&broker, &format!("send {QUEUE} wss {as_app}")).succeeds();
    ask_securely(&broker, &format!("send {OTHER_QUEUE} wss {as_app}")).fails_with(&[OTHER_QUEUE]);
}

#[test]
#[ignore = "needs openssl and curl"]
fn a_client_whose_certificate_names_no_user_needs_a_password() {
    let broker = with_certificates(USERS).start();
    for options in ["", "-cert visitor.pem -key visitor.key"] {
        s_client(&broker, options).handshake(connect().with_login("admin", "secret"));
        assert_refused(s_client(&broker, options), connect().with_login("app", ""), &["login"]);
    }
    https(&broker, "/metrics").args(["--cert", "visitor.pem", "--key", "visitor.key"]).fails_with(&["401"]);
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_from_another_authority_is_refused() {
    let broker = with_certificates(USERS).start();
    s_client(&broker, "-cert other-app.pem -key other-app.key").expect_closed();
    ask_securely(&broker, "queues --ca ca.pem --certificate other-app.pem --key other-app.key")
        .fails_with(&[]);
}

#[test]
#[ignore = "needs openssl and curl"]
fn a_certificate_can_be_required() {
    let broker = with_certificates(&format!("require_client_certificate = true{USERS}")).start();
    s_client(&broker, "").expect_closed();
    https(&broker, "/healthz").fails_with(&[]);
    connected(&broker, "-cert app.pem -key app.key");
    https(&broker, "/healthz").args(["--cert", "app.pem", "--key", "app.key"]).succeeds();
}

#[test]
#[ignore = "needs openssl"]
fn sighup_brings_a_renewed_certificate_and_drops_no_connection() {
    let mut broker = with_certificates("").start();
    let mut client = connected(&broker, "");
    client.subscribe(QUEUE, "auto");

    certify(broker.working_dir(), "broker", "renewed", &signed_by("ca").replace(ELLIPTIC_KEY, "-newkey rsa"));
    assert_presents(&broker, "broker");
    assert_eq!(broker.reload()["message"], "reloaded the settings");
    assert_presents(&broker, "renewed");
    connected(&broker, "").send_all(QUEUE, &["still there"]);
    client.expect(["still there"]);
}

#[test]
#[ignore = "needs openssl"]
fn a_bad_file_leaves_the_old_certificate_and_says_why() {
    let mut broker = with_certificates("").start();
    let directory = broker.working_dir().to_owned();
    let read = |file| fs::read_to_string(directory.join(file)).unwrap();
    for (file, text, words) in [
        ("broker.pem", String::new(), &["broker.pem", "no certificate"][..]),
        ("broker.pem", read("broker.pem")[..200].into(), &["broker.pem", "cut short"]),
        ("broker.pem", read("app.pem"), &["broker.key", "not the key of", "broker.pem"]),
        ("broker.key", read("broker.pem"), &["broker.key", "private key"]),
        ("stompede.toml", String::new(), &["restart"]),
    ] {
        let good = read(file);
        fs::write(directory.join(file), text).unwrap();
        let event = broker.reload();
        assert_eq!(event["message"], "kept the old settings");
        assert_mentions(event["reason"].as_str().unwrap(), words);
        assert_presents(&broker, "broker");
        fs::write(directory.join(file), good).unwrap();
    }
}

#[test]
#[ignore = "needs openssl"]
fn one_file_from_windows_can_hold_the_chain_and_the_key() {
    let launch = with_certificates("");
    let parts = ["broker.pem", "ca.pem", "broker.key"].map(|file| launch.directory().join(file));
    let text = parts.map(|path| fs::read_to_string(path).unwrap()).concat().replace('\n', "\r\n");
    let launch = launch.file("all.pem", &format!("\u{feff}{text}\r\n"));
    connected(&launch.args(&["--tls-certificate", "all.pem", "--tls-key", "all.pem"]).start(), "");
}

#[test]
#[ignore = "needs openssl"]
fn a_client_that_never_shakes_hands_does_not_hold_up_a_stop() {
    let mut broker = with_certificates("").start();
    let _silent = Client::open(broker.address_of("STOMP over TLS"));
    let _served = connected(&broker, "");
    assert!(broker.terminate().success());
}

#[test]
#[ignore = "needs openssl"]
fn a_link_checks_the_other_broker_and_logs_in_with_a_certificate() {
    let far = with_certificates(&USERS.replace("name = 'app'", "name = 'app'\nlink = true")).start();
    let link = |ca: &str| {
        let files = [("ca", ca), ("certificate", "app.pem"), ("key", "app.key")]
            .map(|(key, file)| format!("{key} = '{}'\n", far.working_dir().join(file).display()));
        let url = format!("stomp+ssl://{}", far.address_of("STOMP over TLS"));
        Broker::with_config(&format!("[[link]]\nurl = '{url}'\n{}", files.concat()))
    };
    let wary = link("other-ca.pem");
    stomp_spec_tests::poll("the link to fail", || {
        wary.log().contains("invalid peer certificate").then_some(())
    });

    let near = link("ca.pem");
    near.connect().send_all(QUEUE, &["secure"]);
    let mut consumer = Client::connect(far.address(), connect().with_login("admin", "secret"));
    consumer.subscribe(QUEUE, "auto");
    consumer.expect(["secure"]);
}

#[test]
#[ignore = "needs openssl"]
fn plain_openssl_certificates_work_for_the_broker_and_a_refusal_says_what_one_lacks() {
    let launch = with_certificates(USERS);
    // It is self-signed, is marked as an authority, and has the address only in its common name.
    certify(launch.directory(), "broker", "127.0.0.1", ELLIPTIC_KEY);
    openssl(launch.directory(), "req -new -key app.key -subj /CN=app -out app.csr").succeeds();
    openssl(launch.directory(), "x509 -req -in app.csr -CA ca.pem -CAkey ca.key -out version-1.pem")
        .succeeds();
    let broker = launch.file("none.pem", "").start();
    let queues = |options: &[&str]| {
        let mut command =
            ask_at(&format!("https://{}", broker.address_of("HTTPS")), &["queues", "--user", "admin"]);
        command.args(options).current_dir(broker.working_dir()).env("STOMPEDE_PASSWORD", "secret");
        command
    };
    queues(&["--ca", "broker.pem"]).succeeds();
    queues(&["--ca", "ca.pem"]).fails_with(&["lacks basicConstraints=CA:FALSE"]);
    queues(&[])
        .env("SSL_CERT_FILE", "none.pem")
        .env_remove("SSL_CERT_DIR")
        .fails_with(&["no certificate authorities"]);
    queues(&["--ca", "broker.pem", "--certificate", "version-1.pem", "--key", "app.key"]).fails_with(&[]);
    stomp_spec_tests::poll("the reason", || broker.log().contains("X.509 v1 certificate").then_some(()));
}

#[test]
#[ignore = "needs openssl"]
fn a_users_certificate_does_not_pass_for_the_broker_of_that_name() {
    let launch = with_certificates("");
    let like_a_users = format!("{ELLIPTIC_KEY} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE");
    certify(launch.directory(), "broker", "127.0.0.1", &like_a_users);
    let broker = launch.start();
    ask_at(&format!("https://{}", broker.address_of("HTTPS")), &["queues", "--ca", "ca.pem"])
        .current_dir(broker.working_dir())
        .fails_with(&["lacks this host in its subjectAltName"]);
}
