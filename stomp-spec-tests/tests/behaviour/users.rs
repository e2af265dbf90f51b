//! Who may connect, and where the broker will listen without asking.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};

use stomp_spec_tests::{Broker, Frame, Launch, Version, stompede};

use crate::support::*;

const USERS: &str = r#"
    [[user]]
    name = "app"
    password = "secret"

    [[user]]
    name = "windows"
    password = 'a:b\c\\d\n'
"#;

fn login(name: &str, password: &str) -> Frame {
    Frame::connect(Version::V1_2).with_login(name, password)
}

#[track_caller]
fn admits(broker: &Broker, connect: Frame) -> bool {
    let mut client = broker.open();
    client.write(connect);
    let answer = client.frame();
    if answer.command != "CONNECTED" {
        assert_explains(&answer, &["login"]);
        client.expect_closed();
    }
    answer.command == "CONNECTED"
}

#[track_caller]
fn assert_admits_only(broker: &Broker, name: &str, password: &str) {
    assert!(admits(broker, login(name, password)));
    for stranger in [
        Frame::connect(Version::V1_0),
        Frame::connect(Version::V1_2).with("login", name),
        login(name, ""),
        login(name, &password[1..]),
        login(name, &format!("{password}x")),
        login("nobody", password),
    ] {
        assert!(!admits(broker, stranger.clone()), "{stranger:?}");
    }
}

fn on_every_interface() -> Launch {
    Launch::bare().args(&["serve", "--listen", "0.0.0.0:0"])
}

#[test]
fn with_no_users_any_login_is_accepted() {
    assert!(admits(&Broker::start(), login("anyone", "anything")));
}

#[test]
fn with_no_users_the_broker_listens_on_loopback_only_and_says_how_to_add_one() {
    assert_mentions(&on_every_interface().failure(), &["0.0.0.0", "[[user]]", "STOMPEDE_USER"]);
}

#[test]
fn once_a_user_exists_even_loopback_is_checked() {
    let broker = Broker::with_config(USERS);
    assert_admits_only(&broker, "app", "secret");
    assert!(!admits(&broker, login("windows", "secret")));
}

#[test]
fn a_password_is_not_unescaped() {
    assert!(admits(&Broker::with_config(USERS), login("windows", r"a:b\c\\d\n")));
}

#[test]
fn frames_right_behind_connect_count_only_if_the_login_does() {
    let broker = Broker::with_config(USERS);
    for (password, answer) in [("wrong", "ERROR"), ("secret", "CONNECTED")] {
        let mut client = broker.open();
        let script = [login("app", password), Frame::send(QUEUE, password)];
        client.write_all(script);
        client.reply(answer);
    }
    let mut consumer = broker.open();
    consumer.handshake(login("app", "secret"));
    consumer.subscribe(QUEUE, "auto");
    consumer.expect(["secret"]);
}

#[test]
fn two_variables_make_a_user_and_let_the_broker_listen_anywhere() {
    let broker = on_every_interface().env("STOMPEDE_USER", "app").env("STOMPEDE_PASSWORD", "secret").start();
    assert_admits_only(&broker, "app", "secret");
}

#[test]
fn one_of_the_two_variables_alone_stops_the_start() {
    for (set, missing) in [("STOMPEDE_USER", "STOMPEDE_PASSWORD"), ("STOMPEDE_PASSWORD", "STOMPEDE_USER")] {
        assert_mentions(&Launch::on_free_port().env(set, "app").failure(), &[missing]);
        assert_mentions(&Launch::on_free_port().env(set, "app").env(missing, "").failure(), &[missing]);
    }
}

#[track_caller]
fn printed_line(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().strip_suffix('\n').expect("a whole line").to_owned()
}

fn hash_password(password: &str) -> String {
    let mut child =
        stompede().arg("hash-password").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{password}").unwrap();
    printed_line(child.wait_with_output().unwrap())
}

#[test]
fn hash_password_prints_a_salted_hash_that_the_configuration_takes() {
    let hash = hash_password("correct horse");
    assert!(hash.starts_with("$argon2"), "{hash}");
    assert_ne!(hash, hash_password("correct horse"));
    let broker = Broker::with_config(&format!("[[user]]\nname = 'app'\npassword_hash = '{hash}'"));
    assert_admits_only(&broker, "app", "correct horse");
    assert!(!admits(&broker, login("app", &hash)));
}

fn show_password(broker: &Broker) -> Output {
    stompede().args(["show-password", "--data-dir"]).arg(broker.data_dir()).output().unwrap()
}

#[test]
fn a_generated_password_is_kept_private_and_lasts() {
    let launch = || on_every_interface().env("STOMPEDE_GENERATE_PASSWORD", "true").start();
    let mut broker = launch();
    let password = printed_line(show_password(&broker));
    assert_admits_only(&broker, "stompede", &password);
    assert_mentions(&broker.log(), &["stompede show-password"]);
    assert!(!broker.log().contains(&password));
    assert_eq!(fs::metadata(broker.data_dir().join("password")).unwrap().permissions().mode() & 0o777, 0o600);

    broker.crash_and_restart();
    assert!(admits(&broker, login("stompede", &password)));
    assert!(!admits(&launch(), login("stompede", &password)));
}

#[test]
fn no_password_is_generated_when_there_is_a_user() {
    let broker = Launch::on_free_port().config(USERS).env("STOMPEDE_GENERATE_PASSWORD", "true").start();
    assert!(!show_password(&broker).status.success());
}

#[test]
fn a_passcode_is_never_logged_nor_a_client_id_at_the_default_level() {
    for (level, secrets) in
        [("info", &["secret", "hunter2", "bridge-key"][..]), ("trace", &["secret", "hunter2"])]
    {
        let mut broker = Launch::on_free_port().config(USERS).args(&["--log-level", level]).start();
        for password in ["secret", "hunter2"] {
            admits(&broker, login("app", password).with("client-id", "bridge-key"));
        }
        broker.open().refusal_of(login("app", "hunter2").with("heart-beat", "nonsense"));
        broker.terminate();
        for secret in secrets {
            assert!(!broker.log().contains(secret), "`{secret}` is logged at level {level}");
        }
    }
}
