//! Passwords from variables and files, and logins that hang up.

use std::fs;

use stomp_spec_tests::{Launch, poll, stompede};

use crate::http::*;
use crate::run::{Run, ask};
use crate::steps::*;

/// Of the password "secret". `stompede hash-password` has made it.
const HASH: &str =
    "$argon2id$v=19$m=19456,t=2,p=1$iyZ3tRqxf6D8GsbWL1t0mA$27LlwkTMcNnIfVndXyJZSKHGIZw0sdSqtM7q5VVnX/Y";

#[test]
fn a_users_password_may_be_in_a_variable_or_a_file() {
    let config = "user = [
        { name = '${WHO}', password = '${OPS_PW}', admin = true },
        { name = 'literal', password = '$${OPS_PW}', admin = true },
        { name = 'hashed', password_hash = '${HASH}', admin = true },
        { name = 'filed', password_file = '${SECRETS}/filed', admin = true },
    ]";
    let launch =
        Launch::on_free_port().config(config).file("filed", "\u{feff}${as is} \r\n").file("main", "last\n");
    let launch = launch.env("WHO", "ops").env("OPS_PW", "one").env("HASH", HASH).env("SECRETS", ".");
    let mut broker = launch.env("STOMPEDE_USER", "main").env("STOMPEDE_PASSWORD_FILE", "main").start();
    let http = Http::of(&broker);
    let status = |name, password| http.with_login(name, password).get("/api/admin/overview").status;
    let logins = [
        ("ops", "one"),
        ("literal", "${OPS_PW}"),
        ("hashed", "secret"),
        ("filed", "${as is} "),
        ("main", "last"),
    ];
    assert_eq!(logins.map(|(name, password)| status(name, password)), [200; 5]);
    assert_eq!(status("ops", "${OPS_PW}"), 401);

    let file = broker.working_dir().join("filed");
    ask(&broker, &["queues", "--user", "filed", "--password-file", file.to_str().unwrap()]).succeeds();
    ask(&broker, &["queues", "--user", "filed"]).env("STOMPEDE_PASSWORD_FILE", &file).succeeds();
    ask(&broker, &["queues", "--user", "ops"]).env("STOMPEDE_PASSWORD", "${PW}").env("PW", "one").succeeds();

    fs::write(&file, "rotated\n").unwrap();
    broker.reload();
    assert_eq!(status("filed", "rotated"), 200);
}

#[test]
fn a_password_that_is_not_there_stops_the_start() {
    let link = "[[link]]\nurl = 'stomp://127.0.0.1:1'\nuser = 'u'";
    for (config, words) in [
        (
            "[[user]]\nname = 'a'\npassword = '${OPS_PW}'".into(),
            "line 3: user.password: the variable OPS_PW is not set",
        ),
        (
            "[[user]]\nname = 'a'\npassword_file = 'absent'".into(),
            "line 3: user 'a': cannot read a password from absent",
        ),
        ("[[user]]\nname = 'a'\npassword_file = 'empty'".into(), "it is empty"),
        ("[[user]]\nname = 'a'\npassword = 'b'\npassword_file = 'empty'".into(), "has several"),
        (
            format!("{link}\npassword = '${{OPS_PW}}'"),
            "line 4: link.password: the variable OPS_PW is not set",
        ),
        (format!("{link}\npassword_file = 'absent'"), "link: cannot read a password from absent"),
        (
            "store.url = 'postgres://u:${OPS_PW}@127.0.0.1:1/d'".into(),
            "line 1: store.url: the variable OPS_PW",
        ),
    ] {
        let log = Launch::on_free_port().config(&config).file("empty", "\n").failure();
        assert!(log.contains(words), "{log}");
    }
    let log =
        Launch::on_free_port().env("STOMPEDE_USER", "a").env("STOMPEDE_PASSWORD", "${OPS_PW}").failure();
    assert!(log.contains("STOMPEDE_PASSWORD: the variable OPS_PW is not set"), "{log}");
}

