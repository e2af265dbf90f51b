//! The configuration file, and the variables and flags that override it.

use stomp_spec_tests::{Frame, Launch};

use crate::support::*;

#[test]
fn a_variable_overrides_the_file_and_a_flag_overrides_both() {
    let file = || Launch::on_free_port().config("data_dir = 'from-file'");
    let variable = || file().env("STOMPEDE_DATA_DIR", "from-variable");
    let flag = || variable().args(&["--data-dir", "from-flag"]);
    let candidates = ["stompede-data", "from-file", "from-variable", "from-flag"];
    for (launch, chosen) in [Launch::on_free_port(), file(), variable(), flag()].into_iter().zip(candidates) {
        let broker = launch.start();
        let created: Vec<_> =
            candidates.into_iter().filter(|name| broker.working_dir().join(name).exists()).collect();
        assert_eq!(created, [chosen]);
    }
}

#[test]
fn a_variable_can_name_the_file_and_override_one_limit_in_it() {
    let config = "listen = '127.0.0.1:0'\nlog.format = 'json'\nlimits = { body = 10, subscriptions = 1 }";
    let broker = Launch::bare()
        .file("settings.toml", config)
        .env("STOMPEDE_CONFIG", "settings.toml")
        .env("STOMPEDE_LIMITS_BODY", "1KiB")
        .start();
    assert!(broker.events().iter().any(|event| event["address"] == broker.address().to_string()));
    broker.connect().request(numbered(QUEUE, 0, 1024));
    assert_refused(broker.connect(), numbered(QUEUE, 0, 1025), &["limits.body"]);
    assert_refused(broker.subscriber(QUEUE, "auto"), Frame::subscribe(TOPIC), &["limits.subscriptions"]);
}

#[test]
fn an_unknown_key_or_a_bad_value_stops_the_start_with_its_name_and_line() {
    // In each, the fault is on the last line.
    for (config, key) in [
        ("listen_on = '127.0.0.1:0'", "listen_on"),
        ("listen = 'everywhere'", "listen"),
        ("timezone = 'Mars/Olympus'", "timezone"),
        ("[log]\nformat = 'xml'", "format"),
        ("[limits]\nbody = '1MiB'\nbodies = 3", "bodies"),
        ("[limits]\nbody = 'huge'", "body"),
        ("[limits]\nconnect_time = 'a while'", "connect_time"),
        ("[[user]]\nname = 'app'\npasword = 'secret'", "pasword"),
        ("[[user]]\nname = 'app'\npassword_hash = 'secret'", "password_hash"),
        ("[[policy]]\nmatch = '/qeueu/>'", "match"),
        ("[[policy]]\nmatch = '/queue/>'\ndead_letter = '/topic/dead'", "dead_letter"),
        ("[[policy]]\nmatch = '/queue/>'\nredelivery = { dealy = '1s' }", "dealy"),
        ("[[policy]]\nmatch = '/queue/>'\n[policy.redelivery]\njitter = 2", "jitter"),
        ("[[policy]]\nmatch = '/queue/>'\n[policy.redelivery]\nlimit = -2", "limit"),
    ] {
        let config = format!("# A comment\n\n{config}");
        let line = format!("line {}", config.lines().count());
        assert_mentions(&Launch::on_free_port().config(&config).failure(), &["stompede.toml", key, &line]);
    }
}

#[test]
fn a_user_needs_exactly_one_kind_of_password() {
    let hash = "$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    for passwords in [String::new(), format!("password = 'secret'\npassword_hash = '{hash}'")] {
        let failure =
            Launch::on_free_port().config(&format!("[[user]]\nname = 'app'\n{passwords}")).failure();
        assert_mentions(&failure, &["password_hash"]);
    }
}

#[test]
fn a_bad_variable_stops_the_start_with_its_value() {
    for (name, value) in [
        ("STOMPEDE_LIMITS_BODY", "huge"),
        ("STOMPEDE_TIMEZONE", "Mars/Olympus"),
        ("STOMPEDE_CONFIG", "missing.toml"),
    ] {
        assert_mentions(&Launch::on_free_port().env(name, value).failure(), &[value]);
    }
}