#[test]
fn an_error_quotes_the_file_and_never_what_a_variable_holds() {
    let link = "[[link]]\nurl = 'stomp+ssl://127.0.0.1:1'";
    let bridge = "[[bridge]]\nurl = 'stomp://127.0.0.1:1'";
    let store = "store.url = 'postgres://u@127.0.0.1:1/d";
    for (config, words) in [
        ("user = ['${PW}']".into(), r#"invalid type: string "${PW}""#),
        ("generate_password = 'x${PW}'".into(), r#"invalid type: string "x${PW}""#),
        ("log.format = '${PW}'".into(), "unknown variant `${PW}`"),
        ("limits.body = '${PW}'".into(), "'${PW}' is not a size"),
        ("allowed_origins = ['http://a', '${PW}']".into(), "'${PW}' is not a scheme"),
        ("[[user]]\nname = '${PW}'".into(), "user '${PW}' needs"),
        ("[[user]]\nname = 'a'\npassword_file = '${PW}'".into(), "a password from ${PW}:"),
        (format!("{link}\nuser = 'u'\npassword_file = '${{PW}}'"), "a password from ${PW}:"),
        (format!("{link}\nca = '${{PW}}'"), "cannot use ${PW}:"),
        (format!("{bridge}\npull = ['/${{PW}}']"), "'/${PW}' is not one queue"),
        (format!("{bridge}\npull = ['a', '${{PW}}']\npush = ['${{PW}}']"), "${PW} is in both"),
        ("tls = { certificate = '${PW}', key = '${PW}' }".into(), "cannot use ${PW}:"),
        (format!("{store}'\nstore.password_file = '${{PW}}'"), "a password from ${PW}:"),
        (format!("{store}?${{PW}}=1'"), "'${...}' is not a known option"),
        (format!("{store}?sslmode=require&sslrootcert=${{PW}}'"), "cannot use ${PW}:"),
    ] {
        for password in ["hunter2%41", " \"hunter2'\\`\t"] {
            let log = Launch::on_free_port().config(&config).env("PW", password).failure();
            assert!(log.contains(words) && !log.contains("hunter2"), "{config}: {log}");
        }
    }
    let log =
        Launch::on_free_port().env("STOMPEDE_USER", "a").env("STOMPEDE_PASSWORD_FILE", "hunter2").failure();
    assert!(log.contains("STOMPEDE_PASSWORD_FILE") && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_link_and_a_bridge_log_in_with_a_variable_or_a_file() {
    let there = Broker::with_config(&user("peer", ""));
    let login = format!("url = 'stomp://{}'\nuser = 'peer'", there.address());
    let config = format!("[[link]]\n{login}\npassword = '${{PW}}'\n");
    let linked = Launch::on_free_port().config(&config).env("PW", PASSWORD).start();
    let config = format!("[[bridge]]\n{login}\npassword_file = 'pw'\npush = ['{QUEUE}']");
    let bridged = Launch::on_free_port().config(&config).file("pw", &format!("{PASSWORD}\n")).start();

    let mut consumer = log_in(&there, "peer");
    consumer.subscribe(QUEUE, "auto");
    for (broker, text) in [(&linked, "by link"), (&bridged, "by bridge")] {
        broker.publish_texts(QUEUE, &[text]);
        assert_eq!(consumer.message().text(), text);
    }
}

#[test]
fn a_password_is_hashed_without_what_an_editor_has_added() {
    let hash = stompede().arg("hash-password").input("\u{feff}secret\r\n").succeeds();
    let broker = Broker::with_config(&format!("[[user]]\nname = 'a'\npassword_hash = '{}'", hash.trim()));
    log_in(&broker, "a");
}

#[test]
fn logins_that_hang_up_are_hashed_two_at_a_time_and_are_logged() {
    let users: String =
        (0..40).map(|user| format!("[[user]]\nname = '{user}'\npassword_hash = '{HASH}'\n")).collect();
    let broker = Broker::with_config(&users);
    let http = Http::of(&broker);
    let peak_mib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    };
    let before = peak_mib();
    for user in 0..40 {
        let request = http.with_login(&user.to_string(), "wrong").begin("GET", "/metrics", b"");
        // This gives the broker the time to begin the login.
        http.get("/healthz").expect(200);
        drop(request);
    }
    poll("a warning", || broker.log().contains("a login ended before it was answered").then_some(()));
    log_in(&broker, "39");
    assert!(peak_mib() - before < 120, "from {before} to {} MiB", peak_mib());
}
